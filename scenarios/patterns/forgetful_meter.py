"""A meter spots repeated top-ups, until a restart falls between one and its retry."""

from dataclasses import dataclass, field

import worldline as wl


@dataclass(frozen=True)
class TopUp:
    subject: str


@dataclass(frozen=True)
class Credited:
    subject: str


class Kiosk:
    def on_message(self, ctx: wl.Context, body: TopUp | Credited) -> None:
        if isinstance(body, TopUp):
            self.on_timer(ctx, body.subject)
        else:
            ctx.cancel_timer(body.subject)

    def on_timer(self, ctx: wl.Context, voucher: str) -> None:
        ctx.send("meter", TopUp(voucher))
        ctx.set_timer(voucher, after=9)


@dataclass
class Meter:
    durable: bool
    spent: list[str] = field(default_factory=list)

    def on_start(self, ctx: wl.Context) -> None:
        self.spent = ctx.disk.get("spent", [])

    def on_message(self, ctx: wl.Context, body: TopUp) -> None:
        if body.subject not in self.spent:
            self.spent.append(body.subject)
            ctx.decide(Credited(body.subject))
            if self.durable:
                ctx.disk["spent"] = self.spent
        ctx.send(ctx.sender, Credited(body.subject))


@wl.invariant("voucher.credited_once")
def credited_once(trace: wl.Trace) -> bool:
    return sorted(d.subject for d in trace.decisions(Credited)) == ["v1", "v2", "v3"]


@wl.scenario
def forgetful_meter(world: wl.World, durable: bool = False) -> None:
    world.role("kiosk", Kiosk())
    world.role("meter", Meter(durable))
    for number in (1, 2, 3):
        world.observe("kiosk", TopUp(f"v{number}"), at=20 * number)
    # The meter's watchdog restarts it only between jobs.
    restart = wl.Crash(roles=["meter"], restart_after=2, mid_handler=False, until=80, at_most=1)
    world.allow(wl.Drop(), restart, budget=2)
    world.check(credited_once)
    world.stop(at=110)


@wl.scenario
def fixed(world: wl.World) -> None:
    forgetful_meter(world, durable=True)
