"""asyncio and UDP: the receipt for a drawing is lost, and the plotter draws it again."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import worldline as wl
from experiments.pairs._node import twins
from experiments.pairs._probed import at_most_once


@dataclass(frozen=True)
class Drawn:
    subject: str


class Port(asyncio.DatagramProtocol):
    def __init__(self) -> None:
        self.inbox = asyncio.Queue[tuple[bytes, Any]]()

    def datagram_received(self, data: bytes, addr: Any) -> None:
        self.inbox.put_nowait((data, addr))


async def plotter(is_immune: bool) -> None:
    loop, drawn = asyncio.get_running_loop(), set()
    out, port = await loop.create_datagram_endpoint(Port, local_addr=("0.0.0.0", 9100))
    while True:
        data, sender = await port.inbox.get()
        if data.startswith(b"draw") and not (is_immune and data in drawn):
            drawn.add(data)
            wl.context().decide(Drawn(data.decode()))
        out.sendto(b"ok " + data, sender)


async def studio() -> None:
    loop = asyncio.get_running_loop()
    out, port = await loop.create_datagram_endpoint(Port, remote_addr=("plotter", 9100))
    waiting: set[bytes] = set()

    async def poll() -> None:
        while True:
            out.sendto(b"ink?")
            await asyncio.sleep(0.02)
            while not port.inbox.empty():
                waiting.discard(port.inbox.get_nowait()[0].removeprefix(b"ok "))

    polling = asyncio.create_task(poll())
    for job in (b"draw plan", b"draw section"):
        await asyncio.sleep(0.07)
        waiting.add(job)
        while job in waiting:
            out.sendto(job)
            await asyncio.sleep(0.05)
    with suppress(TimeoutError):
        await asyncio.wait_for(polling, 0.1)


def declare(world: wl.World, is_immune: bool) -> None:
    world.process("plotter", plotter, is_immune, daemon=True)
    world.process("studio", studio, at=2)
    world.allow(wl.Drop())
    world.check(at_most_once("sheets.drawn_once", Drawn))
    world.stop(at=800)


broken, immune = twins(declare)
