"""redis-py 4.5.1 hands one caller's reply to the next (CVE-2023-28858 and CVE-2023-28859).

A command that is cancelled after it is sent leaves its reply on a pooled connection.
Releases 4.5.5 and later pass.
"""

import asyncio

from redis.asyncio import Redis

import worldline as wl

STORE = {b"alice": b"alice's session", b"bob": b"bob's session"}


async def read_command(reader: asyncio.StreamReader) -> list[bytes]:
    header = await reader.readline()
    words = []
    for _ in range(int(header[1:] or 0)):
        size = int((await reader.readline())[1:])
        words.append((await reader.readexactly(size + 2))[:-2])
    return words


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Enough of Redis for GET, and for the greetings of newer clients."""
    try:
        while words := await read_command(reader):
            if words[0] == b"GET":
                writer.write(b"$%d\r\n%b\r\n" % (len(STORE[words[1]]), STORE[words[1]]))
            elif words[0] == b"HELLO":
                writer.write(b"%1\r\n$5\r\nproto\r\n:3\r\n")
            else:
                writer.write(b"+OK\r\n")
    except ConnectionError:
        pass
    writer.close()


async def server() -> None:
    await (await asyncio.start_server(serve, port=6379)).serve_forever()


async def get(client: Redis, user: bytes) -> None:
    session = await client.get(user)
    assert session == STORE[user], f"{user!r} was given {session!r}"


async def pipelined(client: Redis, user: bytes) -> None:
    pipeline = client.pipeline(transaction=False)
    pipeline.get(user)
    [session] = await pipeline.execute()
    assert session == STORE[user], f"{user!r} was given {session!r}"


async def web_app(in_pipeline: bool) -> None:
    """Each request is a task, which is cancelled if its browser goes away."""
    client = Redis(host="redis")
    for user in (b"alice", b"bob", b"alice"):
        request = asyncio.create_task((pipelined if in_pipeline else get)(client, user))
        await asyncio.wait([request])
        if not request.cancelled():
            request.result()


@wl.scenario(cases={"command": {"in_pipeline": False}, "pipeline": {"in_pipeline": True}})
def redis_cancel(world: wl.World, in_pipeline: bool) -> None:
    world.process("redis", server)
    world.process("app", web_app, in_pipeline)
    world.allow(wl.Cancel(roles=["app"]), wl.Delay(up_to=3), budget=1)
    world.stop(at=1000)
