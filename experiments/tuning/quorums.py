"""Reads, writes and ballots that wait for some of their replicas."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

from ._kit import Ack, Chatty, Done, Get, Put, Req, Saw, Val, cast, fresh

THREE, FIVE = ("r1", "r2", "r3"), ("r1", "r2", "r3", "r4", "r5")


@dataclass
class Replica(Chatty):
    versions: dict[str, int] = field(default_factory=dict)

    def message(self, ctx: wl.Context, body: Any) -> None:
        held = self.versions.get(body.subject, 0)
        if isinstance(body, Get):
            return ctx.send(ctx.sender, Val(body.subject, held))
        self.versions[body.subject] = max(held, body.n)
        ctx.send(ctx.sender, Ack(body.subject, body.n))


@dataclass
class Client(Chatty):
    """Counts answers, whoever sent them and whichever request they answer."""

    replicas: tuple[str, ...]
    quorum: int
    spares: tuple[str, ...] = ()
    asked: Any = None
    answers: list[int] = field(default_factory=list)

    def message(self, ctx: wl.Context, body: Any) -> None:
        if ctx.sender is None:
            self.asked, self.answers = body, []
            for replica in self.replicas:
                ctx.send(replica, body)
            ctx.set_timer("spares", after=5)
        elif self.asked is not None:
            self.answers.append(body.n)
            if len(self.answers) == self.quorum:
                ctx.cancel_timer("spares")
                key, wrote = self.asked.subject, isinstance(self.asked, Put)
                ctx.decide(Done(key, self.asked.n) if wrote else Saw(key, max(self.answers)))
                self.asked = None

    def timer(self, ctx: wl.Context, name: str) -> None:
        for spare in self.spares:
            ctx.send(spare, self.asked)


def store(world: wl.World, replicas: tuple[str, ...], writer: Client, reader: Client) -> None:
    cast(world, 50, 1, writer=writer, reader=reader, **{name: Replica() for name in replicas})
    world.check(fresh)


@wl.scenario
def no_write_back(world: wl.World) -> None:
    store(world, THREE, Client(THREE, 2), Client(THREE, 2))
    world.observe("writer", Put("k", 1), at=2)
    for tick in (10, 22):
        world.observe("reader", Get("k"), at=tick)
    world.allow(wl.Drop(), budget=3)


@wl.scenario
def sloppy(world: wl.World) -> None:
    store(world, FIVE, Client(THREE, 2, ("r4", "r5")), Client(THREE, 2))
    for number, key in enumerate("xy"):
        world.observe("writer", Put(key, 1), at=2 + 20 * number)
        world.observe("reader", Get(key), at=14 + 20 * number)
    world.link("r1", "reader", latency=3)
    world.allow(wl.Drop(), wl.Delay(up_to=3), budget=2)


@wl.scenario
def counted_twice(world: wl.World) -> None:
    store(world, THREE, Client(THREE, 2), Client(THREE, 2))
    world.observe("writer", Put("k", 1), at=2)
    world.observe("reader", Get("k"), at=12)
    world.allow(wl.Drop(), wl.Duplicate(up_to=2), budget=3)


@wl.scenario
def thin_reads(world: wl.World) -> None:
    store(world, FIVE, Client(FIVE, 3), Client(FIVE, 2))
    for version in (1, 2):
        world.observe("writer", Put("k", version), at=18 * version - 16)
        world.observe("reader", Get("k"), at=18 * version - 8)
    world.link("r1", "reader", latency=2)
    world.link("reader", "r3", latency=2)
    world.allow(wl.Drop(), wl.Delay(up_to=10), wl.Reorder(), budget=2)


@dataclass
class Acceptor(Chatty):
    promised: int = 0
    value: int = 0

    def message(self, ctx: wl.Context, body: Any) -> None:
        ballot = int(body.subject)
        if ballot >= self.promised:
            self.promised = ballot
            if isinstance(body, Put):
                self.value = body.n
                ctx.send(ctx.sender, Ack(body.subject))
            else:
                ctx.send(ctx.sender, Val(body.subject, self.value))


@dataclass
class Proposer(Chatty):
    """Adopts what the last promise of its quorum holds, and not the highest."""

    ballot: int
    promises: int = 0
    accepts: int = 0
    value: int = 0

    def message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Req):
            for name in FIVE:
                ctx.send(name, Get(str(self.ballot)))
        elif isinstance(body, Val):
            self.promises += 1
            if self.promises == 3:
                self.value = body.n or self.ballot
                for name in FIVE:
                    ctx.send(name, Put(str(self.ballot), self.value))
        else:
            self.accepts += 1
            if self.accepts == 3:
                ctx.decide(Done("slot", self.value))


@wl.scenario
def last_promise(world: wl.World) -> None:
    cast(world, 40, 1, p=Proposer(1), q=Proposer(2), **{name: Acceptor() for name in FIVE})
    world.observe("p", Req(), at=1)
    world.observe("q", Req(), at=12)
    world.allow(wl.Drop(), wl.Delay(up_to=4), budget=2)
    agreed = wl.invariant("agreed")(lambda t: len({d.body for d in t.decisions(Done)}) < 2)
    world.check(agreed)


@wl.invariant("write.on_a_majority")
def on_a_majority(trace: wl.Trace) -> bool:
    return all(
        sum(trace.state(name).versions.get(write.subject, 0) >= write.body.n for name in THREE) > 1
        for write in trace.decisions(Done)
    )


@wl.scenario
def stale_round(world: wl.World) -> None:
    cast(world, 50, 1, writer=Client(THREE, 2), **{name: Replica() for name in THREE})
    for number, key in enumerate("xyz"):
        world.observe("writer", Put(key, 1), at=2 + 8 * number)
    world.allow(wl.Drop(), wl.Delay(up_to=8), budget=3)
    world.check(on_a_majority)
