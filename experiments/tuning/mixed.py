"""One scenario of each family, around one executor."""

from dataclasses import dataclass, field

import worldline as wl


@dataclass(frozen=True)
class Ask:
    subject: str
    value: int = 0


@dataclass(frozen=True)
class Answer:
    subject: str
    value: int = 0


@dataclass(frozen=True)
class Effect:
    subject: str
    value: int = 0


@dataclass(frozen=True)
class Metric:
    tick: int


@dataclass
class Reporter:
    """Background traffic, to the role under test."""

    to: str

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("report", after=3)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send(self.to, Metric(ctx.now))
        ctx.set_timer("report", after=3)


@dataclass
class Caller:
    """Retries along a list of routes."""

    routes: tuple[str, ...]
    tries: dict[str, int] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, body: Ask | Answer) -> None:
        if isinstance(body, Ask):
            self.on_timer(ctx, body.subject)
        else:
            ctx.cancel_timer(body.subject)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        attempt = self.tries[name] = self.tries.get(name, -1) + 1
        ctx.send(self.routes[min(attempt, len(self.routes) - 1)], Ask(name))
        ctx.set_timer(name, after=8)


@dataclass
class Forwarder:
    onward: str
    back: str

    def on_message(self, ctx: wl.Context, body: Ask | Answer) -> None:
        ctx.send(self.onward if isinstance(body, Ask) else self.back, body)


@dataclass
class Executor:
    """Spots a repeat if it comes by the same route, within `memory` ticks."""

    memory: int
    metrics: int = 0
    seen: dict[tuple[str, str], int] = field(default_factory=dict)

    def on_message(self, ctx: wl.Context, body: Ask | Metric) -> None:
        if isinstance(body, Metric):
            self.metrics += 1
            return
        key = (ctx.sender, body.subject)
        if key not in self.seen or ctx.now - self.seen[key] > self.memory:
            ctx.decide(Effect(body.subject))
        self.seen[key] = ctx.now
        ctx.send(ctx.sender, Answer(body.subject))


@wl.invariant("effect.once")
def once(trace: wl.Trace) -> bool:
    subjects = [effect.subject for effect in trace.decisions(Effect)]
    return len(subjects) == len(set(subjects))


def serve(world: wl.World, executor: object) -> None:
    world.role("executor", executor)
    world.role("reporter", Reporter("executor"))
    world.stop(at=60)


@wl.scenario
def failover(world: wl.World) -> None:
    serve(world, Executor(memory=99))
    world.role("caller", Caller(("edge", "edge", "edge", "backup")))
    world.role("edge", Forwarder("core", "caller"))
    world.role("core", Forwarder("executor", "edge"))
    world.role("backup", Forwarder("executor", "caller"))
    world.observe("caller", Ask("job"), at=1)
    world.allow(wl.Drop(), wl.Delay(up_to=3), budget=3)
    world.check(once)


@wl.scenario
def short_memory(world: wl.World) -> None:
    serve(world, Executor(memory=12))
    world.role("caller", Caller(("executor",)))
    for number in range(3):
        world.observe("caller", Ask(f"job-{number}"), at=2 + 13 * number)
    world.allow(wl.Drop(), wl.Delay(up_to=6), wl.Duplicate(up_to=6), budget=2)
    world.check(once)


@dataclass
class Voter:
    """A promise lapses after six ticks."""

    until: int = 0
    metrics: int = 0

    def on_message(self, ctx: wl.Context, body: Ask | Metric) -> None:
        if isinstance(body, Metric):
            self.metrics += 1
        elif ctx.now >= self.until:
            self.until = ctx.now + 6
            ctx.send(ctx.sender, Answer(body.subject))


@dataclass
class Candidate:
    votes: int = 0

    def on_message(self, ctx: wl.Context, body: Ask | Answer) -> None:
        if isinstance(body, Ask):
            for voter in ("executor", "v2", "v3", "v4", "v5"):
                ctx.send(voter, body)
            return
        self.votes += 1
        if self.votes == 3:
            ctx.decide(Effect(body.subject))


@wl.scenario
def lapsing_quorum(world: wl.World) -> None:
    serve(world, Voter())
    for name in ("v2", "v3", "v4", "v5"):
        world.role(name, Voter())
    for name, tick in (("first", 1), ("second", 3)):
        world.role(name, Candidate())
        world.observe(name, Ask("seat"), at=tick)
    world.allow(wl.Drop(), wl.Delay(up_to=8), budget=3)
    world.check(once)


@dataclass
class Landlord:
    holder: str = ""
    until: int = 0
    metrics: int = 0

    def on_message(self, ctx: wl.Context, body: Ask | Metric) -> None:
        if isinstance(body, Metric):
            self.metrics += 1
        elif self.holder == ctx.sender or ctx.now >= self.until:
            self.holder, self.until = ctx.sender, ctx.now + 12
            ctx.send(ctx.sender, Answer("lease"))


@dataclass
class Tenant:
    """It counts its lease from when the grant arrives."""

    until: int = 0

    def on_start(self, ctx: wl.Context) -> None:
        self.on_timer(ctx, "renew")

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if ctx.now < self.until:
            ctx.decide(Effect(f"slot {ctx.now}"))
        ctx.send("executor", Ask("lease"))
        ctx.set_timer("renew", after=8)

    def on_message(self, ctx: wl.Context, body: Answer) -> None:
        self.until = ctx.now + 11


@wl.scenario
def late_grant(world: wl.World) -> None:
    serve(world, Landlord())
    world.role("first", Tenant())
    world.role("second", Tenant())
    world.allow(wl.Drop(), wl.Delay(up_to=14), budget=3)
    world.check(once)
