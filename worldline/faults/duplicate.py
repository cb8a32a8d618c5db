"""Delivering a message twice."""

from __future__ import annotations

from dataclasses import dataclass

from worldline.faults._messages import TimedMessageFault, message_words
from worldline.kernel.agenda import Message
from worldline.kernel.kernel import Kernel
from worldline.model.faults import Effect, ticks
from worldline.model.targets import MessageTarget, Site


@dataclass
class Duplicate(TimedMessageFault):
    """The message arrives on time, and again 1 to `up_to` ticks later."""

    up_to: int = 1
    kind = "duplicate"
    effect = Effect.REPEATS

    @classmethod
    def suits(cls, site: Site) -> bool:
        return not site.ordered

    @classmethod
    def apply(cls, kernel: Kernel, target: MessageTarget, amount: int, message: Message) -> None:
        kernel.repeat(message, kernel.now + amount)
        kernel.travel(message)

    @classmethod
    def words(cls, target: MessageTarget, amount: int, unit: str) -> str:
        return f"duplicate {message_words(target)}, again after {ticks(amount, unit)}"
