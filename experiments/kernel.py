"""The kernel against an idiomatic SimPy model, on a ring of five; and how it scales."""

import time
from collections.abc import Generator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import simpy

import worldline as wl
from experiments.common import fastest, peak_megabytes, record
from worldline.run.runner import Runner

NODES = 5


@dataclass(frozen=True)
class Token:
    subject: str
    hops: int


@dataclass
class Node:
    following: str

    def on_start(self, ctx: wl.Context) -> None:
        ctx.send(self.following, Token(ctx.name, 0))

    def on_message(self, ctx: wl.Context, token: Token) -> None:
        ctx.send(self.following, Token(token.subject, token.hops + 1))


def with_worldline(messages: int) -> int:
    @wl.scenario
    def ring(world: wl.World) -> None:
        for n in range(NODES):
            world.role(f"n{n}", Node(f"n{(n + 1) % NODES}"))
        world.stop(at=messages // NODES)

    run = Runner(ring).replay(())
    assert sum(len(run.received(name)) for name in run.role_names()) == messages
    return len(run.log)


def with_simpy(messages: int) -> None:
    """A process and a Store for each link. It keeps no trace; Worldline keeps a whole one."""
    env, delivered = simpy.Environment(), [0]
    stores = [simpy.Store(env) for _ in range(NODES)]

    def link(n: int) -> Generator[Any, Any, None]:
        while True:
            token = yield stores[n].get()
            yield env.timeout(1)
            delivered[0] += 1
            stores[(n + 1) % NODES].put(Token(token.subject, token.hops + 1))

    for n in range(NODES):
        stores[n].put(Token(f"n{n}", 0))
        env.process(link(n))
    env.run(until=messages // NODES + 1)
    assert delivered[0] == messages


def cost(events: int) -> dict[str, float]:
    before, started = peak_megabytes(), time.perf_counter()
    count = with_worldline(events // 2)
    return {
        "events": count,
        "seconds": round(time.perf_counter() - started, 3),
        "megabytes": peak_megabytes() - before,
    }


def main() -> None:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # A fresh heap for each size.
        scaling = list(pool.map(cost, (100_000, 300_000, 1_000_000)))
    messages = 100_000
    times = fastest(
        {"worldline": lambda: with_worldline(messages), "simpy": lambda: with_simpy(messages)}, 7
    )
    rates = {name: round(messages / seconds) for name, seconds in times.items()}
    record(
        "kernel",
        {
            "messages_per_second": rates,
            "ratio": round(times["simpy"] / times["worldline"], 2),
            "scaling": scaling,
        },
    )


if __name__ == "__main__":
    main()
