"""A pager service forgets an alarm in a restart, and the retry wakes the crew again."""

from dataclasses import dataclass
from typing import Any

import worldline as wl
from experiments.pairs._node import twins
from experiments.pairs._probed import Hop, Probed, at_most_once, probed


@dataclass(frozen=True)
class Alarm:
    subject: str


@dataclass(frozen=True)
class Taken:
    subject: str


@dataclass(frozen=True)
class Paged:
    subject: str


class Sensor(Probed):
    def take(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Alarm):
            self.on_timer(ctx, body.subject)
        else:
            ctx.cancel_timer(body.subject)

    def on_timer(self, ctx: wl.Context, name: str) -> None:
        ctx.send("edge", Alarm(name))
        ctx.set_timer(name, after=11)


class Pager(Probed):
    def take(self, ctx: wl.Context, body: Any) -> None:
        if body.subject not in ctx.disk and sum(r.body == body for r in ctx.receipts) == 1:
            if self.is_immune:
                ctx.disk[body.subject] = True
            ctx.decide(Paged(body.subject))
        ctx.send("edge", Taken(body.subject))


def declare(world: wl.World, is_immune: bool) -> None:
    probed(world, 80, sensor=Sensor(), edge=Hop("sensor", "pager"), pager=Pager(is_immune))
    for number in range(2):
        world.observe("sensor", Alarm(f"alarm-{number}"), at=14 + 25 * number)
    world.allow(wl.Drop(), wl.Crash(restart_after=2, mid_handler=False), budget=2)
    world.check(at_most_once("crew.paged_once", Paged))


broken, immune = twins(declare)
