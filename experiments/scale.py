"""Forking against replay, and the memory of a million branches."""

import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import worldline as wl
from experiments.common import fastest, peak_megabytes, record, search
from worldline.run.runner import Runner
from worldline.search.explore import Explorer, Options


@dataclass(frozen=True)
class Ball:
    hits: int


class Player:
    def on_message(self, ctx: wl.Context, ball: Ball) -> None:
        ctx.send("b" if ctx.name == "a" else "a", Ball(ball.hits + 1))


def rally(world: wl.World, ticks: int) -> None:
    world.role("a", Player())
    world.role("b", Player())
    world.observe("a", Ball(0), at=0)
    world.stop(at=ticks)


@wl.scenario
def long_prefix(world: wl.World) -> None:
    rally(world, 2020)
    world.allow(wl.Delay(up_to=10, between=(2000, 2020)))


@wl.scenario
def wide(world: wl.World) -> None:
    rally(world, 40)
    world.allow(wl.Delay(up_to=4), wl.Duplicate(up_to=2), wl.Drop(), budget=3)
    world.check(wl.invariant("reads_all")(lambda trace: bool(trace.as_known_at("a", 40))))


class Replaying(Explorer):
    def runner(self, case: str) -> Runner:
        runner = super().runner(case)
        runner.template().origin = None
        return runner


def million() -> dict[str, float]:
    started = time.perf_counter()
    result = search(wide, branches=1_000_000, workers=2)
    return {
        "branches": result.branches,
        "seconds": round(time.perf_counter() - started),
        "peak_megabytes": peak_megabytes(),
    }


def main() -> None:
    options = Options("exhaustive", audit=False)
    assert (
        Explorer(long_prefix, options).explore().digest
        == Replaying(long_prefix, options).explore().digest
    )
    forking = fastest(
        {
            "fork": lambda: Explorer(long_prefix, options).explore(),
            "replay": lambda: Replaying(long_prefix, options).explore(),
        },
        3,
    )
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        memory = pool.submit(million).result()
    record(
        "scale",
        {
            "fork_speedup": round(forking["replay"] / forking["fork"], 1),
            "seconds": {name: round(seconds, 3) for name, seconds in forking.items()},
            "million_branches": memory,
        },
    )


if __name__ == "__main__":
    main()
