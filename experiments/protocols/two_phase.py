"""Two-phase commit with presumed abort. The coordinator may forget a commit only once every
participant has acknowledged it. This one counts acknowledgements, and not who sent them."""

from dataclasses import dataclass, field
from typing import Any

import worldline as wl

SITES = ("north", "south", "east", "west")


@dataclass(frozen=True)
class Begin:
    subject: str


@dataclass(frozen=True)
class Prepare:
    subject: str


@dataclass(frozen=True)
class Vote:
    subject: str
    yes: bool


@dataclass(frozen=True)
class Verdict:
    subject: str
    commit: bool


@dataclass(frozen=True)
class Ack:
    subject: str


@dataclass(frozen=True)
class Inquiry:
    subject: str


@dataclass(frozen=True)
class Alive:
    pass


@dataclass
class Coordinator:
    counts: bool
    voting: dict[str, list[str]] = field(default_factory=dict)
    acked: dict[str, list[str]] = field(default_factory=dict)
    heard: dict[str, int] = field(default_factory=dict)

    def on_restart(self, ctx: wl.Context) -> None:
        for name in ctx.disk:
            self.announce(ctx, name)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Alive):
            self.heard[ctx.sender] = ctx.now
            return
        name = body.subject
        if isinstance(body, Begin):
            self.voting[name] = []
            for site in SITES:
                ctx.send(site, Prepare(name))
            ctx.set_timer(name, after=10)
        elif isinstance(body, Vote) and name in self.voting:
            self.on_vote(ctx, name, body.yes)
        elif isinstance(body, Ack) and name in self.acked:
            if self.counts or ctx.sender not in self.acked[name]:
                self.acked[name].append(ctx.sender)
            if len(self.acked[name]) == len(SITES):
                del ctx.disk[name], self.acked[name]
                ctx.cancel_timer(name)
        elif isinstance(body, Inquiry) and name not in self.voting:
            ctx.send(ctx.sender, Verdict(name, name in ctx.disk))

    def on_vote(self, ctx: wl.Context, name: str, yes: bool) -> None:
        if not yes:
            return self.on_timer(ctx, name)
        if ctx.sender not in self.voting[name]:
            self.voting[name].append(ctx.sender)
        if len(self.voting[name]) == len(SITES):
            del self.voting[name]
            ctx.disk[name] = "committed"
            self.announce(ctx, name)

    def announce(self, ctx: wl.Context, name: str) -> None:
        for site in SITES:
            if site not in self.acked.setdefault(name, []):
                ctx.send(site, Verdict(name, True))
        ctx.set_timer(name, after=4)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if name in ctx.disk:
            return self.announce(ctx, name)
        if self.voting.pop(name, None) is not None:
            for site in SITES:
                ctx.send(site, Verdict(name, False))


@dataclass
class Site:
    refuses: str

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("alive", after=9)
        for name, state in ctx.disk.items():
            if state == "prepared":
                ctx.set_timer(name, after=8)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send("coordinator", Alive() if name == "alive" else Inquiry(name))
        ctx.set_timer(name, after=9)

    def on_message(self, ctx: wl.Context, body: Any) -> None:
        name, state = body.subject, ctx.disk.get(body.subject)
        if isinstance(body, Prepare):
            if state is None:
                state = ctx.disk[name] = "aborted" if name == self.refuses else "prepared"
                if state == "prepared":
                    ctx.set_timer(name, after=14)
            ctx.send("coordinator", Vote(name, state != "aborted"))
            return
        if state in (None, "prepared"):
            ctx.disk[name] = "committed" if body.commit else "aborted"
            ctx.cancel_timer(name)
            ctx.decide(body)
        if body.commit:
            ctx.send("coordinator", Ack(name))


@wl.invariant("commit.atomic")
def atomic(trace: wl.Trace) -> None:
    verdicts: dict[str, bool] = {}
    for event in trace.decisions(Verdict):
        commit = event.body.commit
        assert verdicts.setdefault(event.subject, commit) == commit, f"{event.subject} is split"


def build(world: wl.World, counts: bool) -> None:
    world.role("coordinator", Coordinator(counts))
    for number, site in enumerate(SITES):
        world.role(site, Site(f"t{3 * number}"))
    for number in range(1, 7):
        world.observe("coordinator", Begin(f"t{number}"), at=19 * number - 15)
    faults = wl.Drop(), wl.Delay(up_to=20), wl.Duplicate(up_to=12), wl.Pause(up_to=12)
    world.allow(*faults, wl.Crash(restart_after=(2, 20)), budget=3)
    world.check(atomic)
    world.stop(at=170)


@wl.scenario
def broken(world: wl.World) -> None:
    build(world, True)


@wl.scenario
def fixed(world: wl.World) -> None:
    build(world, False)
