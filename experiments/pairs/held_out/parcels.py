"""A depot records a parcel, and crashes before it tells the van."""

from dataclasses import dataclass
from typing import Any

import worldline as wl
from experiments.pairs._node import twins
from experiments.pairs._probed import Hop, Probed, probed


@dataclass(frozen=True)
class Scanned:
    subject: str


@dataclass(frozen=True)
class Collect:
    subject: str


@dataclass(frozen=True)
class Collected:
    subject: str


class Depot(Probed):
    def take(self, ctx: wl.Context, body: Any) -> None:
        ctx.disk[body.subject] = "shelved"
        ctx.send("radio", Collect(body.subject))

    def on_restart(self, ctx: wl.Context) -> None:
        for parcel in ctx.disk if self.is_immune else ():
            ctx.send("radio", Collect(parcel))


class Van(Probed):
    def take(self, ctx: wl.Context, body: Any) -> None:
        if sum(receipt.body == body for receipt in ctx.receipts) == 1:
            ctx.decide(Collected(body.subject))


@wl.eventually("parcels.are_collected")
def collected(trace: wl.Trace) -> bool:
    return set(trace.disk("depot")) <= {each.subject for each in trace.decisions(Collected)}


def declare(world: wl.World, is_immune: bool) -> None:
    probed(world, 80, depot=Depot(is_immune), radio=Hop("depot", "van"), van=Van())
    for number in range(3):
        world.observe("depot", Scanned(f"parcel-{number}"), at=9 + 13 * number)
    world.allow(wl.Crash(restart_after=5, roles=["depot"], until=50))
    world.check(collected)


broken, immune = twins(declare)
