"""A standby takes over when heartbeats are lost, though the primary is alive and still serves."""

from dataclasses import dataclass

import worldline as wl

BEAT, LEASE, PATIENCE = 4, 9, 11


@dataclass(frozen=True)
class Heartbeat:
    sent: int


@dataclass(frozen=True)
class Heard:
    sent: int


@dataclass(frozen=True)
class Job:
    subject: str


@dataclass
class Primary:
    needs_lease: bool
    lease_ends: int = 0  # It ends before the standby's patience does.

    def on_start(self, ctx: wl.Context) -> None:
        self.on_timer(ctx, "beat")

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send("standby", Heartbeat(ctx.now))
        ctx.set_timer("beat", after=BEAT)

    def on_message(self, ctx: wl.Context, body: Heard | Job) -> None:
        if isinstance(body, Heard):
            self.lease_ends = max(self.lease_ends, body.sent + LEASE)
        elif ctx.now < self.lease_ends or not self.needs_lease:
            ctx.decide(body)


@dataclass
class Standby:
    serves: bool = False

    def on_start(self, ctx: wl.Context) -> None:
        ctx.set_timer("take over", after=PATIENCE)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        self.serves = True

    def on_message(self, ctx: wl.Context, body: Heartbeat | Job) -> None:
        if isinstance(body, Job):
            if self.serves:
                ctx.decide(body)
        elif not self.serves:
            ctx.set_timer("take over", after=PATIENCE)
            ctx.send("primary", Heard(body.sent))


@wl.invariant("job.run_by_one_node")
def run_by_one_node(trace: wl.Trace) -> bool:
    return len(trace.decisions(Job)) <= 1


@wl.sometimes("job.run")
def run(trace: wl.Trace) -> bool:
    return bool(trace.decisions(Job))


@wl.scenario
def false_failover(world: wl.World, needs_lease: bool = False) -> None:
    for name, node in (("primary", Primary(needs_lease)), ("standby", Standby())):
        world.role(name, node)
        world.observe(name, Job("payroll"), at=30)
    world.allow(wl.Drop(), budget=2)
    world.check(run_by_one_node, run)
    world.stop(at=35)


@wl.scenario
def fixed(world: wl.World) -> None:
    false_failover(world, needs_lease=True)
