"""Ricart and Agrawala's mutual exclusion, with retransmission. If a reply does not say which
request it answers, a late one is taken as permission for the next."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

PEERS = ("w", "x", "y", "z")


@dataclass(frozen=True)
class Ask:
    stamp: int


@dataclass(frozen=True)
class Permit:
    stamp: int


@dataclass
class Peer:
    checks_stamp: bool
    rest: int
    clock: int = 0
    stamp: int | None = None
    inside: bool = False
    permits: list[str] = field(default_factory=list)
    deferred: dict[str, int] = field(default_factory=dict)

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("want", after=self.rest - 18)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "leave":
            self.inside, self.stamp = False, None
            for peer, stamp in self.deferred.items():
                ctx.send(peer, Permit(stamp))
            self.deferred = {}
            return ctx.set_timer("want", after=self.rest)
        if self.stamp is None:
            self.clock += 1
            self.stamp, self.permits = self.clock, []
        for peer in PEERS:
            if peer != ctx.name and peer not in self.permits:
                ctx.send(peer, Ask(self.stamp))
        ctx.set_timer("want", after=8)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Ask):
            self.clock = max(self.clock, body.stamp)
            is_first = self.stamp is not None and (self.stamp, ctx.name) < (body.stamp, ctx.sender)
            if self.inside or is_first:
                self.deferred[ctx.sender] = max(body.stamp, self.deferred.get(ctx.sender, 0))
            else:
                ctx.send(ctx.sender, Permit(body.stamp))
        elif self.stamp is not None and ctx.sender not in self.permits:
            if body.stamp == self.stamp or not self.checks_stamp:
                self.permits.append(ctx.sender)
            if len(self.permits) == len(PEERS) - 1:
                self.inside = True
                ctx.decide(Permit(self.stamp))
                ctx.cancel_timer("want")
                ctx.set_timer("leave", after=3)


@wl.invariant("section.exclusive")
def exclusive(trace: wl.Trace) -> None:
    last = -3
    for event in trace.decisions(Permit):
        assert event.time >= last + 3, f"{event.source} entered at {event.time}"
        last = event.time


def build(world: wl.World, checks_stamp: bool) -> None:
    for name, rest in zip(PEERS, (19, 22, 26, 31), strict=True):
        world.role(name, Peer(checks_stamp, rest))
    faults = wl.Drop(), wl.Delay(up_to=20), wl.Duplicate(up_to=16), wl.Partition(up_to=20)
    world.allow(*faults, budget=3)
    world.check(exclusive)
    world.stop(at=200)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, True)
