"""An old set point overtakes the new one on its way to a boiler."""

from dataclasses import dataclass
from typing import Any

import worldline as wl
from experiments.pairs._node import twins
from experiments.pairs._probed import Hop, Probed, probed


@dataclass(frozen=True)
class SetPoint:
    subject: str
    degrees: int
    serial: int


class Panel(Probed):
    def take(self, ctx: wl.Context, body: Any) -> None:
        ctx.send("cloud", body)


class Boiler(Probed):
    def __init__(self, is_immune: bool) -> None:
        self.is_immune, self.rooms = is_immune, dict[str, SetPoint]()

    def take(self, ctx: wl.Context, body: Any) -> None:
        if not self.is_immune or body.serial >= self.rooms.get(body.subject, body).serial:
            self.rooms[body.subject] = body


@wl.invariant("rooms.end_as_set")
def as_set(trace: wl.Trace) -> bool:
    return bool(trace.state("boiler").rooms == {f.subject: f.body for f in trace.truth(SetPoint)})


def declare(world: wl.World, is_immune: bool) -> None:
    probed(world, 100, panel=Panel(), cloud=Hop("panel", "boiler"), boiler=Boiler(is_immune))
    plan = [("hall", 3), ("loft", 9), ("hall", 30), ("study", 33), ("loft", 50), ("study", 38)]
    for room, at in plan:
        world.observe("panel", SetPoint(room, 15 + at % 7, at), at=at)
    world.allow(wl.Delay(up_to=8))
    world.check(as_set)


broken, immune = twins(declare)
