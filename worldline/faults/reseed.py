"""Giving one role other random numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from worldline.kernel.kernel import Kernel
from worldline.model.entries import Entry
from worldline.model.faults import Fault
from worldline.model.targets import SEED_FORM, ClockTarget, Site, Target


@dataclass
class Reseed(Fault):
    """One role's `ctx.random`, or a process's `random`, takes one of `up_to` other seeds."""

    up_to: int
    kind = "reseed"
    unused = ("on", "links", "until", "between")
    spares_servers = True

    def covers(self, site: Site) -> bool:
        target: Any = site.target
        return target.form == SEED_FORM and self.takes_role(target.role)

    def matches(self, site: Site, spots: Sequence[Any]) -> bool:
        """The site of a seed is `crowded` once its role has drawn from it."""
        return site.crowded and self.covers(site)

    def amounts(self, body: Any = None) -> Sequence[Any]:
        return range(1, self.up_to + 1)

    @classmethod
    def apply(cls, kernel: Kernel, target: ClockTarget, amount: int, message: None) -> None:
        kernel.reseed(target.role, amount)

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        return ClockTarget(entry.text("role"), SEED_FORM)

    @classmethod
    def write_target(cls, target: ClockTarget) -> dict[str, Any]:
        return {"role": target.role}

    @classmethod
    def read_amount(cls, entry: Entry, target: Any) -> Any:
        return entry.number("seed", 1)

    @classmethod
    def write_amount(cls, amount: Any) -> dict[str, Any]:
        return {"seed": amount}

    @classmethod
    def words(cls, target: ClockTarget, amount: int, unit: str) -> str:
        return f"give {target.role} random seed {amount}"
