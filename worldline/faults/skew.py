"""Setting one role's clock wrong."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from worldline.model.actions import Action, SkewClock
from worldline.model.entries import MAX_TICKS, Entry, JsonEntry
from worldline.model.faults import Fault, Impact, ticks
from worldline.model.targets import Amount, ClockTarget, Site, Target, struck_role
from worldline.model.values import Body


@dataclass
class Skew(Fault):
    """One role's `ctx.now` is off by up to `up_to` either way, for the whole run."""

    up_to: int
    kind = "skew"
    impact = Impact.SHIFTS_CLOCK
    unused = ("on", "links", "until", "between")

    def covers(self, site: Site) -> bool:
        target = site.target
        return (
            type(target) is ClockTarget and target.form == "clock" and self.takes_role(target.role)
        )

    def amounts(self, body: Body = None) -> Sequence[Amount]:
        return tuple(sign * size for size in range(1, self.up_to + 1) for sign in (1, -1))

    @classmethod
    def apply(cls, site: Site, amount: int, declared: Sequence[Fault]) -> Sequence[Action]:
        return [SkewClock(struck_role(site.target), amount)]

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        return ClockTarget(entry.text("role"))

    @classmethod
    def write_target(cls, target: Target) -> JsonEntry:
        return {"role": struck_role(target)}

    @classmethod
    def read_amount(cls, entry: Entry, target: Target) -> Amount:
        return entry.number("by", -MAX_TICKS)

    @classmethod
    def write_amount(cls, amount: Amount) -> JsonEntry:
        return {"by": amount}

    @classmethod
    def words(cls, target: Target, amount: int, unit: str) -> str:
        return f"skew {struck_role(target)}'s clock by {ticks(amount, unit)}"
