"""An input that the scenario leaves to the search, or a choice that a role does."""

from __future__ import annotations

from worldline.faults._points import as_point, read_point, write_point
from worldline.model.entries import Entry, JsonEntry
from worldline.model.faults import Fault
from worldline.model.interventions import CHOOSE
from worldline.model.targets import Amount, ChoiceTarget, Site, Target


class Choose(Fault):
    """It is never allowed by name: `world.choose` or `ctx.choose` declares it."""

    kind = CHOOSE
    is_free = True

    @classmethod
    def applies(cls, site: Site, amount: Amount) -> bool:
        return type(site.target) is ChoiceTarget or cls.is_offered(site, amount)

    @classmethod
    def is_offered(cls, site: Site, amount: Amount) -> bool:
        """`repr` tells 1 from True."""
        return repr(amount) in map(repr, (site.usual, *site.variants))

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        return read_point(entry, CHOOSE) if "role" in entry else ChoiceTarget(entry.text("name"))

    @classmethod
    def write_target(cls, target: Target) -> JsonEntry:
        return {"name": target.name} if type(target) is ChoiceTarget else write_point(target)

    @classmethod
    def read_amount(cls, entry: Entry, target: Target) -> Amount:
        return entry.value("value")

    @classmethod
    def write_amount(cls, amount: Amount) -> JsonEntry:
        return {"value": amount}

    @classmethod
    def words(cls, target: Target, amount: Amount, unit: str) -> str:
        if type(target) is ChoiceTarget:
            return f"choose {target.name} = {amount!r}"
        target = as_point(target)
        again = f" (time {target.nth})" if target.nth > 1 else ""
        return f"let {target.role} choose {target.name} = {amount!r}{again}"
