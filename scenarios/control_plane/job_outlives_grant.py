"""A job runs for as long as it asked, though its grant expires first."""

from dataclasses import dataclass, field

import worldline as wl

from ._gateway import Agent

EXPIRES = 130


@dataclass(frozen=True)
class Start:
    grant_expires: int
    wanted_until: int


@dataclass(frozen=True)
class Terminate:
    pass


@dataclass(frozen=True)
class Write:
    pass


@dataclass(frozen=True)
class Poll:
    pass


@dataclass(frozen=True)
class Status:
    running: bool


@dataclass
class Job:
    """It knows nothing of grants, and writes every few ticks until it is terminated."""

    running: bool = False

    def on_message(self, ctx: wl.Context, body: Start | Terminate | Poll) -> None:
        if isinstance(body, Poll):
            ctx.decide(Status(self.running))
        elif isinstance(body, Start):
            self.running = True
            self.on_timer(ctx, "write")
        else:
            self.running = False
            ctx.cancel_timer("write")

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.decide(Write())
        ctx.set_timer("write", after=5)


@dataclass
class Supervisor:
    job: Start | None = None

    def guard_grant(self, job: Start, at: int) -> bool:
        return at < job.grant_expires

    def on_message(self, ctx: wl.Context, job: Start) -> None:
        if self.guard_grant(job, ctx.now):
            self.job = job
            ctx.send("job", job)
            self.on_timer(ctx, "watch")

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        """The job is ended now if it may not run in the next tick."""
        job, soon = self.job, ctx.now + 1
        if job and soon < job.wanted_until and self.guard_grant(job, soon):
            ctx.set_timer("watch", after=1)
        else:
            ctx.send("job", Terminate())


@dataclass
class ChecksOnlyAtStart(Supervisor):
    """To ask about the grant on every tick is slow, so it keeps the answer for each job."""

    answers: dict[Start, bool] = field(default_factory=dict)

    def guard_grant(self, job: Start, at: int) -> bool:
        if job not in self.answers:
            self.answers[job] = super().guard_grant(job, at)
        return self.answers[job]


@wl.invariant("job.ends_with_its_grant")
def ends_with_its_grant(trace: wl.Trace) -> wl.Pass | wl.Fail:
    [status] = trace.decisions(Status)
    late = [write for write in trace.decisions(Write) if EXPIRES <= write.time <= status.time]
    if late or status.body.running != (status.time < EXPIRES):
        reason = f"it must run until its grant expires at {EXPIRES}, and no longer"
        return wl.Fail(reason, [*late, status])
    return wl.Pass()


def declare(world: wl.World, supervisor: Supervisor) -> None:
    world.role("supervisor", supervisor)
    world.role("agent", Agent("supervisor"))
    world.role("job", Job())
    world.link("supervisor", "job", latency=0)  # A signal to its own child.
    world.observe("agent", Start(EXPIRES, wanted_until=999), at=99)
    world.observe("job", Poll(), at=world.choose("polled_at", [101, 129, 130, 131]))
    world.check(ends_with_its_grant)
    world.stop(at=150)


@wl.scenario
def job_outlives_grant(world: wl.World) -> None:
    declare(world, ChecksOnlyAtStart())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Supervisor())
