"""Reading one write to a stream in two parts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from worldline.faults._messages import SizedMessageFault, message_words
from worldline.kernel.agenda import Message
from worldline.kernel.kernel import Kernel
from worldline.model.faults import Effect
from worldline.model.segments import Data, Encrypted
from worldline.model.targets import MessageTarget, Site


@dataclass
class Split(SizedMessageFault):
    """A write to a stream is read in two parts."""

    kind = "split"
    effect = Effect.INTERLEAVES

    def covers(self, site: Site) -> bool:
        return super().covers(site) and len(site.body.payload) > 1

    def amounts(self, body: Any = None) -> Sequence[Any]:
        # The length of ciphertext varies between runs; its five-byte record header does not.
        return range(1, len(body.payload) if isinstance(body, Data) else 6)

    @classmethod
    def suits(cls, site: Site) -> bool:
        return isinstance(site.body, Data | Encrypted)

    @classmethod
    def apply(cls, kernel: Kernel, target: MessageTarget, amount: int, message: Message) -> None:
        kernel.mark(message, cls.kind, amount)

    @classmethod
    def words(cls, target: MessageTarget, amount: int, unit: str) -> str:
        return f"split {message_words(target)}, after byte {amount}"
