"""Chain replication assumes that a removed node has stopped. A tail that was only slow goes on
answering reads, unless it needs a lease to."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

NODES = ("n1", "n2", "n3")
LEASE = 16


@dataclass(frozen=True)
class Beat:
    at: int


@dataclass(frozen=True)
class Chain:
    nodes: tuple[str, ...]
    asked_at: int


@dataclass(frozen=True)
class Op:
    subject: str
    value: int | None


@dataclass(frozen=True)
class Update:
    subject: str
    nodes: tuple[str, ...]
    log: tuple[Op, ...]


@dataclass(frozen=True)
class Result:
    subject: str
    value: int | None


@dataclass
class Master:
    nodes: tuple[str, ...] = NODES

    def on_start(self, ctx: wl.Context) -> None:
        for node in NODES:
            ctx.set_timer(node, after=LEASE)

    def on_message(self, ctx: wl.Context, body: Beat) -> None:
        if ctx.sender in self.nodes:
            ctx.set_timer(ctx.sender, after=LEASE)
        ctx.send(ctx.sender, Chain(self.nodes, body.at))

    def on_timer(self, ctx: wl.Context, node: str) -> None:
        self.nodes = tuple(other for other in self.nodes if other != node) or self.nodes


@dataclass
class Node:
    needs_lease: bool
    nodes: tuple[str, ...] = NODES
    log: tuple[Op, ...] = ()
    leased_until: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        self.nodes, self.log = ctx.disk.get("nodes", NODES), ctx.disk.get("log", ())
        self.on_timer(ctx, "beat")

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send("master", Beat(ctx.now))
        ctx.set_timer("beat", after=6)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Chain):
            if len(body.nodes) < len(self.nodes):
                self.nodes = ctx.disk["nodes"] = body.nodes
            self.leased_until = max(self.leased_until, body.asked_at + LEASE)
        elif isinstance(body, Update):
            if body.nodes == self.nodes:
                self.forward(ctx, body.subject, body.log)
        elif body.value is not None:
            if ctx.name == self.nodes[0]:
                self.forward(ctx, body.subject, self.log + (body,) * (body not in self.log))
        elif ctx.name == self.nodes[-1] and (ctx.now < self.leased_until or not self.needs_lease):
            ctx.send(ctx.sender, Result(body.subject, self.log[-1].value if self.log else 0))

    def forward(self, ctx: wl.Context, op: str, log: tuple[Op, ...]) -> None:
        if len(log) > len(self.log):
            self.log = ctx.disk["log"] = log
        if ctx.name == self.nodes[-1]:
            ctx.send(op.partition("-")[0], Result(op, None))
        else:
            ctx.send(self.nodes[self.nodes.index(ctx.name) + 1], Update(op, self.nodes, self.log))


@dataclass
class Client:
    script: list[int | None] = field(default_factory=list)
    think: int = 0
    nodes: tuple[str, ...] = NODES
    op: Op | None = None

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("next", after=self.think // 2)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if self.op is None:
            value = self.script.pop(0)
            self.op = Op(f"{ctx.name}-{len(self.script)}", value)
            ctx.decide(wl.Call(self.op.subject, "write" if value else "read", value))
        else:
            ctx.send("master", Beat(ctx.now))
        ctx.send(self.nodes[0 if self.op.value else -1], self.op)
        ctx.set_timer("next", after=8)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Chain):
            self.nodes = min(self.nodes, body.nodes, key=len)
        elif self.op is not None and body.subject == self.op.subject:
            ctx.decide(wl.Return(body.subject, body.value))
            self.op = None
            ctx.cancel_timer("next")
            if self.script:
                ctx.set_timer("next", after=self.think)


def register(state: int, call: wl.Call) -> tuple[int, Any]:
    return (call.argument, None) if call.name == "write" else (state, state)


def build(world: wl.World, needs_lease: bool) -> None:
    world.role("master", Master())
    for name in NODES:
        world.role(name, Node(needs_lease))
    world.role("ann", Client([1, 2, 3, 4, 5], 17))
    world.role("bob", Client([None] * 5, 23))
    faults = wl.Drop(), wl.Delay(up_to=15), wl.Duplicate(up_to=10), wl.Partition(up_to=20)
    world.allow(*faults, wl.Crash(restart_after=(2, 20), roles=NODES), budget=3)
    world.check(wl.linearizable(register, initial=0))
    world.stop(at=150)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, True)
