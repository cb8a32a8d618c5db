"""A spare controller takes over from one that is only cut off, and both dose the water."""

from dataclasses import dataclass

import worldline as wl
from experiments.pairs._node import Node, cast, twins


@dataclass(frozen=True)
class Alive:
    at: int


@dataclass(frozen=True)
class Seen:
    at: int


@dataclass(frozen=True)
class Due:
    subject: str


@dataclass(frozen=True)
class Dosed:
    subject: str


class Duty(Node):
    yields: bool
    until = 0

    def begin(self, ctx: wl.Context) -> None:
        ctx.send("spare", Alive(ctx.now))
        ctx.set_timer("begin", after=3)

    def seen(self, ctx: wl.Context, seen: Seen) -> None:
        self.until = max(self.until, seen.at + 10)

    def due(self, ctx: wl.Context, due: Due) -> None:
        if ctx.now < self.until or not self.yields:
            ctx.send("pump", due)


class Spare(Node):
    is_active = False

    def alive(self, ctx: wl.Context, alive: Alive) -> None:
        if not self.is_active:
            ctx.send("duty", Seen(alive.at))
            ctx.set_timer("activate", after=13)

    def activate(self, ctx: wl.Context) -> None:
        self.is_active = True

    def due(self, ctx: wl.Context, due: Due) -> None:
        if self.is_active:
            ctx.send("pump", due)


class Pump(Node):
    def due(self, ctx: wl.Context, due: Due) -> None:
        ctx.decide(Dosed(due.subject))


@wl.invariant("water.dosed_once")
def dosed_once(trace: wl.Trace) -> bool:
    batches = [dosed.subject for dosed in trace.decisions(Dosed)]
    return len(batches) == len(set(batches))


def declare(world: wl.World, is_immune: bool) -> None:
    cast(world, 90, duty=Duty(yields=is_immune), spare=Spare(), pump=Pump())
    for at in (40, 70):
        for name in ("duty", "spare"):
            world.observe(name, Due(f"batch-{at}"), at=at)
    world.allow(wl.Partition(up_to=18), budget=1)
    world.check(dosed_once)


broken, immune = twins(declare)
