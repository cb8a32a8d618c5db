"""Kafka 0.8 acknowledges a write that only its leader holds."""

from dataclasses import dataclass, field

import worldline as wl

from ._model import Begin, rounds, settings

REPLICAS = ["a", "b", "c"]  # a leads.


@dataclass(frozen=True)
class Alive:
    pass


@dataclass(frozen=True)
class InSync:
    followers: frozenset[str]


@dataclass(frozen=True)
class Write:
    pass


@dataclass(frozen=True)
class Stored:
    pass


@dataclass
class Zookeeper:
    """At each tick, tells the leader which followers it has just heard from."""

    heard: set[str] = field(default_factory=set)

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("publish", after=2)

    def on_message(self, ctx: wl.Context, body: Alive) -> None:
        self.heard.add(ctx.sender)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send("a", InSync(frozenset(self.heard)))
        self.heard = set()
        ctx.set_timer("publish", after=1)


@dataclass
class Leader:
    in_sync: frozenset[str] = frozenset(REPLICAS[1:])
    holds: bool = False
    stored: set[str] = field(default_factory=set)

    def on_message(self, ctx: wl.Context, body: object) -> None:
        if isinstance(body, InSync):
            self.in_sync = body.followers
        elif isinstance(body, Stored):
            self.stored.add(ctx.sender)
        else:
            self.holds = True
            for follower in sorted(self.in_sync):
                ctx.send(follower, Write())
        if self.holds and self.in_sync <= self.stored:
            ctx.send("client", Stored())


@dataclass
class Follower:
    holds: bool = False

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("heartbeat", after=1)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send("zookeeper", Alive())
        ctx.set_timer("heartbeat", after=1)

    def on_message(self, ctx: wl.Context, body: Write) -> None:
        self.holds = True
        ctx.send("a", Stored())


@dataclass
class Client:
    acknowledged: bool = False

    def on_message(self, ctx: wl.Context, body: object) -> None:
        if isinstance(body, Begin):
            ctx.send("a", Write())
        elif not self.acknowledged:
            self.acknowledged = True
            ctx.decide(body)


@wl.invariant("write.durable")
def durable(trace: wl.Trace) -> wl.Pass | wl.Fail:
    held = any(trace.alive(replica) and trace.state(replica).holds for replica in REPLICAS)
    if trace.decisions(Stored) and not held:
        return wl.Fail("the write was acknowledged, and no live replica holds it")
    return wl.Pass()


@wl.sometimes("write.acknowledged")
def acknowledged(trace: wl.Trace) -> bool:
    return bool(trace.decisions(Stored))


@wl.scenario(cases=settings("7/4/1"))
def kafka_replication(world: wl.World, setting: str) -> None:
    world.role("zookeeper", Zookeeper())
    world.role("a", Leader())
    world.role("b", Follower())
    world.role("c", Follower())
    world.role("client", Client())
    world.observe("client", Begin(), at=3)
    world.check(durable, acknowledged)
    rounds(world, setting, REPLICAS)


@wl.scenario(cases=settings("7/4/0"))
def safe(world: wl.World, setting: str) -> None:
    kafka_replication(world, setting)
