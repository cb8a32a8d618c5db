"""A box office promises one seat to two agents, across a restart."""

from dataclasses import dataclass
from typing import Any

import worldline as wl
from experiments.pairs._node import twins
from experiments.pairs._probed import Probed, at_most_once, probed


@dataclass(frozen=True)
class Ask:
    subject: str


@dataclass(frozen=True)
class Held:
    subject: str


@dataclass(frozen=True)
class Sold:
    subject: str


OFFICES = ("north", "centre", "south")


class Office(Probed):
    holder: str | None = None

    def take(self, ctx: wl.Context, body: Any) -> None:
        if self.holder is None:
            self.holder = ctx.sender
            if self.is_immune:
                ctx.disk["holder"] = self.holder
            ctx.send(str(ctx.sender), Held(body.subject))

    def on_restart(self, ctx: wl.Context) -> None:
        self.holder = ctx.disk.get("holder")


class Agent(Probed):
    def __init__(self, offices: tuple[str, ...]) -> None:
        self.offices, self.held = offices, set[str | None]()

    def take(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Ask):
            for office in self.offices:
                ctx.send(office, body)
        else:
            self.held.add(ctx.sender)
            if len(self.held) == 2:
                ctx.decide(Sold(body.subject))


def declare(world: wl.World, is_immune: bool) -> None:
    offices = {name: Office(is_immune) for name in OFFICES}
    probed(world, 60, web=Agent(OFFICES[:2]), phone=Agent(OFFICES[1:]), **offices)
    world.observe("web", Ask("seat-12"), at=13)
    world.observe("phone", Ask("seat-12"), at=32)
    world.allow(wl.Crash(restart_after=3))
    world.check(at_most_once("seats.sold_once", Sold))


broken, immune = twins(declare)
