"""Letting the next message on a link overtake."""

from __future__ import annotations

from dataclasses import dataclass

from worldline.faults._messages import MessageFault
from worldline.kernel.agenda import Message
from worldline.kernel.kernel import Kernel
from worldline.model.faults import Effect
from worldline.model.targets import MessageTarget, Site


@dataclass
class Reorder(MessageFault):
    """The message arrives just after the next one on its link."""

    kind = "reorder"
    effect = Effect.REORDERS

    @classmethod
    def suits(cls, site: Site) -> bool:
        return not site.ordered

    @classmethod
    def apply(cls, kernel: Kernel, target: MessageTarget, amount: None, message: Message) -> None:
        kernel.park(message)
