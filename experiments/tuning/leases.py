"""Rights that last for a time."""

from dataclasses import dataclass
from typing import Any

import worldline as wl

from ._kit import Ack, Chatty, Done, Get, Put, Req, Saw, Undo, Val, cast, fresh, once


@dataclass
class Primary(Chatty):
    """Serves until it has gone 20 ticks with no answer from its backup."""

    answered: int = 0

    def start(self, ctx: wl.Context) -> None:
        ctx.set_timer("ping", after=4)

    def timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send("backup", Req())
        ctx.set_timer("ping", after=4)

    def message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Ack):
            self.answered = ctx.now
        elif ctx.now - self.answered < 20:
            ctx.decide(Done(body.subject))


@dataclass
class Backup(Chatty):
    active: bool = False

    def timer(self, ctx: wl.Context, name: str) -> None:
        self.active = True

    def message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Put):
            if self.active:
                ctx.decide(Done(body.subject))
        elif not self.active:
            ctx.set_timer("take over", after=14)
            ctx.send("primary", Ack())


class Broadcaster(Chatty):
    def message(self, ctx: wl.Context, body: Any) -> None:
        for name in ("primary", "backup"):
            ctx.send(name, body)


@wl.scenario
def split_brain(world: wl.World) -> None:
    cast(world, 70, 1, primary=Primary(), backup=Backup(), client=Broadcaster())
    for tick in (10, 45):
        world.observe("client", Put(f"w{tick}"), at=tick)
    world.allow(wl.Drop(), wl.Duplicate(up_to=3), budget=3)
    world.check(once)


@dataclass
class Locks(Chatty):
    term: int
    holder: str | None = None
    until: int = 0

    def message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Undo):
            self.holder = None  # Whoever asks.
        elif self.holder is None or ctx.now >= self.until:
            self.holder, self.until = ctx.sender, ctx.now + self.term
            ctx.send(ctx.sender, Val("lock", self.until))


@dataclass
class Worker(Chatty):
    """Works for as long as its lease allows, if that is at least `needs` ticks."""

    begins: int
    needs: int
    releases: bool = True

    def start(self, ctx: wl.Context) -> None:
        ctx.set_timer("ask", after=self.begins)

    def timer(self, ctx: wl.Context, name: str) -> None:
        if name == "ask":
            ctx.send("locks", Req("lock"))
            return ctx.set_timer("ask", after=3)
        ctx.decide(Undo(ctx.name))
        if self.releases:
            ctx.send("locks", Undo("lock"))

    def message(self, ctx: wl.Context, body: Any) -> None:
        if ctx.now + self.needs < body.n:
            ctx.cancel_timer("ask")
            ctx.decide(Done(ctx.name))
            ctx.set_timer("leave", after=self.needs)


@wl.invariant("one.inside")
def one_inside(trace: wl.Trace) -> bool:
    inside: set[str] = set()
    for event in trace.decisions():
        (inside.add if isinstance(event.body, Done) else inside.discard)(event.source)
        if len(inside) > 1:
            return False
    return True


@wl.scenario
def stale_release(world: wl.World) -> None:
    cast(world, 70, 2, locks=Locks(30), a=Worker(1, 6), b=Worker(14, 6), c=Worker(17, 6))
    world.allow(wl.Drop(), wl.Delay(up_to=15), wl.Duplicate(up_to=15), budget=1)
    world.check(one_inside)


@wl.scenario
def stalled_holder(world: wl.World) -> None:
    cast(world, 60, 1, locks=Locks(16), a=Worker(3, 4), b=Worker(12, 4))
    world.allow(wl.Pause(up_to=18), wl.Drop(), budget=1)
    world.check(one_inside)


@wl.scenario
def slow_clock(world: wl.World) -> None:
    cast(world, 60, 2, locks=Locks(16), a=Worker(3, 6, False), b=Worker(10, 6, False))
    world.allow(wl.Skew(up_to=4), wl.Delay(up_to=14), wl.Drop(), budget=2)
    world.check(one_inside)


@dataclass
class Origin(Chatty):
    """A write waits until the reader gives up its lease, or the lease ends."""

    version: int = 1
    pending: int = 0
    leased_until: int = 0

    def message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Get):
            if not self.pending:
                self.leased_until = ctx.now + 12
                ctx.send("cache", Val("k", self.version))
        elif isinstance(body, Put):
            self.pending = body.n
            ctx.send("cache", Undo("k"))
            ctx.set_timer("apply", after=max(0, self.leased_until - ctx.now))
        elif self.pending:
            self.timer(ctx, "apply")

    def timer(self, ctx: wl.Context, name: str) -> None:
        ctx.cancel_timer("apply")
        self.version, self.pending = self.pending, 0
        ctx.decide(Done("k", self.version))


@dataclass
class LeasedCache(Chatty):
    """Counts its lease from when it arrives."""

    version: int = 0
    until: int = 0

    def start(self, ctx: wl.Context) -> None:
        ctx.set_timer("read", after=2)

    def timer(self, ctx: wl.Context, name: str) -> None:
        if ctx.now < self.until:
            ctx.decide(Saw("k", self.version))
        else:
            ctx.send("origin", Get("k"))
        ctx.set_timer("read", after=5)

    def message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Val):
            self.version, self.until = body.n, ctx.now + 10
        else:
            self.until = 0
            ctx.send("origin", Ack("k"))


@wl.scenario
def read_lease(world: wl.World) -> None:
    cast(world, 70, 2, origin=Origin(), cache=LeasedCache(), watcher=Chatty())
    world.observe("origin", Put("k", 2), at=40)
    world.allow(wl.Drop(), wl.Delay(up_to=5), budget=2)
    world.check(fresh)
