"""Losing a message."""

from __future__ import annotations

from dataclasses import dataclass

from worldline.faults._messages import MessageFault
from worldline.kernel.agenda import Message
from worldline.kernel.kernel import Kernel
from worldline.model.faults import Effect
from worldline.model.targets import MessageTarget


@dataclass
class Drop(MessageFault):
    """The message never arrives."""

    kind = "drop"
    effect = Effect.LOSES

    @classmethod
    def apply(cls, kernel: Kernel, target: MessageTarget, amount: None, message: Message) -> None:
        kernel.lose(message)
