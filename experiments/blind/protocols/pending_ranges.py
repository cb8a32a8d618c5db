"""A Dynamo-style ring that moves a range from one node to another. Writes also go to the pending
replica, but their quorum does not grow, so a write can end up on only one of the new replicas."""

from dataclasses import dataclass, field

import worldline as wl

NODES = ("n1", "n2", "n3", "n4", "n5")
QUORUM = 2
WRITES = 18
RETRY = 8


@dataclass(frozen=True)
class Ring:
    """The replicas of the range. A pending replica will take the place of the first."""

    epoch: int
    replicas: tuple[str, ...]
    pending: tuple[str, ...] = ()


@dataclass(frozen=True)
class Write:
    subject: int


@dataclass(frozen=True)
class Bootstrap:
    source: str


@dataclass(frozen=True)
class Fetch:
    request: Bootstrap


@dataclass(frozen=True)
class Stream:
    request: Bootstrap
    rows: frozenset[int]


@dataclass(frozen=True)
class Ack:
    request: Ring | Write | Bootstrap


FIRST_RING = Ring(0, NODES[:3])
# Each step of two moves: the ticks to wait before it, the role that takes it, and the request.
PLAN: tuple[tuple[int, str, Ring | Bootstrap], ...] = (
    (15, "coordinator", Ring(1, NODES[:3], ("n4",))),
    (8, "n4", Bootstrap("n1")),
    (8, "coordinator", Ring(2, NODES[1:4])),
    (20, "coordinator", Ring(3, NODES[1:4], ("n5",))),
    (8, "n5", Bootstrap("n2")),
    (8, "coordinator", Ring(4, NODES[2:])),
)


class Node:
    def on_message(self, ctx: wl.Context, body: Write | Bootstrap | Fetch | Stream) -> None:
        rows = ctx.disk.get("rows", frozenset())
        match body:
            case Write(row):
                ctx.disk["rows"] = rows | {row}
                ctx.send(ctx.sender, Ack(body))
            case Bootstrap(source):
                ctx.send(source, Fetch(body))
            case Fetch(request):
                ctx.send(ctx.sender, Stream(request, rows))
            case Stream(request, streamed):
                ctx.disk["rows"] = rows | streamed
                ctx.send("operator", Ack(request))


@dataclass
class Coordinator:
    counts_pending: bool
    ring: Ring = FIRST_RING
    acks: dict[Write, set[str]] = field(default_factory=dict)

    def on_start(self, ctx: wl.Context) -> None:
        for row in range(WRITES):
            ctx.set_timer(str(row), after=2 + 6 * row)

    def on_timer(self, ctx: wl.Context, row: str) -> None:
        write = Write(int(row))
        self.acks.setdefault(write, set())
        for node in self.ring.replicas + self.ring.pending:
            ctx.send(node, write)
        ctx.set_timer(row, after=RETRY)

    def on_message(self, ctx: wl.Context, body: Ring | Ack) -> None:
        if isinstance(body, Ring):
            self.ring = max(self.ring, body, key=lambda ring: ring.epoch)
            ctx.send(ctx.sender, Ack(body))
        elif isinstance(write := body.request, Write) and write in self.acks:
            self.acks[write].add(ctx.sender)
            block_for = QUORUM + (len(self.ring.pending) if self.counts_pending else 0)
            if len(self.acks[write] & {*self.ring.replicas, *self.ring.pending}) >= block_for:
                del self.acks[write]
                ctx.cancel_timer(str(write.subject))
                ctx.decide(write)


@dataclass
class Operator:
    step: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        ctx.cancel_timer("step")
        if self.step < len(PLAN):
            ctx.set_timer("step", after=PLAN[self.step][0])

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        _, role, request = PLAN[self.step]
        ctx.send(role, request)
        ctx.set_timer("step", after=RETRY)

    def on_message(self, ctx: wl.Context, ack: Ack) -> None:
        if self.step < len(PLAN) and ack.request == PLAN[self.step][2]:
            self.step += 1
            self.on_start(ctx)


@wl.invariant("writes.stay_on_a_quorum")
def stay_on_a_quorum(trace: wl.Trace) -> None:
    replicas = trace.state("coordinator").ring.replicas
    stored = [trace.disk(node).get("rows", ()) for node in replicas]
    for row in (event.subject for event in trace.decisions(Write)):
        assert sum(row in rows for rows in stored) >= QUORUM, f"a quorum read can miss row {row}"


def build(world: wl.World, counts_pending: bool) -> None:
    for name in NODES:
        world.role(name, Node())
    world.role("coordinator", Coordinator(counts_pending))
    world.role("operator", Operator())
    messages = wl.Drop(), wl.Delay(up_to=12), wl.Duplicate(up_to=8)
    stalls = wl.Pause(up_to=12), wl.Crash(restart_after=(2, 8), roles=NODES)
    world.allow(*messages, *stalls, budget=3)
    world.check(stay_on_a_quorum)
    world.stop(at=170)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, counts_pending=False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, counts_pending=True)
