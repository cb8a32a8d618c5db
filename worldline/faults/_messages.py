"""What the faults that strike one message have in common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from worldline.kernel.frames import frame_of
from worldline.model.entries import Entry
from worldline.model.faults import Effect, Fault, link_name
from worldline.model.segments import SAME_TICK, Segment
from worldline.model.targets import LATE_FORM, MessageTarget, OutputTarget, Site, Target


def named(target: MessageTarget | OutputTarget) -> str:
    subject = "" if target.subject is None else f"({target.subject})"
    return f"{target.schema}{subject}" + (f" #{target.nth}" if target.nth > 1 else "")


def message_words(target: MessageTarget) -> str:
    return f"{named(target)}, {link_name(target.link)}"


class MessageFault(Fault):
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

    def is_tried_at(self, site: Site) -> bool:
        """The writes that make up one message within a tick are struck as one."""
        if (frame := frame_of(site.body)) is not None and frame.part == SAME_TICK:
            if not (
                self.effect is Effect.INTERLEAVES or type(site.body).__name__ in (self.on or ())
            ):
                return False
        return self.covers(site)

    @classmethod
    def suits(cls, site: Site) -> bool:
        """Whether the transport can suffer it. By default, a stream cannot."""
        return not isinstance(site.body, Segment)

    @classmethod
    def applies(cls, site: Site, amount: Any) -> bool:
        return cls.suits(site)

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        link = entry.text("from"), entry.text("to")
        return MessageTarget(*link, entry.text("schema"), entry.scalar("subject"), entry.nth())

    @classmethod
    def write_target(cls, target: Any) -> dict[str, Any]:
        return dict(zip(("from", "to", "schema", "subject", "nth"), target, strict=False))

    @classmethod
    def words(cls, target: Any, amount: Any, unit: str) -> str:
        return f"{cls.kind} {message_words(target)}"


class SizedMessageFault(MessageFault):
    """Its amount is a whole number, written as `by`."""

    @classmethod
    def read_amount(cls, entry: Entry, target: Any) -> Any:
        return entry.number("by", 1)

    @classmethod
    def write_amount(cls, amount: Any) -> dict[str, Any]:
        return {"by": amount}


@dataclass
class TimedMessageFault(SizedMessageFault):
    """Its amount is from 1 to `up_to` ticks."""

    up_to: int
    lasting = puts_off = True

    def amounts(self, body: Any = None) -> Sequence[Any]:
        return range(1, self.up_to + 1)
