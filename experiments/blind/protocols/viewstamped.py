"""Viewstamped Replication, whose new primary takes the longest log and not the log of the latest
normal view. A deposed primary's uncommitted tail can then replace committed operations."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import worldline as wl

REPLICAS = ("r0", "r1", "r2")
HEARTBEAT = 7
PATIENCE = 16
REQUESTS = 10


@dataclass(frozen=True)
class Request:
    operation: str


@dataclass(frozen=True)
class State:
    """What a replica keeps on disk. Its status is normal if `normal_view` is `view`."""

    view: int = 0
    normal_view: int = 0
    log: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prepare:
    """Carries the whole log, so it also starts a view and transfers state."""

    view: int
    log: tuple[str, ...]


@dataclass(frozen=True)
class PrepareOk:
    view: int
    length: int


@dataclass(frozen=True)
class DoViewChange:
    view: int
    state: State


@dataclass(frozen=True)
class Committed:
    log: tuple[str, ...]


Rank = Callable[[State], tuple[int, ...]]


def primary_of(view: int) -> str:
    return REPLICAS[view % len(REPLICAS)]


@dataclass
class Replica:
    rank: Rank
    state: State = State()
    committed: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        self.state = ctx.disk.get("state", State())
        ctx.set_timer("timeout", after=HEARTBEAT if self.leads(ctx) else PATIENCE)

    on_restart = on_start

    def leads(self, ctx: wl.Context) -> bool:
        return self.state.normal_view == self.state.view and primary_of(self.state.view) == ctx.name

    def save(self, ctx: wl.Context, state: State) -> None:
        self.state = ctx.disk["state"] = state

    def broadcast(self, ctx: wl.Context, body: Prepare | DoViewChange, timeout: int) -> None:
        for replica in REPLICAS:
            if replica != ctx.name:
                ctx.send(replica, body)
        ctx.set_timer("timeout", after=timeout)

    def prepare(self, ctx: wl.Context, log: tuple[str, ...]) -> None:
        self.save(ctx, State(self.state.view, self.state.view, log))
        self.broadcast(ctx, Prepare(self.state.view, log), HEARTBEAT)

    def change_view(self, ctx: wl.Context, view: int) -> None:
        self.save(ctx, replace(self.state, view=view))
        self.broadcast(ctx, DoViewChange(view, self.state), PATIENCE)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if self.leads(ctx):
            self.prepare(ctx, self.state.log)
        else:
            self.change_view(ctx, self.state.view + 1)

    def on_message(self, ctx: wl.Context, body: object) -> None:
        match body:
            case Request(operation) if self.leads(ctx):
                self.prepare(ctx, (*self.state.log, operation))
            case Prepare(view, log) if view >= self.state.view:
                if view > self.state.normal_view or len(log) > len(self.state.log):
                    self.save(ctx, State(view, view, log))
                ctx.send(ctx.sender, PrepareOk(view, len(log)))
                ctx.set_timer("timeout", after=PATIENCE)
            case PrepareOk(view, length) if view == self.state.view and length > self.committed:
                self.committed = length
                ctx.decide(Committed(self.state.log[:length]))
            case DoViewChange(view, theirs) if view >= self.state.view:
                if view > self.state.view:
                    self.change_view(ctx, view)
                if primary_of(view) == ctx.name and not self.leads(ctx):
                    self.prepare(ctx, max(self.state, theirs, key=self.rank).log)


@dataclass
class Client:
    """Sends each request to every replica, and does not wait for a reply."""

    start: int
    sent: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("request", after=self.start)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        self.sent += 1
        for replica in REPLICAS:
            ctx.send(replica, Request(f"{ctx.name}-{self.sent}"))
        if self.sent < REQUESTS:
            ctx.set_timer("request", after=12)


@wl.invariant("commits.share_one_log")
def share_one_log(trace: wl.Trace) -> bool:
    logs = [event.body.log for event in trace.decisions(Committed)]
    longest = max(logs, key=len, default=())
    return all(log == longest[: len(log)] for log in logs)


def build(world: wl.World, rank: Rank) -> None:
    for name in REPLICAS:
        world.role(name, Replica(rank))
    world.role("east", Client(start=2))
    world.role("west", Client(start=8))
    world.allow(
        wl.Drop(),
        wl.Delay(up_to=15),
        wl.Pause(up_to=25, roles=REPLICAS),
        wl.Crash(restart_after=(5, 30), roles=REPLICAS),
        wl.Partition(up_to=40, roles=[["r0", "east"], "r1", ["r2", "west"]]),
        budget=3,
    )
    world.check(share_one_log)
    world.stop(at=140)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, lambda state: (len(state.log),))


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, lambda state: (state.normal_view, len(state.log)))
