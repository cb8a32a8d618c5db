"""A shop retries a charge, and a lost acknowledgement makes the bank take it twice."""

from dataclasses import dataclass, field

import worldline as wl


@dataclass(frozen=True)
class Charge:
    subject: str


@dataclass(frozen=True)
class Paid:
    subject: str


class Shop:
    def on_start(self, ctx: wl.Context) -> None:
        self.on_timer(ctx, "retry")

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send("bank", Charge("order-1"))
        ctx.set_timer("retry", after=5)

    def on_message(self, ctx: wl.Context, body: Paid) -> None:
        ctx.cancel_timer("retry")


@dataclass
class Bank:
    remembers: bool
    taken: set[str] = field(default_factory=set)

    def on_message(self, ctx: wl.Context, charge: Charge) -> None:
        if charge.subject not in self.taken:
            ctx.decide(charge)
        if self.remembers:
            self.taken.add(charge.subject)
        ctx.send(ctx.sender, Paid(charge.subject))


@wl.invariant("charge.exactly_once")
def exactly_once(trace: wl.Trace) -> bool:
    return len(trace.decisions(Charge)) == 1


@wl.scenario
def checkout(world: wl.World, remembers: bool = False) -> None:
    world.role("shop", Shop())
    world.role("bank", Bank(remembers))
    world.link("shop", "bank", latency=2)
    world.allow(wl.Drop(), budget=2)
    world.check(exactly_once)
    world.stop(at=60)


@wl.scenario
def fixed(world: wl.World) -> None:
    checkout(world, remembers=True)


@wl.scenario
def restarting(world: wl.World) -> None:
    """The fix keeps its memory in memory, so a restart undoes it."""
    checkout(world, remembers=True)
    world.allow(wl.Crash(roles=["bank"], restart_after=2, mid_handler=False, until=30), budget=2)
