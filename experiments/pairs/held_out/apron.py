"""A bus is sent to the stand that a flight no longer has."""

from dataclasses import dataclass
from typing import Any

import worldline as wl
from experiments.pairs._node import twins
from experiments.pairs._probed import Hop, Probed, probed


@dataclass(frozen=True)
class Stand:
    subject: str
    number: int
    is_final: bool


@dataclass(frozen=True)
class BusSent:
    subject: str
    number: int


class Tower(Probed):
    def take(self, ctx: wl.Context, body: Any) -> None:
        ctx.send("hub", body)


class Dispatcher(Probed):
    def take(self, ctx: wl.Context, body: Any) -> None:
        if self.is_immune:
            if body.is_final:
                ctx.decide(BusSent(body.subject, body.number))
        elif sum(receipt.body.subject == body.subject for receipt in ctx.receipts) == 1:
            ctx.set_timer(body.subject, after=12)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.decide(BusSent(name, ctx.latest(Stand, name).number))


@wl.invariant("bus.meets_its_flight")
def meets(trace: wl.Trace) -> bool:
    final = {fact.subject: fact.body.number for fact in trace.truth(Stand)}
    return all(final[bus.subject] == bus.body.number for bus in trace.decisions(BusSent))


def declare(world: wl.World, is_immune: bool) -> None:
    probed(
        world,
        90,
        tower=Tower(),
        hub=Hop("tower", "ramp"),
        ramp=Hop("hub", "buses"),
        buses=Dispatcher(is_immune),
    )
    for number in range(7):
        world.observe("tower", Stand(f"flight-{number}", number, number != 4), at=2 + 8 * number)
    world.observe("tower", Stand("flight-4", 19, True), at=41)
    world.allow(wl.Hold(up_to=10))
    world.check(meets)


broken, immune = twins(declare)
