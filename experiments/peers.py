"""Worldline beside detangle, simloom and simloop, on the same asyncio programs.

Needs Python 3.12 and `pip install detangle simloom simloop`.
"""

import asyncio
import statistics
from collections.abc import Callable, Coroutine
from functools import partial
from importlib.metadata import version
from typing import Any

import detangle
import simloom
import simloop

import worldline as wl
from experiments.common import fastest, record, search

Main = Callable[[], Coroutine[Any, Any, Any]]
Hosts = dict[str, Main]  # The first is the one whose end ends the run.
NODES, WORLDS, SEEDS, CAP = 5, 60, 11, 200
LOSS_RATES = (0.3, 0.2)


async def ring_node(number: int, laps: int) -> None:
    inbox: asyncio.Queue[asyncio.StreamReader] = asyncio.Queue()
    writers = []

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers.append(writer)
        inbox.put_nowait(reader)

    await asyncio.start_server(accept, f"n{number}", 9000)
    await asyncio.sleep(0.05)
    _, writer = await asyncio.open_connection(f"n{(number + 1) % NODES}", 9000)
    reader = await inbox.get()
    for _ in range(laps):
        if number == 0:
            writer.write(b"token\n")
        line = await reader.readline()
        assert line == b"token\n"
        if number:
            writer.write(line)
    await asyncio.sleep(1 if number else 0)


def ring(laps: int) -> Hosts:
    return {f"n{number}": partial(ring_node, number, laps) for number in range(NODES)}


class Mailbox(asyncio.DatagramProtocol):
    def __init__(self) -> None:
        self.queue: asyncio.Queue[tuple[bytes, Any]] = asyncio.Queue()

    def datagram_received(self, data: bytes, address: Any) -> None:
        self.queue.put_nowait((data, address))


async def bank() -> None:
    transport, mailbox = await asyncio.get_running_loop().create_datagram_endpoint(
        Mailbox, local_addr=("bank", 9000)
    )
    charged = False
    while True:
        data, address = await mailbox.queue.get()
        charged |= data == b"charge"
        transport.sendto(b"charged" if charged else b"open", address)


async def shop() -> None:
    """It takes three silences to mean that it was not charged, and later finds that it was."""
    loop = asyncio.get_running_loop()
    await asyncio.sleep(0.05)
    transport, mailbox = await loop.create_datagram_endpoint(Mailbox, remote_addr=("bank", 9000))

    async def ask(request: bytes) -> bytes | None:
        transport.sendto(request)
        try:
            async with asyncio.timeout(0.05):
                return (await mailbox.queue.get())[0]
        except TimeoutError:
            return None

    for step in (b"login", b"basket", b"address"):
        if await ask(step) is None:
            return
    for _ in range(3):
        if await ask(b"charge"):
            return
    assert await ask(b"statement") != b"charged"


PAYMENT: Hosts = {"shop": shop, "bank": bank}


def worldline(hosts: Hosts, runs: int, seed: int, loss: float, strategy: str) -> int:
    @wl.scenario
    def scenario(world: wl.World) -> None:
        for name, main in hosts.items():
            world.process(name, main)
        world.allow(wl.Drop() if loss else wl.Delay(up_to=4), budget=3)

    result = search(scenario, strategy=strategy, seed=seed, branches=runs)
    assert loss or result.verdict == "PASS"
    return result.branches


def with_detangle(hosts: Hosts, runs: int, seed: int, loss: float, strategy: str) -> int:
    async def main() -> None:
        await next(iter([detangle.spawn(each(), host=name) for name, each in hosts.items()]))

    try:
        detangle.explore(
            main,
            runs=runs,
            seed=seed,
            strategy=strategy,
            shrink=False,
            database=False,
            net={"drop": loss},
        )
    except detangle.BugFound as found:
        assert loss
        return int(found.report.runs)
    return runs


def with_simloom(hosts: Hosts, runs: int, seed: int, loss: float, strategy: str) -> int:
    async def main(world: Any) -> None:
        world.net.set_datagram_loss(round(100 * loss))
        await next(iter([world.host(name).spawn(each) for name, each in hosts.items()]))

    result = simloom.explore(main, runs=runs, start_seed=seed * CAP, scheduler=strategy)
    assert all(loss and failure.error == "AssertionError" for failure in result.failures)
    return int(result.runs)


def with_simloop(hosts: Hosts, runs: int, seed: int, loss: float, strategy: str) -> int:
    async def main() -> None:
        net = asyncio.get_running_loop().net  # type: ignore[attr-defined]
        net.set_defaults(latency=(0.001, 0.005), drop=loss)
        await next(iter([net.host(name).create_task(each()) for name, each in hosts.items()]))

    report = simloop.explore(main, range(seed * CAP, seed * CAP + runs), policy=strategy)
    assert report is None or (loss and isinstance(report.exception, AssertionError))
    return runs if report is None else int(report.seeds_passed) + 1


TOOLS: dict[str, tuple[Callable[..., int], tuple[str, ...]]] = {
    "worldline": (worldline, ("guided", "random")),
    "detangle": (with_detangle, ("dfs", "auto", "random", "pct")),
    "simloom": (with_simloom, ("random", "pct")),
    "simloop": (with_simloop, ("random", "pct")),
}


def main() -> None:
    figures: dict[str, Any] = {name: {} for name in TOOLS}
    for unit, laps, runs in (("worlds", 10, WORLDS), ("messages", 2000, 3)):
        rivals = {
            name: partial(run, ring(laps), runs, 0, 0.0, "random")
            for name, (run, _) in TOOLS.items()
        }
        for name, seconds in fastest(dict(rivals), 3).items():
            done = runs * (laps * NODES if unit == "messages" else 1)
            figures[name][f"{unit}_per_second"] = round(done / seconds)
    for name, (run, strategies) in TOOLS.items():
        best = (CAP, "", 0.0)
        for strategy in strategies:
            for loss in LOSS_RATES[:1] if name == "worldline" else LOSS_RATES:
                # A setting is cut off at the best median so far, which it could then not beat.
                spent = [run(PAYMENT, best[0], seed, loss, strategy) for seed in range(SEEDS)]
                if (median := statistics.median_low(spent)) < best[0]:
                    best = (median, strategy, loss)
        figures[name] |= {"runs_to_first_failure": best[0], "best_strategy": best[1]}
        if name != "worldline":
            figures[name] |= {"best_loss_rate": best[2], "version": version(name)}
    record("peers", figures)


if __name__ == "__main__":
    main()
