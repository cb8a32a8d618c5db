"""A flag is set on two of three stores and read from one, which may have missed it."""

from dataclasses import dataclass

import worldline as wl
from experiments.pairs._node import Node, cast, twins

STORES = ("s1", "s2", "s3")


@dataclass(frozen=True)
class Set:
    subject: str
    value: int


@dataclass(frozen=True)
class Stored:
    subject: str


@dataclass(frozen=True)
class Get:
    subject: str


@dataclass(frozen=True)
class Value:
    subject: str
    value: int


@dataclass(frozen=True)
class Done:
    subject: str


@dataclass(frozen=True)
class Saw:
    subject: str
    value: int


class Store(Node):
    held = 0

    def set(self, ctx: wl.Context, body: Set) -> None:
        self.held = body.value
        ctx.send(ctx.sender, Stored(body.subject))

    def get(self, ctx: wl.Context, get: Get) -> None:
        ctx.send(ctx.sender, Value(get.subject, self.held))


class Client(Node):
    needs: int
    answers: tuple[int, ...] = ()

    def set(self, ctx: wl.Context, body: Set | Get) -> None:
        for store in STORES:
            ctx.send(store, body)

    get = set

    def stored(self, ctx: wl.Context, stored: Stored) -> None:
        self.answers += (1,)
        if len(self.answers) == self.needs:
            ctx.decide(Done(stored.subject))

    def value(self, ctx: wl.Context, value: Value) -> None:
        self.answers += (value.value,)
        if len(self.answers) == self.needs:
            ctx.decide(Saw(value.subject, max(self.answers)))


@wl.invariant("flag.read_after_write")
def read_after_write(trace: wl.Trace) -> bool:
    return not trace.decisions(Done) or all(saw.body.value for saw in trace.decisions(Saw))


def declare(world: wl.World, is_immune: bool) -> None:
    stores = {name: Store() for name in STORES}
    cast(world, 70, console=Client(needs=2), app=Client(needs=1 + is_immune), **stores)
    world.link("s1", "app", latency=3)
    world.link("s2", "app", latency=2)
    world.observe("console", Set("dark", 1), at=16)
    world.observe("app", Get("dark"), at=33)
    world.allow(wl.Drop(), budget=2)
    world.check(read_after_write)


broken, immune = twins(declare)
