"""Changing the order of a process's wake-ups within a tick."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from worldline.faults._messages import SizedMessageFault, message_words
from worldline.faults._points import read_point, write_point
from worldline.model.actions import Action, Deliver, Marking
from worldline.model.entries import Entry, JsonEntry
from worldline.model.faults import Fault, Impact
from worldline.model.targets import (
    LATE_FORM,
    SEED_FORM,
    Amount,
    ClockTarget,
    PointTarget,
    Site,
    Target,
    Who,
    struck_role,
)
from worldline.model.values import Body

_MOMENTS = {
    "timer": "wake {}'s timer {} after the others of its tick",
    "accept": "let {} accept connection {} only after the client has had time to write",
    "reset": "let {} hear of a reset before its next call ({})",
}


@dataclass
class Wake(SizedMessageFault):
    """One of a process's wake-ups on a tick is put after the others."""

    kind = "wake"
    impact = Impact.INTERLEAVES
    unused = ()
    strikes_messages = False  # It strikes timers too.
    strikes_late = needs_a_crowd = True

    def covers(self, site: Site) -> bool:
        target = site.target
        if type(target) is PointTarget:
            wanted = target.kind == self.kind and not self.names_bodies and self.links is None
            return wanted and self.in_time(site.tick) and self.takes_role(target.role)
        return super().covers(site) and self.takes_role(struck_role(target))

    def matches(self, site: Site, spots: Sequence[Who]) -> bool:
        """Where a process never has two wake-ups on one tick, there was no other order to try."""
        if type(site.target) is ClockTarget and site.target.form != SEED_FORM:
            unfiltered = not self.names_bodies and self.links is None
            return site.crowded and unfiltered and self.takes_role(site.target.role)
        return self.covers(site)

    def amounts(self, body: Body = None) -> Sequence[Amount]:
        return (None,) if body is None else range(1, 3)

    @classmethod
    def suits(cls, site: Site) -> bool:
        return site.crowded or type(site.target) is PointTarget

    @classmethod
    def apply(cls, site: Site, amount: Amount, declared: Sequence[Fault]) -> Sequence[Action]:
        return [] if site.body is None else [Deliver(marking=Marking(cls.kind, amount))]

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        if "role" in entry:
            return read_point(entry, cls.kind)
        target = super().read_target(entry)
        return target._replace(form=LATE_FORM) if entry.scalar("late") else target

    @classmethod
    def write_target(cls, target: Target) -> JsonEntry:
        if type(target) is PointTarget:
            return write_point(target)
        return super().write_target(target) | ({"late": True} if target.form == LATE_FORM else {})

    @classmethod
    def read_amount(cls, entry: Entry, target: Target) -> Amount:
        return None if type(target) is PointTarget else super().read_amount(entry, target)

    @classmethod
    def write_amount(cls, amount: Amount) -> JsonEntry:
        return {} if amount is None else super().write_amount(amount)

    @classmethod
    def words(cls, target: Target, amount: Amount, unit: str) -> str:
        if type(target) is PointTarget:
            return _MOMENTS.get(target.name, _MOMENTS["timer"]).format(target.role, target.nth)
        until = "are due" if amount == 1 else "have run"
        return f"put off reading {message_words(target)}, until its tick's timers {until}"
