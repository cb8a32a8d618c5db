"""Kafka's replication before leader epochs (KIP-101). A follower that restarts cuts its log at its
own high watermark, which lags the leader's. If it is then elected, a committed record is gone."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

BROKERS = ("b1", "b2", "b3")


@dataclass(frozen=True)
class Session:
    pass


@dataclass(frozen=True)
class InSync:
    epoch: int
    brokers: tuple[str, ...]  # The first leads.


@dataclass(frozen=True)
class Produce:
    subject: str


@dataclass(frozen=True)
class Committed:
    subject: str
    epoch: int


@dataclass(frozen=True)
class Fetch:
    epoch: int
    log: tuple[str, ...]


@dataclass(frozen=True)
class Records:
    epoch: int
    log: tuple[str, ...]
    watermark: int


@dataclass(frozen=True)
class Leads:
    epoch: int
    log: tuple[str, ...]


@dataclass
class Controller:
    state: InSync = InSync(0, BROKERS)

    def on_message(self, ctx: wl.Context, body: Session) -> None:
        ctx.set_timer(ctx.sender, after=17)
        ctx.send(ctx.sender, self.state)

    def on_timer(self, ctx: wl.Context, broker: str) -> None:
        rest = tuple(other for other in self.state.brokers if other != broker)
        if rest and rest != self.state.brokers:
            self.state = InSync(self.state.epoch + 1, rest)


@dataclass
class Broker:
    truncates: bool
    state: InSync = InSync(0, BROKERS)
    log: tuple[str, ...] = ()
    watermark: int = 0
    reached: dict[str, int] = field(default_factory=dict)

    def on_start(self, ctx: wl.Context) -> None:
        self.state = ctx.disk.get("state", self.state)
        self.log, self.watermark = ctx.disk.get("log", ((), 0))
        if self.truncates and ctx.name != self.state.brokers[0]:
            self.log = self.log[: self.watermark]
        ctx.set_timer("session", after=1)
        ctx.set_timer("fetch", after=3)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "session":
            ctx.send("controller", Session())
        elif ctx.name in self.state.brokers[1:]:
            ctx.send(self.state.brokers[0], Fetch(self.state.epoch, self.log))
        ctx.set_timer(name, after=7 if name == "session" else 5)

    def store(self, ctx: wl.Context, log: tuple[str, ...], watermark: int) -> None:
        if (log, watermark) != (self.log, self.watermark):
            self.log, self.watermark = ctx.disk["log"] = (log, watermark)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        epoch, leads = self.state.epoch, ctx.name == self.state.brokers[0]
        if isinstance(body, InSync):
            if body.epoch > epoch:
                self.state = ctx.disk["state"] = body
                self.reached = {}
                if ctx.name == body.brokers[0]:
                    ctx.decide(Leads(body.epoch, self.log))
        elif isinstance(body, Produce):
            if leads and body.subject in self.log[: self.watermark]:
                ctx.send("producer", Committed(body.subject, epoch))
            elif leads and body.subject not in self.log:
                self.store(ctx, (*self.log, body.subject), self.watermark)
                self.advance(ctx)
        elif body.epoch != epoch:
            return
        elif isinstance(body, Fetch):
            if body.log == self.log[: len(body.log)]:
                self.reached[ctx.sender] = len(body.log)
                self.advance(ctx)
            ctx.send(ctx.sender, Records(epoch, self.log, self.watermark))
        else:
            is_old = body.log == self.log[: len(body.log)]
            self.store(ctx, self.log if is_old else body.log, max(self.watermark, body.watermark))

    def advance(self, ctx: wl.Context) -> None:
        ends = (self.reached.get(follower, 0) for follower in self.state.brokers[1:])
        before, watermark = self.watermark, min(ends, default=len(self.log))
        self.store(ctx, self.log, max(before, watermark))
        for record in self.log[before:watermark]:
            ctx.send("producer", Committed(record, self.state.epoch))


class Producer:
    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Produce):
            return self.on_timer(ctx, body.subject)
        ctx.cancel_timer(body.subject)
        ctx.decide(body)

    def on_timer(self, ctx: wl.Context, record: str) -> None:
        for broker in BROKERS:
            ctx.send(broker, Produce(record))
        ctx.set_timer(record, after=20)


@wl.invariant("record.kept")
def kept(trace: wl.Trace) -> None:
    records = [event.body for event in trace.decisions(Committed)]
    for event in trace.decisions(Leads):
        for record in records:
            is_kept = record.epoch >= event.body.epoch or record.subject in event.body.log
            assert is_kept, f"{event.source} leads without {record.subject}"


def build(world: wl.World, truncates: bool) -> None:
    world.role("controller", Controller())
    for name in BROKERS:
        world.role(name, Broker(truncates))
    world.role("producer", Producer())
    for number in range(5):
        world.observe("producer", Produce(f"m{number}"), at=4 + 21 * number)
    faults = wl.Drop(), wl.Delay(up_to=15), wl.Duplicate(up_to=10), wl.Partition(up_to=25)
    world.allow(*faults, wl.Crash(restart_after=(1, 25), roles=BROKERS), budget=3)
    world.check(kept)
    world.stop(at=150)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, True)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, False)
