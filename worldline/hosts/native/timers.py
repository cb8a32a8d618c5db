"""The timers that a program sets: by `setitimer`, `timer_create` or `timerfd_create`."""

from __future__ import annotations

from collections.abc import Callable
from select import POLLIN

from worldline.hosts.native.machine import Machine, Timer
from worldline.hosts.native.pipes import Counter


class IntervalTimer:
    def __init__(
        self, machine: Machine, owner: int, clock: int, action: Callable[[], object]
    ) -> None:
        self._machine, self._owner, self.clock, self._action = machine, owner, clock, action
        self._timer: Timer | None = None
        self._due = self.interval_ns = 0

    def left_ns(self) -> int:
        return max(1, self._machine.nanoseconds_until(self._due)) if self._timer else 0

    def set(self, after_ns: int | None, interval_ns: int = 0) -> None:
        """None stops it."""
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self.interval_ns = None, interval_ns
        if (due := self._machine.deadline(after_ns)) is not None:
            self._due, self._timer = due, self._machine.at(due, self._fire, self._owner)

    def _fire(self) -> None:
        self.set(self.interval_ns or None, self.interval_ns)
        self._action()


class TimerFile(Counter):
    def __init__(self, machine: Machine, owner: int, clock: int) -> None:
        super().__init__()
        self.timer = IntervalTimer(machine, owner, clock, self.add)

    def poll(self) -> int:
        return super().poll() & POLLIN

    def close(self) -> None:
        self.timer.set(None)
