"""Percolator's commit, with prewrites sent together. A client that meets an old lock rolls its
transaction back at the primary. If that leaves no record, a late prewrite still lets it commit."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

SHARDS = ("x", "y", "z")
LOCK_TICKS = 28


@dataclass(frozen=True)
class Prewrite:
    subject: str
    primary: str


@dataclass(frozen=True)
class Commit:
    subject: str


@dataclass(frozen=True)
class Answer:
    subject: str
    state: str


@dataclass(frozen=True)
class Resolve:
    subject: str


@dataclass(frozen=True)
class Resolved:
    subject: str
    committed: bool


@dataclass
class Shard:
    leaves_record: bool

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        name = body.subject
        holder, primary, since = ctx.disk.get("lock", (None, None, 0))
        if isinstance(body, Prewrite):
            if name in ctx.disk:
                ctx.send(ctx.sender, Answer(name, ctx.disk[name]))
            elif holder in (None, name):
                if holder is None:
                    ctx.disk["lock"] = (name, body.primary, ctx.now)
                ctx.send(ctx.sender, Answer(name, "locked"))
            elif ctx.now - since > LOCK_TICKS:
                ctx.send(primary, Resolve(holder))
            return
        if holder == name:
            committed = isinstance(body, Commit) or (isinstance(body, Resolved) and body.committed)
            ctx.disk[name] = "committed" if committed else "aborted"
            ctx.decide(Resolved(name, committed))
            del ctx.disk["lock"]
        elif isinstance(body, Resolve) and self.leaves_record and name not in ctx.disk:
            ctx.disk[name] = "aborted"
        if isinstance(body, Resolve):
            ctx.send(ctx.sender, Resolved(name, ctx.disk.get(name) == "committed"))
        elif isinstance(body, Commit):
            ctx.send(ctx.sender, Answer(name, ctx.disk.get(name, "aborted")))

    def on_restart(self, ctx: wl.Context) -> None:
        if ctx.disk.get("lock", ("",))[0] in ctx.disk:
            del ctx.disk["lock"]


@dataclass
class Client:
    shards: tuple[str, str]  # The first is the primary.
    start: int
    begun: int = 0
    name: str | None = None
    locked: list[str] = field(default_factory=list)

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("go", after=self.start)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if self.name is None:
            self.begun += 1
            self.name, self.locked = f"{ctx.name}-{self.begun}", []
        for shard in self.shards:
            if shard not in self.locked:
                ctx.send(shard, Prewrite(self.name, self.shards[0]))
        if len(self.locked) == 2:
            ctx.send(self.shards[0], Commit(self.name))
        ctx.set_timer("go", after=6)

    def on_message(self, ctx: wl.Context, body: Answer) -> None:
        if body.subject != self.name:
            return
        if body.state == "locked":
            if ctx.sender not in self.locked:
                self.locked.append(ctx.sender)
                if len(self.locked) == 2:
                    self.on_timer(ctx, "go")
            return
        if body.state == "committed":
            ctx.send(self.shards[1], Commit(body.subject))
        self.name = None
        ctx.cancel_timer("go")
        if self.begun < 5:
            ctx.set_timer("go", after=20)


@wl.invariant("transaction.atomic")
def atomic(trace: wl.Trace) -> None:
    ends: dict[str, bool] = {}
    for event in trace.decisions(Resolved):
        committed = event.body.committed
        assert ends.setdefault(event.subject, committed) == committed, f"{event.subject} is split"


def build(world: wl.World, leaves_record: bool) -> None:
    for name in SHARDS:
        world.role(name, Shard(leaves_record))
    world.role("ann", Client(("x", "y"), 1))
    world.role("bob", Client(("y", "z"), 9))
    world.role("cy", Client(("z", "x"), 17))
    faults = wl.Drop(), wl.Delay(up_to=20), wl.Duplicate(up_to=10), wl.Pause(up_to=12)
    world.allow(*faults, wl.Crash(restart_after=(2, 12), roles=SHARDS), budget=3)
    world.check(atomic)
    world.stop(at=200)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, True)
