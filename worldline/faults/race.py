"""Handling a tick's inputs in another order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from worldline.faults._points import PointFault
from worldline.model.entries import Entry
from worldline.model.faults import Effect
from worldline.model.targets import RACE, PointTarget, Site


@dataclass
class Race(PointFault):
    """What falls due at one role on one tick may be handled in any order. It costs no budget.

    Its target is the input that would have gone next, and its amount is the one that does.
    """

    kind = RACE
    effect = Effect.INTERLEAVES
    unused = ("on", "links", "at_most")
    is_free = True

    def races(self, role: str, tick: int | None = None) -> bool:
        return self.takes_role(role) and (tick is None or self.in_time(tick))

    def covers(self, site: Site) -> bool:
        """The kernel offers it as the variants of a site."""
        return False

    def matches(self, site: Site, spots: Any) -> bool:
        return super().covers(site)

    @classmethod
    def applies(cls, site: Site, amount: Any) -> bool:
        return amount in site.usual

    @classmethod
    def read_amount(cls, entry: Entry, target: Any) -> Any:
        return entry.text("first")

    @classmethod
    def write_amount(cls, amount: Any) -> dict[str, Any]:
        return {"first": amount}

    @classmethod
    def words(cls, target: PointTarget, amount: str, unit: str) -> str:
        again = f" (their race {target.nth})" * (target.nth > 1)
        return f"let {target.role} handle {amount} before {target.name}{again}"
