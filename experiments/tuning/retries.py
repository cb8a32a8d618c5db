"""Requests that cross several hops, each with retries of its own."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import worldline as wl

from ._kit import Ack, Chatty, Done, Put, Req, Undo, cast, once


@dataclass
class Hop(Chatty):
    """Answers at once, and retries onward. After `limit` tries it says nothing more."""

    onward: str | None
    limit: int = 99
    tries: Counter[str] = field(default_factory=Counter)

    def message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Ack):
            return ctx.cancel_timer(str(body.subject))
        if ctx.sender:
            ctx.send(ctx.sender, Ack(body.subject))
        if body.subject not in self.tries:
            self.timer(ctx, body.subject)

    def timer(self, ctx: wl.Context, name: str) -> None:
        self.tries[name] += 1
        if self.onward is None:
            ctx.decide(Done(name))
        elif self.tries[name] <= self.limit:
            ctx.send(self.onward, Req(name, self.tries[name]))
            ctx.set_timer(name, after=4)


@wl.scenario
def silent_give_up(world: wl.World) -> None:
    cast(world, 70, a=Hop("b"), b=Hop("c"), c=Hop("d", limit=3), d=Hop("e"), e=Hop(None))
    for number in range(2):
        world.observe("a", Req(f"m{number}"), at=1 + 9 * number)
    world.allow(wl.Drop(), wl.Delay(up_to=5), wl.Duplicate(up_to=3), budget=3)
    world.check(wl.invariant("all.arrive")(lambda trace: len(trace.decisions(Done)) == 2))


@dataclass
class Client(Chatty):
    routes: tuple[str, ...]
    patience: int
    gives_up: bool = False
    tries: Counter[str] = field(default_factory=Counter)

    def message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Ack):
            ctx.cancel_timer(str(body.subject))
        else:
            self.timer(ctx, body.subject)

    def timer(self, ctx: wl.Context, name: str) -> None:
        if self.gives_up and self.tries[name] == len(self.routes):
            ctx.decide(Undo(name))
            return ctx.send("store", Undo(name))
        ctx.send(self.routes[self.tries[name] % len(self.routes)], Req(name))
        self.tries[name] += 1
        ctx.set_timer(name, after=self.patience)


@dataclass
class Gateway(Chatty):
    """Numbers each request, and knows a retry only until it has answered twice."""

    numbers: dict[str, int] = field(default_factory=dict)
    answers: Counter[str] = field(default_factory=Counter)
    issued: int = 0

    def message(self, ctx: wl.Context, body: Any) -> None:
        order = body.subject
        if isinstance(body, Ack):
            ctx.cancel_timer(order)
            ctx.send("client", Ack(order))
            self.answers[order] += 1
            if self.answers[order] == 2:
                self.numbers.pop(order, None)
            return
        if order not in self.numbers:
            self.issued = self.numbers[order] = self.issued + 1
        self.timer(ctx, order)

    def timer(self, ctx: wl.Context, name: str) -> None:
        if name in self.numbers:
            ctx.send("relay", Put(name, self.numbers[name]))
            ctx.set_timer(name, after=6)


@dataclass
class Relay(Chatty):
    back: str

    def message(self, ctx: wl.Context, body: Any) -> None:
        ctx.send(self.back if isinstance(body, Ack) else "store", body)


@dataclass
class Store(Chatty):
    held: list[tuple[str, int]] = field(default_factory=list)

    def message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Undo):
            self.held = [item for item in self.held if item[0] != body.subject]
            return
        if (body.subject, body.n) not in self.held:
            self.held.append((body.subject, body.n))
            ctx.decide(Done(body.subject))
        ctx.send(ctx.sender, Ack(body.subject))


@wl.scenario
def renumbered(world: wl.World) -> None:
    client = Client(("gateway",), 15)
    cast(world, 80, client=client, gateway=Gateway(), relay=Relay("gateway"), store=Store())
    for number in range(3):
        world.observe("client", Req(f"o{number}"), at=2 + 7 * number)
    world.allow(wl.Drop(), wl.Delay(up_to=4), budget=2)
    world.check(once)


@wl.invariant("undone.is_gone")
def undone_is_gone(trace: wl.Trace) -> bool:
    undone = {decision.subject for decision in trace.decisions(Undo)}
    return not any(subject in undone for subject, _ in trace.state("store").held)


@wl.scenario
def overtaken_undo(world: wl.World) -> None:
    client = Client(("east", "west"), 8, gives_up=True)
    cast(world, 60, 2, client=client, east=Relay("client"), west=Relay("client"), store=Store())
    for number in range(2):
        world.observe("client", Req(f"o{number}"), at=2 + 11 * number)
    world.allow(wl.Drop(), wl.Delay(up_to=10), budget=2)
    world.check(undone_is_gone)


@dataclass
class BitSender(Chatty):
    at: int = 0

    def start(self, ctx: wl.Context) -> None:
        self.timer(ctx, "send")

    def timer(self, ctx: wl.Context, name: str) -> None:
        if self.at < 5:
            ctx.send("relay", Put(f"p{self.at}", self.at % 2))
            ctx.set_timer("send", after=9)

    def message(self, ctx: wl.Context, body: Any) -> None:
        if body.n == self.at % 2 and self.at < 5:
            self.at += 1
            self.timer(ctx, "send")


@dataclass
class BitReceiver(Chatty):
    bit: int = 0

    def message(self, ctx: wl.Context, body: Any) -> None:
        if body.n == self.bit:
            self.bit = 1 - self.bit
            ctx.decide(Done(body.subject))
        ctx.send("relay", Ack(None, body.n))


@wl.scenario
def one_bit(world: wl.World) -> None:
    cast(world, 60, 2, sender=BitSender(), relay=Relay("sender"), store=BitReceiver())
    world.allow(wl.Drop(), wl.Duplicate(up_to=12), budget=1)
    world.check(once)
