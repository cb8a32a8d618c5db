"""One engineer's consent arrives twice, and opens a gate that needs two."""

from dataclasses import dataclass
from typing import Any

import worldline as wl
from experiments.pairs._node import twins
from experiments.pairs._probed import Probed, probed


@dataclass(frozen=True)
class Request:
    subject: str


@dataclass(frozen=True)
class Consent:
    subject: str


@dataclass(frozen=True)
class Opened:
    subject: str


class Desk(Probed):
    def take(self, ctx: wl.Context, body: Any) -> None:
        if isinstance(body, Request):
            for engineer in ("willing", "wary", "away"):
                ctx.send(engineer, body)
            return
        given = [receipt.source for receipt in ctx.receipts if receipt.body == body]
        if len(set(given) if self.is_immune else given) == 2:
            ctx.decide(Opened(body.subject))


class Engineer(Probed):
    def __init__(self, *gates: str) -> None:
        self.gates = gates

    def take(self, ctx: wl.Context, body: Any) -> None:
        if body.subject in self.gates and sum(r.body == body for r in ctx.receipts) == 1:
            ctx.send("desk", Consent(body.subject))


@wl.invariant("gates.need_two")
def need_two(trace: wl.Trace) -> bool:
    return all(opened.subject != "gate-2" for opened in trace.decisions(Opened))


def declare(world: wl.World, is_immune: bool) -> None:
    probed(
        world,
        70,
        desk=Desk(is_immune),
        willing=Engineer("gate-0", "gate-1", "gate-2"),
        wary=Engineer("gate-0", "gate-1"),
        away=Engineer(),
    )
    for number in range(3):
        world.observe("desk", Request(f"gate-{number}"), at=8 + 15 * number)
    world.allow(wl.Duplicate(up_to=3))
    world.check(need_two)


broken, immune = twins(declare)
