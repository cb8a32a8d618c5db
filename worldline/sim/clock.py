"""The virtual clock: a SimPy environment whose agenda can be copied."""

from __future__ import annotations

from typing import Any

import simpy

# Within a tick, entries run by phase and then in the order in which they were scheduled.
FAULTS, STARTS, DELIVERIES, TIMERS = (phase << 48 for phase in range(4))

Entry = tuple[int, int, tuple[Any, ...]]  # tick, phase + order, (action, *arguments)


class Due(simpy.Event):
    """An event that has already succeeded. SimPy only needs its callbacks."""

    _ok = True
    _value = None
    item: tuple[Any, ...]
    __init__ = object.__init__


class Clock(simpy.Environment):
    def __init__(self, now: int) -> None:
        super().__init__(now)
        self.queue: list[Any] = self._queue

    def agenda(self) -> list[Entry]:
        """What is still to come, in the order in which it will run."""
        return [(tick, order, due.item) for tick, order, _, due in sorted(self.queue)]
