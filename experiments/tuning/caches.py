"""Caches and filters that forget."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

from ._kit import Ack, Chatty, Done, Get, Put, Req, Undo, Val, cast, once


@dataclass
class Database(Chatty):
    versions: dict[str, int] = field(default_factory=dict)

    def message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Get):
            ctx.send("cache", Val(body.subject, self.versions.get(str(body.subject), 0)))
        else:
            self.versions[body.subject] = body.n
            ctx.send("cache", Undo(body.subject))


@dataclass
class LookAside(Chatty):
    """Refuses a fill for four ticks after an invalidation."""

    values: dict[str, int] = field(default_factory=dict)
    purged: dict[str, int] = field(default_factory=dict)

    def message(self, ctx: wl.Context, body: Any) -> None:
        key = body.subject
        if isinstance(body, Get):
            if key not in self.values:
                ctx.send("database", body)
        elif isinstance(body, Undo):
            self.values.pop(key, None)
            self.purged[key] = ctx.now
        elif ctx.now - self.purged.get(key, -99) > 4:
            self.values[key] = body.n


@wl.invariant("cache.agrees")
def agrees(trace: wl.Trace) -> bool:
    versions = trace.state("database").versions
    return all(versions.get(key, 0) == n for key, n in trace.state("cache").values.items())


@wl.scenario
def stale_fill(world: wl.World) -> None:
    cast(world, 70, 1, cache=LookAside(), database=Database())
    for position, key in enumerate("abcdefgh"):
        world.observe("cache", Get(key), at=2 + 4 * position)
    for key, tick in (("a", 30), ("h", 12), ("e", 26)):
        world.observe("database", Put(key, 1), at=tick)
    world.allow(wl.Delay(up_to=14), wl.Duplicate(up_to=3), budget=2)
    world.check(agrees)


@dataclass
class Sender(Chatty):
    patience: int
    pending: dict[str, Any] = field(default_factory=dict)

    def message(self, ctx: wl.Context, body: Any) -> None:
        name = f"{body.subject} {body.n}"
        if isinstance(body, Ack):
            ctx.cancel_timer(name)
        else:
            self.pending[name] = body
            self.timer(ctx, name)

    def timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send("server", self.pending[name])
        ctx.set_timer(name, after=self.patience)


@dataclass
class Tombstones(Chatty):
    rows: set[str] = field(default_factory=set)
    deleted: set[str] = field(default_factory=set)

    def message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Undo):
            self.rows.discard(str(body.subject))
            self.deleted.add(str(body.subject))
            ctx.set_timer(str(body.subject), after=9)
        elif body.subject not in self.deleted:
            self.rows.add(body.subject)
        ctx.send(ctx.sender, Ack(body.subject, body.n))

    def timer(self, ctx: wl.Context, name: str) -> None:
        self.deleted.discard(name)


@wl.scenario
def resurrected(world: wl.World) -> None:
    cast(world, 80, 1, client=Sender(7), server=Tombstones())
    for position, key in enumerate("abcdef"):
        world.observe("client", Put(key, 1), at=1 + 5 * position)
    world.observe("client", Undo("c", 2), at=17)
    world.allow(wl.Drop(), wl.Delay(up_to=10), budget=2)
    world.check(wl.invariant("stays.deleted")(lambda t: "c" not in t.state("server").rows))


@dataclass
class Recent(Chatty):
    size: int
    seen: list[str] = field(default_factory=list)

    def message(self, ctx: wl.Context, body: Any) -> None:
        if body.subject in self.seen:
            self.seen.remove(body.subject)
        else:
            ctx.decide(Done(body.subject))
        self.seen = [*self.seen, body.subject][-self.size :]
        ctx.send(ctx.sender, Ack(body.subject))


def with_a_burst(world: wl.World, size: int) -> None:
    cast(world, 110, 2, client=Sender(6), server=Recent(size), other=Sender(6))
    for number in range(12):
        world.observe("client", Req(f"c{number}"), at=1 + 8 * number)
    for number in range(4):
        world.observe("other", Req(f"b{number}"), at=59 + number)
    world.check(once)


@wl.scenario
def burst(world: wl.World) -> None:
    with_a_burst(world, 4)
    world.allow(wl.Drop(), wl.Delay(up_to=3), budget=1)


@wl.scenario
def longer_burst(world: wl.World) -> None:
    with_a_burst(world, 5)
    world.allow(wl.Drop(), wl.Duplicate(up_to=4), budget=2)


@dataclass
class Nonces(Chatty):
    """Takes a request for eight ticks after its stamp, and forgets every nonce each 30."""

    seen: set[str] = field(default_factory=set)

    def start(self, ctx: wl.Context) -> None:
        ctx.set_timer("forget", after=30)

    def timer(self, ctx: wl.Context, name: str) -> None:
        self.seen.clear()
        ctx.set_timer("forget", after=30)

    def message(self, ctx: wl.Context, body: Any) -> None:
        if ctx.now - body.n <= 8 and body.subject not in self.seen:
            self.seen.add(body.subject)
            ctx.decide(Done(body.subject))


class Stamper(Chatty):
    def message(self, ctx: wl.Context, body: Any) -> None:
        ctx.send("server", Req(body.subject, ctx.now))


@wl.scenario
def replay_window(world: wl.World) -> None:
    cast(world, 58, 1, client=Stamper(), server=Nonces())
    for tick in (2, 7, 12, 17, 25, 33, 38, 44):
        world.observe("client", Req(f"n{tick}"), at=tick)
    world.allow(wl.Duplicate(up_to=16), wl.Delay(up_to=16), budget=2)
    world.check(once)


class Forgetful(Recent):
    def on_restart(self, ctx: wl.Context) -> None:
        self.on_start(ctx)


@wl.scenario
def cold_start(world: wl.World) -> None:
    cast(world, 70, 2, client=Sender(9), server=Forgetful(9), other=Sender(9))
    for number in range(4):
        world.observe("client", Req(f"c{number}"), at=3 + 12 * number)
    restart = wl.Crash(restart_after=(1, 3), at_most=1, mid_handler=False)
    world.allow(wl.Drop(), wl.Delay(up_to=3), restart, budget=2)
    world.check(once)
