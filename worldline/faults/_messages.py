"""What the faults that strike one message have in common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from worldline.model.entries import MAX_TICKS, Entry, JsonEntry
from worldline.model.faults import Fault
from worldline.model.filters import link_name
from worldline.model.segments import Segment, Written
from worldline.model.targets import LATE_FORM, Amount, MessageTarget, OutputTarget, Site, Target
from worldline.model.values import Body


def named(target: MessageTarget | OutputTarget) -> str:
    subject = "" if target.subject is None else f"({target.subject})"
    return f"{target.schema}{subject}" + (f" #{target.nth}" if target.nth > 1 else "")


def message_words(target: Target) -> str:
    assert isinstance(target, MessageTarget)
    return f"{named(target)}, {link_name(target.link)}"


def offset_words(offset: int) -> str:
    return f"after byte {offset}" if offset > 0 else f"before its last {-offset} bytes"


class MessageFault(Fault):
    strikes_messages = True
    strikes_late: ClassVar[bool] = False  # Whether it can strike one that another fault put off.

    def covers(self, site: Site) -> bool:
        target = site.target
        return (
            type(target) is MessageTarget
            and (target.form != LATE_FORM or self.strikes_late)
            and self.in_time(site.sent_at)
            and site.tick <= self.last_start
            and (self.links is None or target.link in self.links)
            and self.takes(site.body)
            and self.suits(site)
        )

    @classmethod
    def suits(cls, site: Site) -> bool:
        """Whether the transport can suffer it. By default, a stream cannot."""
        return not isinstance(site.body, Segment)

    @classmethod
    def applies(cls, site: Site, amount: Amount) -> bool:
        return cls.suits(site)

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        link = entry.text("from"), entry.text("to")
        return MessageTarget(*link, entry.text("schema"), entry.scalar("subject"), entry.nth())

    @classmethod
    def write_target(cls, target: Target) -> JsonEntry:
        return dict(zip(("from", "to", "schema", "subject", "nth"), target, strict=False))

    @classmethod
    def words(cls, target: Target, amount: Amount, unit: str) -> str:
        return f"{cls.kind} {message_words(target)}"


class SizedMessageFault(MessageFault):
    """Its amount is a whole number, written as `by`."""

    @classmethod
    def read_amount(cls, entry: Entry, target: Target) -> Amount:
        return entry.number("by", 1)

    @classmethod
    def write_amount(cls, amount: Amount) -> JsonEntry:
        return {"by": amount}


class WriteFault(SizedMessageFault):
    """Its amount is an offset in one write to a stream: see `model/offsets.py`."""

    @classmethod
    def suits(cls, site: Site) -> bool:
        return isinstance(site.body, Written)

    @classmethod
    def read_amount(cls, entry: Entry, target: Target) -> Amount:
        return entry.number("by", -MAX_TICKS)


@dataclass
class TimedMessageFault(SizedMessageFault):
    """Its amount is from 1 to `up_to` ticks."""

    up_to: int
    lasting = puts_off = True

    def amounts(self, body: Body = None) -> Sequence[Amount]:
        return range(1, self.up_to + 1)
