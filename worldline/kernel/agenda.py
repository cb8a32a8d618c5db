"""The agenda: the virtual clock, and what is due on each tick.

SimPy keeps the ticks in order, and each tick keeps a heap of its entries.
"""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heappush
from itertools import chain

import simpy

from worldline.kernel.entries import Entry, Injection, Stored, named
from worldline.model.targets import BEFORE_START


class _Environment(simpy.Environment):
    """SimPy binds the event types that a class itself declares. With none, it is quick to make."""


class Agenda:
    __slots__ = ("_environment", "due", "now", "order", "step_limit", "steps", "ticks")

    def __init__(self) -> None:
        self.now = BEFORE_START
        self.due: list[Stored] = []  # What is left of this tick.
        self.ticks: dict[int, list[Stored]] = {self.now: self.due}
        self.order = 0  # Grows by two for each entry scheduled. Odd numbers are for duplicates.
        self.steps = self.step_limit = 0
        # Many copies are discarded within a tick, so it is made when time first moves.
        self._environment: simpy.Environment | None = None

    def next_order(self) -> int:
        self.order += 2
        return self.order

    def schedule(self, entry: Entry) -> None:
        heappush(self.entries_at(entry.due), entry)

    def entries_at(self, tick: int) -> list[Stored]:
        """The heap of a tick. From now on, `advance` will stop there."""
        entries = self.ticks.get(tick)
        if entries is None:
            entries = self.ticks[tick] = []
            if self._environment is not None:
                simpy.Timeout(self._environment, tick - self.now)
        return entries

    def advance(self, until: int) -> bool:
        """Leave a finished tick for the next that has entries, unless that is after `until`."""
        environment = self._environment
        if environment is None:
            environment = self._environment = _Environment(self.now)
            for later in self.ticks:
                if later != self.now:
                    simpy.Timeout(environment, later - self.now)
        tick = environment.peek()  # Infinite if there is none.
        if tick > until:
            return False
        environment.step()
        del self.ticks[self.now]
        self.now = int(tick)
        self.due = self.ticks[self.now]
        return True

    def pending(self) -> Iterator[Entry]:
        """Every entry that is still to come, in no particular order."""
        return map(named, chain.from_iterable(self.ticks.values()))

    def copy(self, has_injections: bool) -> Agenda:
        """Injections are left out."""
        other = Agenda.__new__(Agenda)
        other.now, other.order, other._environment = self.now, self.order, None
        other.steps, other.step_limit = self.steps, self.step_limit
        if has_injections:
            kept = (
                (tick, sorted([entry for entry in entries if type(entry) is not Injection]))
                for tick, entries in self.ticks.items()
            )
            other.ticks = {tick: entries for tick, entries in kept if entries or tick == self.now}
        else:
            other.ticks = {tick: entries[:] for tick, entries in self.ticks.items()}
        other.due = other.ticks[self.now]
        return other
