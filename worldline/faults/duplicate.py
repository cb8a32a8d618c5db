"""Delivering a message twice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from worldline.faults._messages import TimedMessageFault, message_words
from worldline.model.actions import Action, Deliver, Repeat
from worldline.model.faults import Fault, Impact, ticks
from worldline.model.targets import Site, Target


@dataclass
class Duplicate(TimedMessageFault):
    """The message arrives on time, and again 1 to `up_to` ticks later."""

    up_to: int = 1
    kind = "duplicate"
    impact = Impact.REPEATS

    @classmethod
    def suits(cls, site: Site) -> bool:
        return not site.ordered

    @classmethod
    def apply(cls, site: Site, amount: int, declared: Sequence[Fault]) -> Sequence[Action]:
        return [Repeat(amount), Deliver()]

    @classmethod
    def words(cls, target: Target, amount: int, unit: str) -> str:
        return f"duplicate {message_words(target)}, again after {ticks(amount, unit)}"
