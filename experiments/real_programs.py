"""Small generated programs of four kinds. Each runs the same on the real machine and in a world."""

import asyncio
import contextlib
import os
import select
import socket
import struct
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from socket import MSG_PEEK
from typing import Any

Script = list[tuple[Any, ...]]
SETTLE = 0.004  # Seconds: long enough for loopback, and for a round trip in a world.
FLOOD = 8_000_000  # More than any default buffers hold.


# Sockets: one thread makes calls on both ends of a connection.

_CALLS = "send send send recv recv recv peek flood drain poll error peer half close reset".split()


def socket_script(random: Random) -> Script:
    return [(random.randrange(2), random.choice(_CALLS)) for _ in range(random.randint(3, 9))]


def _socket_call(end: socket.socket, call: str) -> Any:
    match call:
        case "send":
            return end.send(b"abc")
        case "recv" | "peek":
            return end.recv(4, MSG_PEEK * (call == "peek")).replace(b"\0", b"")[:1]
        case "flood":
            with contextlib.suppress(BlockingIOError):
                while end.send(bytes(FLOOD)):
                    time.sleep(SETTLE)
        case "drain":
            while end.recv(FLOOD):
                time.sleep(SETTLE)
        case "poll":
            (poller := select.poll()).register(end, select.POLLIN)
            return [events for _, events in poller.poll(0)]
        case "error":
            return end.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        case "peer":
            return bool(end.getpeername())
        case "half":
            end.shutdown(socket.SHUT_WR)
        case _:
            if call == "reset":
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            end.close()


def run_sockets(script: Script) -> list[Any]:
    """How much a flood leaves waiting differs between machines, so its sender then only closes."""
    results: list[Any] = []
    with socket.create_server(("127.0.0.1", 0)) as server:
        ends = [socket.create_connection(server.getsockname()), server.accept()[0]]
    flooded = set()
    for end in ends:
        end.setblocking(False)
    for side, call in script:
        if ends[side].fileno() >= 0 and (side not in flooded or call == "poll"):
            try:
                results.append(_socket_call(ends[side], call))
            except OSError as error:
                results.append(error.errno)
            flooded.update([side] * (call == "flood"))
            time.sleep(SETTLE)
    for end in ends:
        end.close()
    return results


# Streams: two asyncio peers race, with nothing to keep them in step.

_STEPS = "write write write read read read line eof pass close abort".split()


def stream_script(random: Random) -> Script:
    return [tuple(random.choices(_STEPS, k=random.randint(1, 4))) for _ in range(2)]


async def _peer(steps: tuple[str, ...], reader: Any, writer: Any) -> list[Any]:
    results: list[Any] = []
    try:
        for number, step in enumerate(steps):
            if step == "write":
                writer.write(b"%d\n" % number)
                await writer.drain()
            elif step in ("read", "line"):
                async with asyncio.timeout(0.04):
                    results.append(
                        await (reader.read(100) if step == "read" else reader.readline())
                    )
            elif step == "eof":
                writer.write_eof()
            elif step == "pass":
                await asyncio.sleep(0)
            else:
                (writer.close if step == "close" else writer.transport.abort)()
                break
    except (OSError, RuntimeError) as error:
        results.append(type(error).__name__)
    await asyncio.sleep(0.08)
    writer.close()
    return results


async def run_streams(script: Script) -> list[Any]:
    served: asyncio.Future[list[Any]] = asyncio.get_running_loop().create_future()

    async def serve(reader: Any, writer: Any) -> None:
        served.set_result(await _peer(script[0], reader, writer))

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    near = await asyncio.open_connection(*server.sockets[0].getsockname())
    results = [await _peer(script[1], *near), await served]
    server.close()
    return results


# Tasks: they share a lock and a queue. On the real loop, one is cancelled from outside.

_AWAITS = "pass lock put get timer timeout wait_for shield cleanup".split()


def task_script(random: Random) -> Script:
    count = random.randint(2, 3)
    return [tuple(random.choices(_AWAITS, k=random.randint(1, 3))) for _ in range(count)]


async def _await(step: str, lock: asyncio.Lock, queue: asyncio.Queue[int]) -> None:
    match step:
        case "pass":
            await asyncio.sleep(0)
        case "lock":
            async with lock:
                await asyncio.sleep(0)
        case "put":
            queue.put_nowait(1)
        case "get":
            await queue.get()
        case "timer":
            asyncio.get_running_loop().call_later(0, (event := asyncio.Event()).set)
            await event.wait()
        case "timeout":
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(0):
                    await queue.get()
        case "wait_for":
            await asyncio.wait_for(queue.get(), 60)
        case "shield":
            await asyncio.shield(asyncio.sleep(0))
        case _:
            try:
                await asyncio.sleep(0)
            finally:
                await asyncio.sleep(0)


async def run_tasks(script: Script, victim: int = 0, passes: int | None = None) -> list[Any]:
    """Gives how far each task got, how it ended, and what is left in the queue."""
    lock, queue = asyncio.Lock(), asyncio.Queue[int]()
    progress = [0] * len(script)

    async def work(number: int) -> None:
        for step in script[number]:
            await _await(step, lock, queue)
            progress[number] += 1

    tasks = [asyncio.create_task(work(number)) for number in range(len(script))]
    for count in range(60):
        if count == passes:
            tasks[victim].cancel()
        await asyncio.sleep(0)
    ended = [task.cancelled() if task.done() else None for task in tasks]
    return [[*progress], ended, queue.qsize(), lock.locked()]


# Files: on the real machine, the program is killed after one of its calls.

_FILE_CALLS = "put put append append patch cut rename remove link folder sync buffer".split()


def file_script(random: Random) -> Script:
    names = ("a", "b", "d/c")
    return [
        (random.choice(_FILE_CALLS), *random.sample(names, 2)) for _ in range(random.randint(2, 7))
    ]


def run_files(script: Script, folder: Path, after_each: Callable[[], None] = lambda: None) -> None:
    held = []
    for number, (call, name, other) in enumerate(script):
        path, data = folder / name, b"%d" % number * 3
        with contextlib.suppress(OSError):
            if call in ("put", "append", "patch", "buffer"):
                mode = {"put": "wb", "patch": "r+b"}.get(call, "ab")
                held.append(file := open(path, mode))  # noqa: SIM115
                after_each()
                file.write(data)
                None if call == "buffer" else file.close()
            elif call == "cut":
                os.truncate(path, 1)
            elif call in ("rename", "link"):
                (os.replace if call == "rename" else os.link)(path, folder / other)
            elif call == "sync":
                os.fsync(descriptor := os.open(path, os.O_RDONLY))
                os.close(descriptor)
            else:
                path.unlink() if call == "remove" else (folder / "d").mkdir()
        after_each()
    for file in held:
        file.close()
        after_each()


def listing(folder: Path) -> list[Any]:
    paths = sorted(folder.rglob("*"))
    return [(str(p.relative_to(folder)), p.is_file() and p.read_bytes()) for p in paths]
