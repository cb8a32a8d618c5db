"""A job runs for as long as it asked, though its grant expires first."""

from dataclasses import dataclass

import worldline as wl

from ._gateway import Agent

EXPIRES = 130


@dataclass(frozen=True)
class Start:
    grant_expires: int
    wanted_until: int


@dataclass(frozen=True)
class Poll:
    pass


@dataclass(frozen=True)
class Status:
    running: bool


@dataclass
class Supervisor:
    job: Start | None = None

    def guard_grant(self, job: Start, now: int) -> bool:
        return now < job.grant_expires

    def on_message(self, ctx: wl.Context, body: Start | Poll) -> None:
        if isinstance(body, Start):
            self.job = body if ctx.now < body.grant_expires else None
        elif job := self.job:
            ctx.decide(Status(ctx.now < job.wanted_until and self.guard_grant(job, ctx.now)))


class ChecksOnlyAtStart(Supervisor):
    def guard_grant(self, job: Start, now: int) -> bool:
        return True


@wl.invariant("job.ends_with_its_grant")
def ends_with_its_grant(trace: wl.Trace) -> wl.Pass | wl.Fail:
    [status] = trace.decisions(Status)
    if status.body.running != (status.time < EXPIRES):
        return wl.Fail(f"it must run until its grant expires at {EXPIRES}, and no longer", [status])
    return wl.Pass()


def declare(world: wl.World, supervisor: Supervisor) -> None:
    world.role("supervisor", supervisor)
    world.role("agent", Agent("supervisor"))
    world.observe("agent", Start(EXPIRES, wanted_until=999), at=99)
    world.observe("supervisor", Poll(), at=world.choose("polled_at", [101, 129, 130, 131]))
    world.check(ends_with_its_grant)


@wl.scenario
def job_outlives_grant(world: wl.World) -> None:
    declare(world, ChecksOnlyAtStart())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Supervisor())
