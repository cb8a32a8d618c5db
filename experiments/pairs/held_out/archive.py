"""A stalled compactor writes to the replicas after its lease has gone to another."""

from dataclasses import dataclass
from typing import Any

import worldline as wl
from experiments.pairs._node import twins
from experiments.pairs._probed import Probed, probed


@dataclass(frozen=True)
class Want:
    subject: str


@dataclass(frozen=True)
class Lease:
    subject: str
    token: int


@dataclass(frozen=True)
class Compact:
    subject: str
    token: int


@dataclass(frozen=True)
class Stored:
    subject: str
    token: int


class Locks(Probed):
    token, free_at = 0, 0

    def take(self, ctx: wl.Context, body: Any) -> None:
        if ctx.now >= self.free_at:
            self.token, self.free_at = self.token + 1, ctx.now + 14
            ctx.send(str(ctx.sender), Lease(body.subject, self.token))


class Compactor(Probed):
    token = 0

    def take(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Want):
            ctx.send("locks", body)
        else:
            self.token = body.token
            ctx.set_timer(body.subject, after=4)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        for replica in ("east", "west"):
            ctx.send(replica, Compact(name, self.token))


class Replica(Probed):
    highest = 0

    def take(self, ctx: wl.Context, body: Any) -> None:
        if body.token >= self.highest or not self.is_immune:
            self.highest = body.token
            ctx.decide(Stored(ctx.name, body.token))


@wl.invariant("segments.never_go_back")
def never_back(trace: wl.Trace) -> bool:
    stored = trace.decisions(Stored)
    tokens = ([d.body.token for d in stored if d.subject == name] for name in ("east", "west"))
    return all(each == sorted(each) for each in tokens)


def declare(world: wl.World, is_immune: bool) -> None:
    probed(
        world,
        80,
        locks=Locks(),
        first=Compactor(),
        second=Compactor(),
        east=Replica(is_immune),
        west=Replica(is_immune),
    )
    world.observe("first", Want("segment"), at=11)
    world.observe("second", Want("segment"), at=27)
    world.allow(wl.Pause(up_to=25))
    world.check(never_back)


broken, immune = twins(declare)
