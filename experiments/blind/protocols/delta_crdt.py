"""Anti-entropy for a delta-state set, whose sequence number is not durable. An acknowledgement from
before a restart then covers deltas that the neighbour has never seen."""

from dataclasses import dataclass

import worldline as wl

NEIGHBOURS = {
    "hub": ("east", "west"),
    "east": ("hub", "west"),
    "west": ("hub", "east", "edge"),
    "edge": ("west",),
}
ADDS = ("hub", "edge", "east", "west", "hub", "east", "edge", "hub")
GOSSIP_INTERVAL = 7


@dataclass(frozen=True)
class Add:
    element: int


@dataclass(frozen=True)
class Delta:
    elements: frozenset[int]
    up_to: int


@dataclass(frozen=True)
class Ack:
    up_to: int


class Replica:
    def __init__(self, durable_sequence: bool) -> None:
        self.durable_sequence = durable_sequence
        self.sequence = 0
        self.deltas: dict[int, frozenset[int]] = {}
        self.acked: dict[str, int] = {}

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("gossip", after=GOSSIP_INTERVAL + list(NEIGHBOURS).index(ctx.name))

    def on_restart(self, ctx: wl.Context) -> None:
        """The buffer is lost, so the whole state becomes its first delta."""
        if self.durable_sequence:
            self.sequence = ctx.disk.get("sequence", 0)
        self.record(ctx, ctx.disk.get("elements", frozenset()))
        self.on_start(ctx)

    def on_message(self, ctx: wl.Context, body: Add | Delta | Ack) -> None:
        match body:
            case Add(element):
                self.join(ctx, frozenset({element}))
                ctx.decide(body)
            case Delta(elements, up_to):
                self.join(ctx, elements)
                ctx.send(ctx.sender, Ack(up_to))
            case Ack(up_to):
                self.acked[ctx.sender] = max(self.acked.get(ctx.sender, 0), up_to)

    def join(self, ctx: wl.Context, elements: frozenset[int]) -> None:
        known = ctx.disk.get("elements", frozenset())
        if news := elements - known:
            ctx.disk["elements"] = known | news
            self.record(ctx, news)

    def record(self, ctx: wl.Context, delta: frozenset[int]) -> None:
        self.sequence += 1
        self.deltas[self.sequence] = delta
        if self.durable_sequence:
            ctx.disk["sequence"] = self.sequence

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        for neighbour in NEIGHBOURS[ctx.name]:
            acked = self.acked.get(neighbour, 0)
            interval = [delta for number, delta in self.deltas.items() if number > acked]
            if interval:
                ctx.send(neighbour, Delta(frozenset().union(*interval), self.sequence))
        ctx.set_timer("gossip", after=GOSSIP_INTERVAL)


@wl.eventually("replicas.converge")
def converge(trace: wl.Trace) -> None:
    added = {event.body.element for event in trace.decisions(Add)}
    for name in NEIGHBOURS:
        missing = added - trace.disk(name).get("elements", frozenset())
        assert not missing, f"{name} lacks {sorted(missing)}"


def build(world: wl.World, durable_sequence: bool) -> None:
    for name in NEIGHBOURS:
        world.role(name, Replica(durable_sequence))
    for element, name in enumerate(ADDS):
        world.observe(name, Add(element), at=3 + 10 * element)
    world.allow(
        wl.Drop(on=[Delta, Ack]),
        wl.Delay(up_to=12, on=[Delta, Ack]),
        wl.Duplicate(up_to=8, on=[Delta, Ack]),
        wl.Partition(up_to=20),
        wl.Crash(restart_after=(4, 15)),
        budget=3,
    )
    world.check(converge)
    world.heal(at=100)
    world.stop(at=145)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, durable_sequence=False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, durable_sequence=True)
