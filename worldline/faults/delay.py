"""Making a message late."""

from __future__ import annotations

from dataclasses import dataclass

from worldline.faults._messages import TimedMessageFault, message_words
from worldline.kernel.agenda import Message
from worldline.kernel.kernel import Kernel
from worldline.model.faults import Effect, ticks
from worldline.model.targets import MessageTarget, Site


@dataclass
class Delay(TimedMessageFault):
    """The message arrives 1 to `up_to` ticks late."""

    kind = "delay"
    effect = Effect.DELAYS

    @classmethod
    def suits(cls, site: Site) -> bool:
        return True

    @classmethod
    def apply(cls, kernel: Kernel, target: MessageTarget, amount: int, message: Message) -> None:
        kernel.postpone(message, kernel.now + amount)

    @classmethod
    def words(cls, target: MessageTarget, amount: int, unit: str) -> str:
        return f"delay {message_words(target)}, by {ticks(amount, unit)}"
