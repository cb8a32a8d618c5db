"""The order to close a port overtakes the order to open it, by another route."""

from dataclasses import dataclass
from typing import Any

import worldline as wl
from experiments.pairs._node import twins
from experiments.pairs._probed import Hop, Probed, probed


@dataclass(frozen=True)
class Allow:
    subject: str


@dataclass(frozen=True)
class Deny:
    subject: str


class Console(Probed):
    def take(self, ctx: wl.Context, body: Any) -> None:
        ctx.send("review" if isinstance(body, Allow) else "wall", body)


class Wall(Probed):
    def __init__(self, is_immune: bool) -> None:
        self.is_immune, self.open, self.denied = is_immune, set[str](), set[str]()

    def take(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Deny):
            self.open.discard(body.subject)
            self.denied.add(body.subject)
        elif not (self.is_immune and body.subject in self.denied):
            self.open.add(body.subject)


@wl.invariant("ports.closed_when_denied")
def closed(trace: wl.Trace) -> bool:
    return not trace.state("wall").open & {fact.subject for fact in trace.truth(Deny)}


def declare(world: wl.World, is_immune: bool) -> None:
    probed(world, 80, console=Console(), review=Hop("console", "wall"), wall=Wall(is_immune))
    for number in range(5):
        world.observe("console", Allow(f"port-{number}"), at=4 + 9 * number)
    world.observe("console", Deny("port-3"), at=38)
    world.allow(wl.Delay(up_to=9))
    world.check(closed)


broken, immune = twins(declare)
