"""A gateway gives up on a booking that the warehouse has made, after three lost answers."""

from dataclasses import dataclass, field

import worldline as wl

ATTEMPTS = 3


@dataclass(frozen=True)
class Book:
    subject: str


@dataclass(frozen=True)
class Booked:
    subject: str


@dataclass(frozen=True)
class Refund:
    subject: str


@dataclass(frozen=True)
class Load:
    requests: int


@dataclass
class Hop:
    """Passes a booking on, retrying until it is answered, and reports its load meanwhile."""

    back: str | None
    onward: str
    patience: int
    gives_up: bool
    tries: dict[str, int] = field(default_factory=dict)
    done: list[str] = field(default_factory=list)
    requests: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("load", after=10)

    def on_message(self, ctx: wl.Context, body: Book | Booked) -> None:
        self.requests += 1
        order = body.subject
        if isinstance(body, Booked):
            ctx.cancel_timer(order)
            self.done.append(order)
        if order in self.done and self.back is not None:
            ctx.send(self.back, Booked(order))
        elif order not in self.tries:
            self.tries[order] = 0
            self.on_timer(ctx, order)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "load":
            ctx.send("monitor", Load(self.requests))
            ctx.set_timer("load", after=10)
        elif self.gives_up and self.tries[name] == ATTEMPTS:
            ctx.decide(Refund(name))
        else:
            self.tries[name] += 1
            ctx.send(self.onward, Book(name))
            ctx.set_timer(name, after=self.patience)


@dataclass
class Warehouse:
    booked: list[str] = field(default_factory=list)

    def on_message(self, ctx: wl.Context, body: Book) -> None:
        if body.subject not in self.booked:
            self.booked.append(body.subject)
            ctx.decide(Booked(body.subject))
        ctx.send(ctx.sender, Booked(body.subject))


@dataclass
class Monitor:
    load: dict[str, int] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, body: Load) -> None:
        self.load[ctx.sender] = body.requests


@wl.invariant("booking.made_or_refunded")
def made_or_refunded(trace: wl.Trace) -> bool:
    return len(trace.decisions(Booked)) + len(trace.decisions(Refund)) == 1


@wl.scenario
def relay_retries(world: wl.World, gives_up: bool = True) -> None:
    world.role("gateway", Hop(None, "broker", 14, gives_up))
    world.role("broker", Hop("gateway", "depot", 7, gives_up=False))
    world.role("depot", Hop("broker", "warehouse", 3, gives_up=False))
    world.role("warehouse", Warehouse())
    world.role("monitor", Monitor())
    world.observe("gateway", Book("order-1"), at=1)
    world.allow(wl.Drop(), budget=3)
    world.check(made_or_refunded)
    world.stop(at=60)


@wl.scenario
def fixed(world: wl.World) -> None:
    relay_retries(world, gives_up=False)
