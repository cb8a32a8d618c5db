"""Making a message late."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from worldline.faults._messages import TimedMessageFault, message_words
from worldline.model.actions import Action, Postpone
from worldline.model.faults import Fault, Impact, ticks
from worldline.model.targets import Site, Target


@dataclass
class Delay(TimedMessageFault):
    """The message arrives 1 to `up_to` ticks late."""

    kind = "delay"
    impact = Impact.DELAYS

    @classmethod
    def suits(cls, site: Site) -> bool:
        return True

    @classmethod
    def apply(cls, site: Site, amount: int, declared: Sequence[Fault]) -> Sequence[Action]:
        return [Postpone(amount)]

    @classmethod
    def words(cls, target: Target, amount: int, unit: str) -> str:
        return f"delay {message_words(target)}, by {ticks(amount, unit)}"
