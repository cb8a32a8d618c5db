"""A top-up is delivered twice on its way to the ledger."""

from dataclasses import dataclass
from typing import Any

import worldline as wl
from experiments.pairs._node import twins
from experiments.pairs._probed import Hop, Probed, probed


@dataclass(frozen=True)
class TopUp:
    subject: str
    cents: int


class Kiosk(Probed):
    def take(self, ctx: wl.Context, body: Any) -> None:
        ctx.send("depot", body)


class Ledger(Probed):
    total = 0

    def take(self, ctx: wl.Context, body: Any) -> None:
        if not self.is_immune or sum(receipt.body == body for receipt in ctx.receipts) == 1:
            self.total += body.cents


@wl.invariant("ledger.no_free_money")
def no_free_money(trace: wl.Trace) -> bool:
    return bool(trace.state("ledger").total <= sum(f.body.cents for f in trace.truth(TopUp)))


def declare(world: wl.World, is_immune: bool) -> None:
    probed(world, 60, kiosk=Kiosk(), depot=Hop("kiosk", "ledger"), ledger=Ledger(is_immune))
    for number in range(3):
        world.observe("kiosk", TopUp(f"sale-{number}", 500), at=17 + 9 * number)
    world.allow(wl.Duplicate(up_to=4))
    world.check(no_free_money)


broken, immune = twins(declare)
