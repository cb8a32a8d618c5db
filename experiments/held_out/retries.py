"""Multi-hop retries."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl


@dataclass(frozen=True)
class Order:
    subject: str
    attempt: int = 0


@dataclass(frozen=True)
class Receipt:
    subject: str
    attempt: int = 0


@dataclass(frozen=True)
class Shipped:
    subject: str


@dataclass(frozen=True)
class Abandoned:
    subject: str


@dataclass(frozen=True)
class Telemetry:
    handled: int


@dataclass
class Collector:
    total: int = 0

    def on_message(self, ctx: wl.Context, body: Telemetry) -> None:
        self.total += body.handled


@dataclass
class Stage:
    """Retries with backoff. From its third attempt it goes round the next stage, if it can."""

    up: str | None
    down: str
    timeout: int
    bypass: str | None = None
    attempts: int = 9
    inflight: dict[str, int] = field(default_factory=dict)
    finished: set[str] = field(default_factory=set)
    handled: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("telemetry", after=9)

    def on_message(self, ctx: wl.Context, body: Order | Receipt) -> None:
        self.handled += 1
        match body:
            case Receipt(subject) if subject in self.inflight:
                del self.inflight[subject]
                self.finished.add(subject)
                ctx.cancel_timer(f"retry:{subject}")
                self.confirm(ctx, subject)
            case Order(subject) if subject in self.finished:
                self.confirm(ctx, subject)
            case Order(subject) if subject not in self.inflight:
                self.attempt(ctx, subject, 0)

    def confirm(self, ctx: wl.Context, subject: str) -> None:
        if self.up is not None:
            ctx.send(self.up, Receipt(subject))

    def attempt(self, ctx: wl.Context, subject: str, number: int) -> None:
        if number == self.attempts:
            del self.inflight[subject]
            return ctx.decide(Abandoned(subject))
        self.inflight[subject] = number
        ctx.send(self.bypass if self.bypass and number > 1 else self.down, Order(subject, number))
        ctx.set_timer(f"retry:{subject}", after=self.timeout + 2 * number)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "telemetry":
            ctx.send("collector", Telemetry(self.handled))
            ctx.set_timer(name, after=9)
        else:
            subject = name.removeprefix("retry:")
            self.attempt(ctx, subject, self.inflight[subject] + 1)


@dataclass
class Depot:
    """Knows an order again by these of its marks."""

    marks: tuple[str, ...]
    seen: set[Any] = field(default_factory=set)

    def on_message(self, ctx: wl.Context, body: Order) -> None:
        marks = {"sender": ctx.sender, "round": body.attempt // 3}
        key = (body.subject, *(marks[name] for name in self.marks))
        if key not in self.seen:
            self.seen.add(key)
            ctx.decide(Shipped(body.subject))
        ctx.send(ctx.sender, Receipt(body.subject))


@wl.invariant("order.ships_once")
def ships_once(trace: wl.Trace) -> bool:
    shipped = [decision.subject for decision in trace.decisions(Shipped)]
    return len(shipped) == len(set(shipped))


@wl.invariant("abandoned.not_shipped")
def not_both(trace: wl.Trace) -> bool:
    return not any(trace.decisions(Shipped)(subject=d.subject) for d in trace.decisions(Abandoned))


def line(world: wl.World, shop: Stage, broker: Stage, hub: Stage, depot: Depot) -> None:
    for name, role in {"shop": shop, "broker": broker, "hub": hub, "depot": depot}.items():
        world.role(name, role)
    world.role("collector", Collector())
    world.observe("shop", Order("lamp"), at=1)
    world.observe("shop", Order("desk"), at=6)
    world.check(ships_once, not_both)
    world.stop(at=70)


@wl.scenario
def bypass(world: wl.World) -> None:
    broker = Stage("shop", "hub", 7, bypass="depot")
    line(world, Stage(None, "broker", 20), broker, Stage("broker", "depot", 3), Depot(("sender",)))
    world.allow(wl.Drop(), wl.Duplicate(up_to=4), budget=2)


@wl.scenario
def fourth_attempt(world: wl.World) -> None:
    shop, broker = Stage(None, "broker", 30), Stage("shop", "hub", 14)
    line(world, shop, broker, Stage("broker", "depot", 3), Depot(("round",)))
    world.allow(wl.Drop(), budget=3)


@wl.scenario
def impatient_shop(world: wl.World) -> None:
    shop, broker = Stage(None, "broker", 8, attempts=2), Stage("shop", "hub", 6)
    line(world, shop, broker, Stage("broker", "depot", 3), Depot(()))
    world.allow(wl.Drop(), wl.Delay(up_to=6), budget=2)
