"""One process's time: the tick, plus the little that its reads of a clock have taken within it.

A wait of whole milliseconds lasts as many ticks, however many reads came before it. So that it
does not end early by the clock, the tick on which it ends starts with as many reads counted.
"""

from __future__ import annotations

import math
from typing import Protocol

from worldline.machine.ambient import is_importing, state

TICK_NS = 1_000_000
EPOCH_SECONDS = 1_700_000_000  # What the wall clock reads at tick 0.
# What the monotonic clock reads at tick 0, and as a process restarts after a power cut.
FIRST_UPTIME_SECONDS, BOOT_SECONDS = 100_000, 30
# A microsecond is the least that `datetime` shows. With one nanosecond more, no round fraction of
# a millisecond is a whole number of reads, so a deadline shows whether it was made from a reading.
READ_NS = 1_001
READS_IN_TICK = TICK_NS // READ_NS
_SLACK_NS = 100  # For the error in a float that holds a distant time.


class Reader(Protocol):
    def rest(self) -> None:
        """Wait for the next tick."""


def uptime_origin_ns(booted: int | None) -> int:
    """What the monotonic clock reads at tick 0. `booted` is the end of the last power cut."""
    return (
        FIRST_UPTIME_SECONDS * 10**9 if booted is None else BOOT_SECONDS * 10**9 - booted * TICK_NS
    )


class Clock:
    def __init__(self) -> None:
        self.origin_ns = 0  # What the monotonic clock reads at tick 0, in whole ticks.
        self.busy_ns = 0  # Its processor time: all that its reads have taken.
        self._tick = self.reads = 0
        self._reads_at: dict[int, int] = {}  # For each tick on which a wait ends.

    def set_tick(self, tick: int) -> None:
        if tick != self._tick:
            self._tick, self.reads = tick, self._reads_at.pop(tick, 0)

    def elapsed_ns(self) -> int:
        """The time since tick 0. Asking for it takes none."""
        return self._tick * TICK_NS + self.reads * READ_NS

    def read(self) -> int:
        """As `elapsed_ns`, for the program. Once reads have used up a tick, the reader waits."""
        if (thread := state.thread) is None:
            return self.elapsed_ns()
        if is_importing():  # Another world may find the library loaded, and must read the same.
            thread.spin(1)
            return self.elapsed_ns()
        return self.read_by(thread)

    def read_by(self, thread: Reader) -> int:
        while self.reads >= READS_IN_TICK:
            thread.rest()
        self.count(1)
        return self.elapsed_ns() - READ_NS

    def count(self, reads: int) -> None:
        self.reads += reads
        self.busy_ns += reads * READ_NS

    def deadline(self, seconds: float | None) -> int | None:
        """The tick on which a wait that starts now ends."""
        if seconds is None or seconds == math.inf:
            return None
        return self._reserve(self.elapsed_ns() + round(seconds * 1e9))[0]

    def after(self, seconds: float) -> float:
        """What the monotonic clock will read that much later."""
        if not math.isfinite(seconds):
            return seconds
        return (self.origin_ns + self.elapsed_ns() + round(seconds * 1e9)) / 1e9

    def timer(self, when: float, is_relative: bool) -> tuple[int, int] | None:
        """The tick of a timer for a finite monotonic time, and its order. None if it is due."""
        end_ns = round(when * 1e9) - self.origin_ns
        if end_ns <= self.elapsed_ns():
            return None
        # Floats round, so the clock must be past a time that was made from a reading of it.
        return self._reserve(end_ns, spare_reads=0 if is_relative else 1)

    def _reserve(self, end_ns: int, spare_reads: int = 0) -> tuple[int, int]:
        """Give the tick on which a wait ends, and its end had no read taken time."""
        ahead_ns = end_ns % TICK_NS
        plain_ns = end_ns - (self.reads * READ_NS if ahead_ns % READ_NS else ahead_ns)
        tick = max(self._tick + 1, -((_SLACK_NS - plain_ns) // TICK_NS), end_ns // TICK_NS)
        reads = -((tick * TICK_NS - end_ns) // READ_NS) + spare_reads
        if reads > self._reads_at.get(tick, 0):
            self._reads_at[tick] = reads
        return tick, plain_ns
