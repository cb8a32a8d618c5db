"""Primary and backup under a view service, which must not leave a view that its primary has not
acknowledged. This one does, and so can promote a backup that never got the state."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

SERVERS = ("s1", "s2", "s3")
Life = tuple[str, int]  # A server, and how many times it has started.


@dataclass(frozen=True)
class Ping:
    life: Life
    ready: int  # The last view that it has acknowledged.


@dataclass(frozen=True)
class View:
    number: int
    primary: Life
    backup: Life | None


@dataclass(frozen=True)
class Put:
    subject: str


@dataclass(frozen=True)
class Stored:
    subject: str
    view: int


@dataclass(frozen=True)
class Copy:
    view: int
    log: tuple[str, ...]


@dataclass(frozen=True)
class Copied:
    view: int
    length: int


@dataclass(frozen=True)
class Leads:
    view: int
    log: tuple[str, ...]


@dataclass
class Views:
    waits: bool
    view: View = View(1, ("s1", 1), ("s2", 1))
    acknowledged: int = 0
    heard: dict[Life, int] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, body: Ping) -> None:
        view, self.heard[body.life] = self.view, ctx.now
        if body.life == view.primary:
            self.acknowledged = max(self.acknowledged, body.ready)
        members = [life for life in (view.primary, view.backup) if life is not None]
        live = [life for life in members if ctx.now - self.heard.get(life, 0) <= 18]
        if live and len(live) < 2 and (self.acknowledged == view.number or not self.waits):
            spare = None if body.life in members else body.life
            if spare or live != members:
                self.view = View(view.number + 1, live[0], spare)
        ctx.send(ctx.sender, self.view)


@dataclass
class Server:
    life: Life = ("", 0)
    view: View = View(0, ("", 0), None)
    ready: int = 0
    log: tuple[str, ...] = ()
    stored: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        self.life = ctx.disk["life"] = (ctx.name, ctx.disk.get("life", self.life)[1] + 1)
        ctx.set_timer("ping", after=1)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send("views", Ping(self.life, self.ready))
        if self.view.primary == self.life:
            if self.ready < self.view.number or self.stored < len(self.log):
                self.copy(ctx)
        ctx.set_timer("ping", after=6)

    def copy(self, ctx: wl.Context) -> None:
        if self.view.backup is None:
            self.on_copied(ctx, len(self.log))
        else:
            ctx.send(self.view.backup[0], Copy(self.view.number, self.log))

    def on_copied(self, ctx: wl.Context, length: int) -> None:
        for name in self.log[self.stored : length]:
            ctx.send("client", Stored(name, self.view.number))
        self.ready, self.stored = self.view.number, max(self.stored, length)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        leads = self.view.primary == self.life
        if isinstance(body, View):
            if body.number > self.view.number:
                self.view = body
                if body.primary == self.life:
                    ctx.decide(Leads(body.number, self.log))
                    self.copy(ctx)
        elif isinstance(body, Put):
            if leads and body.subject in self.log[: self.stored]:
                ctx.send("client", Stored(body.subject, self.view.number))
            elif leads:
                self.log += (body.subject,) * (body.subject not in self.log)
                self.copy(ctx)
        elif body.view != self.view.number:
            return
        elif isinstance(body, Copied):
            if leads:
                self.on_copied(ctx, body.length)
        elif self.view.backup == self.life:
            if self.ready < body.view or len(body.log) > len(self.log):
                self.ready, self.log, self.stored = body.view, body.log, 0
            ctx.send(ctx.sender, Copied(body.view, len(self.log)))


class Client:
    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Put):
            return self.on_timer(ctx, body.subject)
        ctx.cancel_timer(body.subject)
        ctx.decide(body)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        for server in SERVERS:
            ctx.send(server, Put(name))
        ctx.set_timer(name, after=12)


@wl.invariant("write.kept")
def kept(trace: wl.Trace) -> None:
    writes = [event.body for event in trace.decisions(Stored)]
    for event in trace.decisions(Leads):
        for write in writes:
            is_kept = write.view >= event.body.view or write.subject in event.body.log
            assert is_kept, f"{event.source} leads without {write.subject}"


def build(world: wl.World, waits: bool) -> None:
    world.role("views", Views(waits))
    for name in SERVERS:
        world.role(name, Server())
    world.role("client", Client())
    for number in range(6):
        world.observe("client", Put(f"w{number}"), at=5 + 17 * number)
    faults = wl.Drop(), wl.Delay(up_to=15), wl.Duplicate(up_to=10), wl.Pause(up_to=15)
    world.allow(*faults, wl.Crash(restart_after=(1, 20), roles=SERVERS, at_most=1), budget=4)
    world.check(kept)
    world.stop(at=160)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, False)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, True)
