"""Leases."""

from dataclasses import dataclass

import worldline as wl

TERM = 18


@dataclass(frozen=True)
class Acquire:
    subject: str


@dataclass(frozen=True)
class Granted:
    subject: str
    token: int


@dataclass(frozen=True)
class Append:
    subject: str
    token: int


@dataclass(frozen=True)
class Ping:
    pass


@dataclass
class Master:
    owner: str | None = None
    token: int = 0
    pings: int = 0

    def on_message(self, ctx: wl.Context, body: Acquire | Ping) -> None:
        if isinstance(body, Ping):
            self.pings += 1
        elif self.owner in (None, ctx.sender):
            self.token += self.owner is None
            self.owner = ctx.sender
            ctx.set_timer("expiry", after=TERM)
            ctx.send(ctx.sender, Granted(body.subject, self.token))

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        self.owner = None


@dataclass
class Writer:
    """Asks every `renews` ticks until `retires`, and writes while it trusts its last grant."""

    renews: int
    trusts: int
    begins: int = 1
    retires: int = 999
    token: int | None = None

    def on_start(self, ctx: wl.Context) -> None:
        for name, after in (("ask", self.begins), ("write", 4), ("ping", 6)):
            ctx.set_timer(name, after=after)

    def on_message(self, ctx: wl.Context, body: Granted) -> None:
        self.token = body.token
        ctx.set_timer("lapse", after=self.trusts)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name == "lapse":
            self.token = None
        elif name == "ask":
            if ctx.now < self.retires:
                ctx.send("master", Acquire("log"))
                ctx.set_timer(name, after=self.renews)
        elif name == "ping":
            ctx.send("master", Ping())
            ctx.set_timer(name, after=6)
        else:
            if self.token is not None:
                ctx.send("log", Append("log", self.token))
            ctx.set_timer(name, after=4)


class Log:
    def on_message(self, ctx: wl.Context, body: Append) -> None:
        ctx.decide(body)


@wl.invariant("tokens.never_go_back")
def monotonic(trace: wl.Trace) -> bool:
    tokens = [decision.body.token for decision in trace.decisions(Append)]
    return tokens == sorted(tokens)


def contest(world: wl.World, first: Writer, second: Writer) -> None:
    for name, role in {"master": Master(), "log": Log(), "first": first, "second": second}.items():
        world.role(name, role)
    world.check(monotonic)
    world.stop(at=64)


@wl.scenario
def handover(world: wl.World) -> None:
    contest(world, Writer(7, 14, retires=20), Writer(3, 14, begins=5))
    world.allow(wl.Delay(up_to=16), wl.Drop(), budget=1)


@wl.scenario
def trusts_too_long(world: wl.World) -> None:
    contest(world, Writer(8, 26), Writer(5, 14, begins=5))
    world.allow(wl.Drop(), wl.Duplicate(up_to=3), budget=2)


@wl.scenario
def amnesiac_master(world: wl.World) -> None:
    contest(world, Writer(7, 14, retires=10), Writer(6, 14, begins=4))
    world.allow(wl.Crash(restart_after=(1, 2), until=50), wl.Delay(up_to=3), budget=1)
