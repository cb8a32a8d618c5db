"""A worker crashes between an effect and its record, and repeats the effect."""

from dataclasses import dataclass

import worldline as wl


@dataclass(frozen=True)
class Job:
    subject: str


@dataclass(frozen=True)
class Answer:
    subject: str
    status: str


@dataclass(frozen=True)
class Effect:
    subject: str


class Queue:
    """Delivers at least once."""

    def on_message(self, ctx: wl.Context, body: Job | Answer) -> None:
        if isinstance(body, Job):
            self.on_timer(ctx, body.subject)
        else:
            ctx.cancel_timer(body.subject)
            ctx.decide(body)

    def on_timer(self, ctx: wl.Context, job: str) -> None:
        ctx.send("worker", Job(job))
        ctx.set_timer(job, after=8)


class Worker:
    def guard_not_done(self, status: str | None) -> bool:
        return status != "DONE"

    def guard_not_pending(self, status: str | None) -> bool:
        """PENDING on disk means a crash in mid-job. Whether the effect happened is unknown."""
        return status != "PENDING"

    def on_message(self, ctx: wl.Context, job: Job) -> None:
        status = ctx.disk.get(job.subject)
        if not self.guard_not_pending(status):
            ctx.send("queue", Answer(job.subject, "NEEDS_RECONCILIATION"))
            return
        if self.guard_not_done(status):
            ctx.disk[job.subject] = "PENDING"
            ctx.decide(Effect(job.subject))
            ctx.disk[job.subject] = "DONE"
        ctx.send("queue", Answer(job.subject, "DONE"))


class RetriesPending(Worker):
    """Nothing can be running just after a restart, so it clears the marks that a crash left."""

    def on_restart(self, ctx: wl.Context) -> None:
        for job in [job for job, status in ctx.disk.items() if status == "PENDING"]:
            del ctx.disk[job]


@wl.invariant("effect.at_most_once")
def at_most_once(trace: wl.Trace) -> bool:
    return len(trace.decisions(Effect)) <= 1


@wl.invariant("job.truthfully_answered")
def truthfully_answered(trace: wl.Trace) -> bool:
    answer = trace.decisions(Answer).latest()
    return answer is not None and (answer.status != "DONE" or bool(trace.decisions(Effect)))


def declare(world: wl.World, worker: Worker) -> None:
    world.role("queue", Queue())
    world.role("worker", worker)
    world.observe("queue", Job("payout-1"), at=1)
    world.allow(wl.Crash(roles=["worker"], restart_after=(1, 3), until=20), wl.Drop(), budget=2)
    world.check(at_most_once, truthfully_answered)
    world.stop(at=60)


@wl.scenario
def idempotency_crash(world: wl.World) -> None:
    declare(world, RetriesPending())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Worker())
