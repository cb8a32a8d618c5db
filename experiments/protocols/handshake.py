"""Connections with a two-way handshake. An old copy of the opening segment starts a connection
that nobody asked for, and an old copy of the data is then delivered again. The third step of TCP's
handshake is there to stop this."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

SEGMENTS = 3


@dataclass(frozen=True)
class Open:
    connection: str


@dataclass(frozen=True)
class Opened:
    connection: str
    nonce: int


@dataclass(frozen=True)
class Segment:
    connection: str
    nonce: int
    number: int  # The one after the data closes the connection.


@dataclass(frozen=True)
class Got:
    connection: str
    number: int


@dataclass(frozen=True)
class Probe:
    pass


@dataclass
class Receiver:
    checks_nonce: bool
    nonces: int = 0
    open: dict[str, list[int]] = field(default_factory=dict)  # The nonce, and the next number.

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Probe):
            return ctx.send(ctx.sender, body)
        name = body.connection
        if isinstance(body, Open):
            if name not in self.open:
                self.nonces += 1
                self.open[name] = [self.nonces, 0]
            return ctx.send(ctx.sender, Opened(name, self.open[name][0]))
        if name not in self.open:
            return ctx.send(ctx.sender, Got(name, SEGMENTS))
        nonce, expected = self.open[name]
        if self.checks_nonce and nonce != body.nonce:
            return ctx.send(ctx.sender, Got(name, SEGMENTS))
        if body.number == expected == SEGMENTS:
            del self.open[name]
        elif body.number == expected:
            self.open[name][1] += 1
            ctx.decide(Got(name, expected))
        if body.number <= expected:
            ctx.send(ctx.sender, Got(name, body.number))


@dataclass
class Sender:
    start: int
    made: int = 0
    unacked: Any = None

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("connect", after=self.start)
        ctx.set_timer("probe", after=10)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "probe":
            ctx.send("receiver", Probe())
            return ctx.set_timer("probe", after=10)
        if name == "connect":
            self.made += 1
            self.unacked = Open(f"{ctx.name}-{self.made}")
        ctx.send("receiver", self.unacked)
        ctx.set_timer("resend", after=7)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        last = self.unacked
        if isinstance(body, Probe) or last is None or body.connection != last.connection:
            return
        if isinstance(body, Opened) and isinstance(last, Open):
            self.unacked = Segment(last.connection, body.nonce, 0)
        elif not (isinstance(body, Got) and isinstance(last, Segment)):
            return
        elif body.number == SEGMENTS:
            self.unacked = None
            ctx.cancel_timer("resend")
            return ctx.set_timer("connect", after=16) if self.made < 3 else None
        elif body.number == last.number:
            self.unacked = Segment(last.connection, last.nonce, last.number + 1)
        else:
            return
        self.on_timer(ctx, "resend")


@wl.invariant("delivered.once")
def once(trace: wl.Trace) -> bool:
    delivered = [event.body for event in trace.decisions(Got)]
    return len(delivered) == len(set(delivered))


def build(world: wl.World, checks_nonce: bool) -> None:
    world.role("receiver", Receiver(checks_nonce))
    for name, start in (("ann", 1), ("bob", 6), ("cy", 14)):
        world.role(name, Sender(start))
    faults = wl.Drop(), wl.Delay(up_to=18), wl.Duplicate(up_to=14), wl.Partition(up_to=20)
    world.allow(*faults, wl.Pause(up_to=15), budget=3)
    world.check(once)
    world.stop(at=140)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, True)
