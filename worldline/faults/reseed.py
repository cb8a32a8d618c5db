"""Giving one role other random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from worldline.model.actions import Action, SetSeed
from worldline.model.entries import Entry, JsonEntry
from worldline.model.faults import Fault
from worldline.model.targets import SEED_FORM, Amount, ClockTarget, Site, Target, Who, struck_role
from worldline.model.values import Body


@dataclass
class Reseed(Fault):
    """One role's `ctx.random`, or a process's `random`, takes one of `up_to` other seeds."""

    up_to: int
    kind = "reseed"
    unused = ("on", "links", "until", "between")
    spares_servers = True

    def covers(self, site: Site) -> bool:
        target = site.target
        return (
            type(target) is ClockTarget
            and target.form == SEED_FORM
            and self.takes_role(target.role)
        )

    def matches(self, site: Site, spots: Sequence[Who]) -> bool:
        """The site of a seed is `crowded` once its role has drawn from it."""
        return site.crowded and self.covers(site)

    def amounts(self, body: Body = None) -> Sequence[Amount]:
        return range(1, self.up_to + 1)

    @classmethod
    def apply(cls, site: Site, amount: int, declared: Sequence[Fault]) -> Sequence[Action]:
        return [SetSeed(struck_role(site.target), amount)]

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        return ClockTarget(entry.text("role"), SEED_FORM)

    @classmethod
    def write_target(cls, target: Target) -> JsonEntry:
        return {"role": struck_role(target)}

    @classmethod
    def read_amount(cls, entry: Entry, target: Target) -> Amount:
        return entry.number("seed", 1)

    @classmethod
    def write_amount(cls, amount: Amount) -> JsonEntry:
        return {"seed": amount}

    @classmethod
    def words(cls, target: Target, amount: int, unit: str) -> str:
        return f"give {struck_role(target)} random seed {amount}"
