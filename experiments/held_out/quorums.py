"""Quorums."""

from dataclasses import dataclass, field

import worldline as wl

NODES = [f"n{number}" for number in range(1, 6)]


@dataclass(frozen=True)
class Store:
    key: str
    stamp: int


@dataclass(frozen=True)
class Stored:
    key: str
    stamp: int


@dataclass(frozen=True)
class Fetch:
    key: str


@dataclass(frozen=True)
class Fetched:
    key: str
    stamp: int


@dataclass(frozen=True)
class Gossip:
    load: int


@dataclass
class Node:
    next: str
    durable: bool = True
    data: dict[str, int] = field(default_factory=dict)
    neighbour_load: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        self.data = ctx.disk.get("data", {})
        ctx.set_timer("gossip", after=10)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send(self.next, Gossip(len(self.data)))
        ctx.set_timer("gossip", after=10)

    def on_message(self, ctx: wl.Context, body: Store | Fetch | Gossip) -> None:
        if isinstance(body, Gossip):
            self.neighbour_load = body.load
        elif isinstance(body, Fetch):
            ctx.send(ctx.sender, Fetched(body.key, self.data.get(body.key, 0)))
        else:
            if body.stamp > self.data.get(body.key, 0):
                self.data[body.key] = body.stamp
                if self.durable:
                    ctx.disk["data"] = self.data
            ctx.send(ctx.sender, Stored(body.key, body.stamp))


@dataclass
class Coordinator:
    """After its deadline, it makes do with `fallback` answers."""

    nodes: list[str]
    quorum: int
    fallback: int = 99
    request: Store | Fetch | None = None
    replies: dict[str, int] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, body: Store | Fetch | Stored | Fetched) -> None:
        if isinstance(body, Store | Fetch):
            self.request, self.replies = body, {}
            for node in self.nodes:
                ctx.send(node, body)
            ctx.set_timer("deadline", after=6)
        elif self.request is not None and body.key == self.request.key:
            self.replies[ctx.sender] = body.stamp
            self.settle(ctx, self.quorum)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        self.settle(ctx, self.fallback)
        self.request = None

    def settle(self, ctx: wl.Context, needed: int) -> None:
        if self.request is not None and len(self.replies) >= needed:
            result = Stored if isinstance(self.request, Store) else Fetched
            ctx.decide(result(self.request.key, max(self.replies.values())))
            ctx.cancel_timer("deadline")
            self.request = None


@wl.invariant("fetch.sees_what_was_stored")
def sees_stored(trace: wl.Trace) -> bool:
    return all(
        read.body.stamp >= write.body.stamp
        for read in trace.decisions(Fetched)
        for write in trace.decisions(Stored)
        if write.body.key == read.body.key and write.time < read.time - 7
    )


def ring(
    world: wl.World, size: int, writer: Coordinator, reader: Coordinator, durable: bool = True
) -> None:
    for position, name in enumerate(NODES[:size]):
        world.role(name, Node(NODES[(position + 1) % size], durable))
        world.link(name, "reader", latency=1 + position % 3)
    world.role("writer", writer)
    world.role("reader", reader)
    world.observe("writer", Store("cart", 1), at=1)
    world.observe("writer", Store("wish", 1), at=9)
    world.observe("reader", Fetch("cart"), at=20)
    world.check(sees_stored)
    world.stop(at=40)


@wl.scenario
def degraded_read(world: wl.World) -> None:
    three = NODES[:3]
    ring(world, 3, Coordinator(three, 2), Coordinator(three, 2, fallback=1))
    world.allow(wl.Drop(), budget=3)


@wl.scenario
def old_membership(world: wl.World) -> None:
    ring(world, 5, Coordinator(NODES, 3), Coordinator(NODES[1:4], 2))
    world.allow(wl.Drop(), wl.Delay(up_to=5), wl.Duplicate(up_to=2), budget=2)


@wl.scenario
def unflushed(world: wl.World) -> None:
    three = NODES[:3]
    ring(world, 3, Coordinator(three, 2), Coordinator(three, 2), durable=False)
    world.allow(wl.Drop(), wl.Crash(roles=three, restart_after=2, at_most=1), budget=2)
