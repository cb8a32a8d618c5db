"""A feeder opens its hatch, crashes before it notes that, and feeds the pen again."""

from dataclasses import dataclass
from typing import Any

import worldline as wl
from experiments.pairs._node import twins
from experiments.pairs._probed import Hop, Probed, at_most_once, probed


@dataclass(frozen=True)
class Ration:
    subject: str


@dataclass(frozen=True)
class Open:
    subject: str


@dataclass(frozen=True)
class Fed:
    subject: str


class Feeder(Probed):
    def take(self, ctx: wl.Context, body: Any) -> None:
        ctx.disk[body.subject] = "due"
        ctx.set_timer(body.subject, after=3)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        if self.is_immune:
            ctx.disk[name] = "done"
        ctx.send("bus", Open(name))
        ctx.disk[name] = "done"

    def on_restart(self, ctx: wl.Context) -> None:
        for pen in [pen for pen in ctx.disk if ctx.disk[pen] == "due"]:
            ctx.set_timer(pen, after=1)


class Hatch(Probed):
    def take(self, ctx: wl.Context, body: Any) -> None:
        ctx.decide(Fed(body.subject))


def declare(world: wl.World, is_immune: bool) -> None:
    probed(world, 70, feeder=Feeder(is_immune), bus=Hop("feeder", "hatch"), hatch=Hatch())
    for number in range(3):
        world.observe("feeder", Ration(f"pen-{number}"), at=12 + 14 * number)
    world.allow(wl.Crash(restart_after=4))
    world.check(at_most_once("pens.fed_once", Fed))


broken, immune = twins(declare)
