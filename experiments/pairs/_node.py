"""A role with background traffic, for the scenarios of this folder."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import worldline as wl


@dataclass(frozen=True)
class Ping:
    number: int


@dataclass(frozen=True)
class Pong:
    number: int


@dataclass(frozen=True)
class Gauge:
    subject: str
    level: int


class Node:
    """Pings its neighbour, and reports to a monitor. Each body and timer has its own method."""

    neighbour, period, pings = "", 7, 0

    def __init__(self, **settings: Any) -> None:
        vars(self).update(settings)

    def begin(self, ctx: wl.Context) -> None: ...

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("routine", after=self.period)
        self.begin(ctx)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        getattr(self, type(body).__name__.lower())(ctx, body)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        method, *arguments = name.split(":")
        getattr(self, method)(ctx, *arguments)

    def routine(self, ctx: wl.Context) -> None:
        self.pings += 1
        ctx.send(self.neighbour, Ping(self.pings))
        ctx.send("monitor", Gauge(ctx.name, 40 + self.pings % 3))
        ctx.set_timer("routine", after=self.period)

    def ping(self, ctx: wl.Context, ping: Ping) -> None:
        ctx.send(ctx.sender, Pong(ping.number))

    def pong(self, ctx: wl.Context, pong: Pong) -> None:
        self.last_pong = ctx.now


class Monitor:
    def on_message(self, ctx: wl.Context, gauge: Gauge) -> None:
        self.latest = gauge


def cast(world: wl.World, stop: int, **nodes: Node) -> None:
    names = list(nodes)
    for position, (name, node) in enumerate(nodes.items()):
        node.neighbour, node.period = names[(position + 1) % len(names)], 4 + position % 4
        world.role(name, node)
    world.role("monitor", Monitor())
    world.stop(at=stop)


def twins(declare: Callable[[wl.World, bool], None]) -> tuple[Any, Any]:
    """The broken scenario, and its immune twin."""

    def broken(world: wl.World) -> None:
        declare(world, False)

    def immune(world: wl.World) -> None:
        declare(world, True)

    return wl.scenario(broken), wl.scenario(immune)


def prompt(schema: type, by: int) -> Any:
    """A check on latency. Faults can fail it in an immune twin, which is no reproduction."""
    return wl.invariant("prompt")(lambda trace: all(d.time <= by for d in trace.decisions(schema)))
