"""Resetting a connection."""

from __future__ import annotations

from dataclasses import dataclass

from worldline.faults._messages import MessageFault, message_words
from worldline.kernel.agenda import Message
from worldline.kernel.kernel import Kernel
from worldline.model.segments import Written
from worldline.model.targets import MessageTarget, Site


@dataclass
class Reset(MessageFault):
    """A connection is reset just before a write would have arrived."""

    kind = "reset"

    @classmethod
    def suits(cls, site: Site) -> bool:
        return isinstance(site.body, Written)

    @classmethod
    def apply(cls, kernel: Kernel, target: MessageTarget, amount: None, message: Message) -> None:
        kernel.mark(message, cls.kind, amount)

    @classmethod
    def words(cls, target: MessageTarget, amount: None, unit: str) -> str:
        return f"reset the connection at {message_words(target)}"
