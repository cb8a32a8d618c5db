"""A kind of fault that Worldline does not have, in one file. Nothing else knows of it."""

from dataclasses import dataclass

from worldline.faults._messages import SizedMessageFault, message_words


@dataclass
class Stutter(SizedMessageFault):
    """The message arrives, and then again on each of the next 1 to `up_to` ticks."""

    up_to: int
    kind = "stutter"

    def amounts(self, body=None):
        return range(1, self.up_to + 1)

    @classmethod
    def apply(cls, kernel, target, amount, message):
        for later in range(1, amount + 1):
            kernel.repeat(message, kernel.now + later)
        kernel.travel(message)

    @classmethod
    def words(cls, target, amount, unit):
        return f"stutter {message_words(target)}, {amount} more times"
