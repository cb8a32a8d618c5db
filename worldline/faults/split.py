"""Reading one write to a stream in two parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from worldline.faults._messages import SizedMessageFault, message_words
from worldline.kernel.agenda import JOINED, Message
from worldline.kernel.kernel import Kernel
from worldline.model.entries import Entry
from worldline.model.faults import Effect
from worldline.model.segments import Data, Written
from worldline.model.targets import MessageTarget, Site


@dataclass
class Split(SizedMessageFault):
    """A write to a stream is read in two parts. An amount of 0 reads it with the next instead."""

    kind = "split"
    effect = Effect.INTERLEAVES

    def amounts(self, body: Any = None) -> Sequence[Any]:
        # The length of ciphertext varies between runs; its five-byte record header does not.
        return range(len(body.payload) if isinstance(body, Data) else 6)

    @classmethod
    def suits(cls, site: Site) -> bool:
        return isinstance(site.body, Written)

    @classmethod
    def apply(cls, kernel: Kernel, target: MessageTarget, amount: int, message: Message) -> None:
        if amount:
            kernel.mark(message, cls.kind, amount)
        elif kernel.is_followed(message):
            kernel.mark(message, *JOINED)
        else:
            kernel.travel(message)

    @classmethod
    def read_amount(cls, entry: Entry, target: Any) -> Any:
        return entry.number("by", 0)

    @classmethod
    def words(cls, target: MessageTarget, amount: int, unit: str) -> str:
        if not amount:
            return f"read {message_words(target)}, together with the next write"
        return f"split {message_words(target)}, after byte {amount}"
