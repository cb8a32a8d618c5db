"""Setting one role's clock wrong."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from worldline.kernel.kernel import Kernel
from worldline.model.entries import MAX_TICKS, Entry
from worldline.model.faults import Effect, Fault, ticks
from worldline.model.targets import ClockTarget, Site, Target


@dataclass
class Skew(Fault):
    """One role's `ctx.now` is off by up to `up_to` either way, for the whole run."""

    up_to: int
    kind = "skew"
    effect = Effect.SHIFTS_CLOCK
    unused = ("on", "links", "until", "between")

    def covers(self, site: Site) -> bool:
        target: Any = site.target
        return target.form == "clock" and self.takes_role(target.role)

    def amounts(self, body: Any = None) -> Sequence[Any]:
        return tuple(sign * size for size in range(1, self.up_to + 1) for sign in (1, -1))

    @classmethod
    def apply(cls, kernel: Kernel, target: ClockTarget, amount: int, message: None) -> None:
        kernel.skew(target.role, amount)

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        return ClockTarget(entry.text("role"))

    @classmethod
    def write_target(cls, target: ClockTarget) -> dict[str, Any]:
        return {"role": target.role}

    @classmethod
    def read_amount(cls, entry: Entry, target: Any) -> Any:
        return entry.number("by", -MAX_TICKS)

    @classmethod
    def write_amount(cls, amount: Any) -> dict[str, Any]:
        return {"by": amount}

    @classmethod
    def words(cls, target: ClockTarget, amount: int, unit: str) -> str:
        return f"skew {target.role}'s clock by {ticks(amount, unit)}"
