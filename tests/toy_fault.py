"""A kind of fault that Worldline does not have, in one file. Nothing else knows of it."""

from dataclasses import dataclass

from worldline.faults._messages import SizedMessageFault, message_words
from worldline.model.actions import Deliver, Repeat


@dataclass
class Stutter(SizedMessageFault):
    """The message arrives, and then again on each of the next 1 to `up_to` ticks."""

    up_to: int
    kind = "stutter"

    def amounts(self, body=None):
        return range(1, self.up_to + 1)

    @classmethod
    def apply(cls, site, amount, declared):
        return [*map(Repeat, range(1, amount + 1)), Deliver()]

    @classmethod
    def words(cls, target, amount, unit):
        return f"stutter {message_words(target)}, {amount} more times"
