"""A stalled holder's stale commit or release lands on the next holder's lock."""

from dataclasses import dataclass

import worldline as wl

from ._leases import Lease, Locks


@dataclass(frozen=True)
class Acquire:
    subject: str


@dataclass(frozen=True)
class Commit:
    subject: str
    lease: Lease


@dataclass(frozen=True)
class Release:
    subject: str
    lease: Lease


class IfLocked(Locks):
    """It sees that the resource is locked, and not that it is another lock."""

    def guard_current(self, lease: Lease) -> bool:
        return lease.resource in self.held


@dataclass
class Service:
    locks: Locks

    def on_message(self, ctx: wl.Context, body: Acquire | Commit | Release) -> None:
        if isinstance(body, Acquire):
            if lease := self.locks.acquire(body.subject, ctx.sender, ctx.now):
                ctx.decide(lease)
                ctx.send(ctx.sender, lease)
        elif isinstance(body, Commit):
            if self.locks.commit(body.lease, ctx.now):
                ctx.decide(body)
        elif self.locks.release(body.lease, ctx.now):
            ctx.decide(body)


@dataclass
class Worker:
    begins: int
    lease: Lease | None = None

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("acquire", after=self.begins)

    def on_message(self, ctx: wl.Context, lease: Lease) -> None:
        self.lease = lease
        ctx.cancel_timer("acquire")
        ctx.set_timer("work", after=4)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if self.lease is None:
            ctx.send("locks", Acquire("report"))
            ctx.set_timer("acquire", after=3)
        else:
            ctx.send("locks", Commit("report", self.lease))
            ctx.send("locks", Release("report", self.lease))


@wl.invariant("lock.only_the_holder_acts")
def only_the_holder_acts(trace: wl.Trace) -> wl.Pass | wl.Fail:
    holder = None
    for event in trace.decisions():
        if isinstance(event.body, Lease):
            if holder is not None and event.time < holder.body.expires:
                return wl.Fail("two leases overlap", [holder, event])
            holder = event
        elif holder is None or event.body.lease != holder.body or event.time >= holder.body.expires:
            reason = f"token {event.body.lease.token} was no longer valid"
            return wl.Fail(reason, [holder, event] if holder else [event])
        elif isinstance(event.body, Release):
            holder = None
    return wl.Pass()


@wl.sometimes("lock.both_commit")
def both_commit(trace: wl.Trace) -> bool:
    return len(trace.decisions(Commit)) == 2


def declare(world: wl.World, locks: Locks) -> None:
    world.role("locks", Service(locks))
    world.role("A", Worker(begins=1))
    world.role("B", Worker(begins=4))
    world.allow(wl.Pause(up_to=16, roles=["A"], until=10), wl.Delay(up_to=16), budget=1)
    world.check(only_the_holder_acts, both_commit)
    world.stop(at=60)


@wl.scenario
def lock_aba(world: wl.World) -> None:
    declare(world, IfLocked())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Locks())
