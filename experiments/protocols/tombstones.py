"""A replicated store with anti-entropy, which purges tombstones after a grace period. A replica
that misses a deletion for that long brings the row back."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

REPLICAS = ("r1", "r2", "r3")
GOSSIP = 12


@dataclass(frozen=True)
class Write:
    subject: str
    stamp: int
    value: str | None  # None deletes.


@dataclass(frozen=True)
class Written:
    subject: str
    stamp: int


@dataclass(frozen=True)
class Rows:
    rows: tuple[Write, ...]


@dataclass
class Replica:
    grace: int
    phase: int

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("gossip", after=self.phase)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        for key, row in list(ctx.disk.items()):
            if row.value is None and ctx.now - row.stamp > self.grace:
                del ctx.disk[key]
        for peer in REPLICAS:
            if peer != ctx.name:
                ctx.send(peer, Rows(tuple(ctx.disk.values())))
        ctx.set_timer("gossip", after=GOSSIP)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        for row in body.rows if isinstance(body, Rows) else [body]:
            is_dead = row.value is None and ctx.now - row.stamp > self.grace
            known = ctx.disk.get(row.subject)
            if known.stamp < row.stamp if known else not is_dead:
                ctx.disk[row.subject] = row
                ctx.decide(row)
        if isinstance(body, Write):
            ctx.send(ctx.sender, Written(body.subject, body.stamp))


@dataclass
class Client:
    waiting: dict[str, tuple[Write, list[str]]] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Write):
            self.waiting[body.subject] = (body, [])
            return self.on_timer(ctx, body.subject)
        write, acked = self.waiting[body.subject]
        if body.stamp == write.stamp and ctx.sender not in acked:
            acked.append(ctx.sender)
            if len(acked) == 2:
                ctx.cancel_timer(body.subject)

    def on_timer(self, ctx: wl.Context, key: str) -> None:
        write, acked = self.waiting[key]
        for replica in REPLICAS:
            if replica not in acked:
                ctx.send(replica, write)
        ctx.set_timer(key, after=6)


@wl.invariant("row.stays_deleted")
def stays_deleted(trace: wl.Trace) -> None:
    deleted = set()
    for event in trace.decisions(Write):
        if event.body.value is None:
            deleted.add((event.source, event.subject))
        else:
            assert (event.source, event.subject) not in deleted, f"{event.subject} came back"


def build(world: wl.World, grace: int) -> None:
    for number, name in enumerate(REPLICAS):
        world.role(name, Replica(grace, 3 + 4 * number))
    world.role("client", Client())
    for number in range(6):
        born = 2 + 13 * number
        world.observe("client", Write(f"row{number}", born, "x"), at=born)
        if number % 2:
            world.observe("client", Write(f"row{number}", born + 21, None), at=born + 21)
    faults = wl.Drop(), wl.Delay(up_to=12), wl.Duplicate(up_to=12), wl.Partition(up_to=22)
    world.allow(*faults, wl.Crash(restart_after=(2, 22), roles=REPLICAS), budget=3)
    world.check(stays_deleted)
    world.stop(at=190)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, 40)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, 1_000)
