"""asyncio and TCP: two doors read one count, and each writes back one more."""

import asyncio

import worldline as wl
from experiments.pairs._node import twins


async def store() -> int:
    count = 0

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        nonlocal count
        async for line in reader:
            verb, *value = line.split()
            count = int(value[0]) if verb == b"SET" else count + (verb == b"INCR")
            writer.write(b"PONG\n" if verb == b"PING" else b"%d\n" % count)

    await asyncio.start_server(serve, port=6000)
    await asyncio.sleep(0.4)
    return count


async def door(opens: float, is_immune: bool) -> None:
    reader, writer = await asyncio.open_connection("store", 6000)

    async def ask(line: bytes) -> bytes:
        writer.write(line + b"\n")
        return await reader.readline()

    for beat in range(10):
        await ask(b"PING")
        await asyncio.sleep(opens if beat == 4 else 0.015)
        if beat == 4:
            await ask(b"INCR" if is_immune else b"SET %d" % (int(await ask(b"GET")) + 1))


def declare(world: wl.World, is_immune: bool) -> None:
    world.process("store", store)
    world.process("front", door, 0.005, is_immune, at=1)
    world.process("back", door, 0.025, is_immune, at=1)
    world.allow(wl.Delay(up_to=30))
    world.check(wl.invariant("everyone.counted")(lambda trace: trace.state("store").result == 2))


broken, immune = twins(declare)
