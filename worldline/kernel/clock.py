"""The virtual clock. SimPy keeps the ticks in order, and each tick keeps a heap of its entries."""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heappush
from itertools import chain
from typing import Any

import simpy

from worldline.kernel.agenda import Entry
from worldline.model.targets import BEFORE_START, FOREVER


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
        entries = self.agenda.get(entry.due)
        if entries is not None:
            heappush(entries, entry)
            return
        self.agenda[entry.due] = [entry]
        if self._environment is not None:
            simpy.Timeout(self._environment, entry.due - self.now)

    def stop_at(self, tick: int) -> None:
        """Make `advance` stop at a later tick, even if nothing is due then."""
        if tick not in self.agenda:
            self.agenda[tick] = []
            if self._environment is not None:
                simpy.Timeout(self._environment, tick - self.now)

    def next_tick(self) -> int:
        """The tick of the next entry, or FOREVER."""
        if self.due:
            return self.now
        environment = self._environment
        if environment is None:
            environment = self._environment = _Environment(self.now)
            for tick in self.agenda:
                if tick != self.now:
                    simpy.Timeout(environment, tick - self.now)
        return min(environment.peek(), FOREVER)  # type: ignore[return-value]

    def advance(self, until: int) -> bool:
        """Move to the next tick that has entries, unless that is after `until`."""
        tick = self.next_tick()
        if tick > until or tick == FOREVER:
            return False
        self._environment.step()  # type: ignore[union-attr]
        del self.agenda[self.now]
        self.now, self.due = tick, self.agenda[tick]
        return True

    def pending(self) -> Iterator[Any]:
        """Every entry that is still to come, in no particular order."""
        return chain.from_iterable(self.agenda.values())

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
