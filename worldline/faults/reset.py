"""Resetting a connection."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from worldline.faults._messages import WriteFault, message_words, offset_words
from worldline.model.actions import Action, Deliver, Marking
from worldline.model.entries import Entry, JsonEntry
from worldline.model.faults import Fault
from worldline.model.offsets import telling_offsets
from worldline.model.segments import Written
from worldline.model.targets import Amount, Site, Target
from worldline.model.values import Body


@dataclass
class Reset(WriteFault):
    """A connection is reset just before a write would have arrived, or when part of it has."""

    kind = "reset"

    def amounts(self, body: Body = None) -> Sequence[Amount]:
        return (None, *telling_offsets(body)) if isinstance(body, Written) else (None,)

    @classmethod
    def apply(cls, site: Site, amount: int | None, declared: Sequence[Fault]) -> Sequence[Action]:
        return [Deliver(marking=Marking(cls.kind, amount))]

    @classmethod
    def read_amount(cls, entry: Entry, target: Target) -> Amount:
        return (super().read_amount(entry, target) or None) if "by" in entry else None

    @classmethod
    def write_amount(cls, amount: Amount) -> JsonEntry:
        return super().write_amount(amount) if amount else {}

    @classmethod
    def words(cls, target: Target, amount: int | None, unit: str) -> str:
        if not amount:
            return f"reset the connection at {message_words(target)}"
        return f"reset the connection inside {message_words(target)}, {offset_words(amount)}"
