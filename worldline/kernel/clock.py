"""The virtual clock. SimPy keeps the ticks in order, and each tick keeps a heap of its entries."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heappush
from itertools import chain
from typing import Any

import simpy

from worldline.kernel.agenda import Entry, named
from worldline.model.targets import BEFORE_START


class _Environment(simpy.Environment):
    """SimPy binds the event types that a class itself declares. With none, it is quick to make."""


class Clock:
    __slots__ = ("_environment", "agenda", "due", "now")

    def __init__(self) -> None:
        self.now = BEFORE_START
        self.due: list[Any] = []  # What is left of this tick.
        self.agenda: dict[int, list[Any]] = {self.now: self.due}
        # Many copies are discarded within a tick, so it is made when time first moves.
        self._environment: simpy.Environment | None = None

    def schedule(self, entry: Entry) -> None:
        heappush(self.entries_at(entry.due), entry)

    def entries_at(self, tick: int) -> list[Any]:
        """The heap of a tick. From now on, `advance` will stop there."""
        entries = self.agenda.get(tick)
        if entries is None:
            entries = self.agenda[tick] = []
            if self._environment is not None:
                simpy.Timeout(self._environment, tick - self.now)
        return entries

    def advance(self, until: int) -> bool:
        """Leave a finished tick for the next that has entries, unless that is after `until`."""
        environment = self._environment
        if environment is None:
            environment = self._environment = _Environment(self.now)
            for later in self.agenda:
                if later != self.now:
                    simpy.Timeout(environment, later - self.now)
        tick: Any = environment.peek()  # Infinite if there is none.
        if tick > until:
            return False
        environment.step()
        del self.agenda[self.now]
        self.now, self.due = tick, self.agenda[tick]
        return True

    def pending(self) -> Iterator[Any]:
        """Every entry that is still to come, in no particular order."""
        return map(named, chain.from_iterable(self.agenda.values()))

    def copy_clock_to(self, other: Clock, without: type | None) -> None:
        other.now, other._environment = self.now, None
        if without is None:
            other.agenda = {tick: entries[:] for tick, entries in self.agenda.items()}
        else:
            kept = (
                (tick, sorted([entry for entry in entries if type(entry) is not without]))
                for tick, entries in self.agenda.items()
            )
            other.agenda = {tick: entries for tick, entries in kept if entries or tick == self.now}
        other.due = other.agenda[self.now]
