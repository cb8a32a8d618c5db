"""Under `Race`: which of the inputs that are due at a role on this tick goes next."""

from __future__ import annotations

from collections import Counter
from heapq import heapify
from typing import Any

from worldline.kernel.agenda import COPY, Fact, Message, Timer, named
from worldline.kernel.systems import Systems
from worldline.model.assumptions import TIE
from worldline.model.targets import RACE, PointTarget, Site
from worldline.model.values import subject_of


def _name(entry: Any) -> str:
    if type(entry) is Timer:
        return f"timer {entry.name!r}"
    subject = subject_of(entry.body)
    name = type(entry.body).__name__ + ("" if subject is None else f"({subject})")
    if type(entry) is Fact:
        return name
    return f"{'a copy of ' * (entry.stage == COPY)}{name} from {entry.route.sender}"


class Races(Systems):
    __slots__ = ()

    def recipient(self, entry: Any) -> str | None:
        """The role to which an entry of the agenda is an input."""
        kind = type(entry)
        if kind is tuple or kind is Message:
            return entry[2].to  # type: ignore[no-any-return]
        is_input = kind is Fact or (kind is Timer and self.timers.get(entry[2:4]) is entry)
        return entry.role if is_input else None

    def race(self, usual: Any) -> Any:
        """`usual` has just left the heap. Gives the entry that is taken in its place."""
        role = self.recipient(usual)
        if role is None or role not in self.raced or self.is_down(role):
            return usual
        entries = [usual, *sorted([x for x in self.due if self.recipient(x) == role])]
        if len(entries) == 1:
            return usual
        rivals: dict[str, Any] = {}
        feeds, names = set(), Counter[str]()
        for entry in entries:
            feed = (place := getattr(full := named(entry), "place", None)) and place.feed
            if feed is None or feed not in feeds:
                feeds.add(feed)
                names[name := _name(full)] += 1
                rivals[name if names[name] == 1 else f"{name} #{names[name]}"] = entry
        first, *others = rivals
        is_offered = any(fault.races(role, self.now) for fault in self.plan.faults)
        if is_offered:
            self.busy[RACE, role] = [entry[0] for entry in entries]
        if not others:
            return usual
        self.cause, self.has_varied = -1, True
        target = PointTarget(role, RACE, first, self.count((role, RACE, first)))
        offered = tuple(others) if is_offered else ()
        if not self.strike(Site(target, self.now, self.now, variants=offered, usual=others)):
            return usual
        chosen = rivals[self.applied[-1].hit.amount]
        self.due[:] = [usual if entry is chosen else entry for entry in self.due]
        heapify(self.due)
        return chosen

    def note_tie(self, role: str, rank: int) -> None:
        """An input follows another on its tick. That is an assumption, unless the two raced."""
        if rank not in self.busy.get((RACE, role), ()):
            self.note(TIE, role)
