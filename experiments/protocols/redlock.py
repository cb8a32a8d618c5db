"""Redlock: a lock is held on a majority of five nodes. A node that restarts with no memory can
give a second client the vote that made the first one's majority."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

NODES = ("n1", "n2", "n3", "n4", "n5")
LEASE, WORK = 24, 10


@dataclass(frozen=True)
class Acquire:
    token: str


@dataclass(frozen=True)
class Answer:
    token: str
    granted: bool


@dataclass(frozen=True)
class Release:
    token: str


@dataclass(frozen=True)
class Holds:
    until: int


@dataclass
class Node:
    durable: bool
    lock: tuple[str, int] = ("", 0)

    def on_restart(self, ctx: wl.Context) -> None:
        self.lock = ctx.disk.get("lock", self.lock)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        holder, until = self.lock
        if isinstance(body, Release):
            self.lock = ("", 0) if holder == body.token else self.lock
        elif ctx.now >= until:
            self.lock = (body.token, ctx.now + LEASE)
        if self.durable:
            ctx.disk["lock"] = self.lock
        if isinstance(body, Acquire):
            ctx.send(ctx.sender, Answer(body.token, self.lock[0] == body.token))


@dataclass
class Client:
    start: int
    backoff: int
    jobs: int = 3
    tries: int = 0
    token: str | None = None
    grants: list[str] = field(default_factory=list)

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("try", after=self.start)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "try":
            self.tries += 1
            self.token, self.grants = f"{ctx.name}-{self.tries}", []
            request: Any = Acquire(self.token)
            ctx.set_timer("give up", after=5)
        else:
            request, self.token = Release(str(self.token)), None
            self.jobs -= name == "finish"
            if self.jobs:
                ctx.set_timer("try", after=self.backoff + 20 * (name == "finish"))
        for node in NODES:
            ctx.send(node, request)

    def on_message(self, ctx: wl.Context, body: Answer) -> None:
        if body.token == self.token and body.granted and ctx.sender not in self.grants:
            self.grants.append(ctx.sender)
            if len(self.grants) == 3:
                ctx.decide(Holds(ctx.now + WORK))
                ctx.cancel_timer("give up")
                ctx.set_timer("finish", after=WORK)


@wl.invariant("lock.exclusive")
def exclusive(trace: wl.Trace) -> None:
    free_at = 0
    for event in trace.decisions(Holds):
        assert event.time >= free_at, f"{event.source} entered at {event.time}"
        free_at = event.body.until


def build(world: wl.World, durable: bool) -> None:
    for name in NODES:
        world.role(name, Node(durable))
    for name, start, backoff in (("ann", 2, 7), ("bob", 9, 11), ("cy", 30, 13)):
        world.role(name, Client(start, backoff))
    faults = wl.Drop(), wl.Delay(up_to=10), wl.Duplicate(up_to=10), wl.Partition(up_to=15)
    world.allow(*faults, wl.Crash(restart_after=(1, 12), roles=NODES), budget=4)
    world.check(exclusive)
    world.stop(at=160)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, True)
