"""The deadline that `--time` sets for a whole command."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

# How many seconds past the deadline each phase may run before it is cut off.
SEARCH_GRACE, CHECK_GRACE, REPORT_GRACE = 1.0, 3.0, 4.0
_REPEAT_SECONDS = 0.25  # The user's code may catch the interrupt, or clean-up may block.


class OutOfTime(KeyboardInterrupt):
    """Stops the work as Ctrl-C would, so that what was found is kept."""


class Deadline:
    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = seconds or math.inf
        self._started = monotonic()

    @property
    def elapsed(self) -> float:
        return monotonic() - self._started

    @property
    def left(self) -> float:
        return self.seconds - self.elapsed

    @contextmanager
    def enforced(self, grace: float) -> Iterator[None]:
        """Raise OutOfTime in the work, once it is `grace` seconds late.

        Only the main thread gets signals. In another, the work must look at `left` itself.
        """
        if self.left > 1e8 or threading.current_thread() is not threading.main_thread():
            yield
            return
        if self.left + grace <= 0:
            raise OutOfTime
        is_armed = True

        def interrupt(*arguments: object) -> None:
            if is_armed:
                raise OutOfTime

        entered = monotonic()
        handler = signal.signal(signal.SIGALRM, interrupt)
        wait = max(self.left + grace, 0.001)
        outer_timer, interval = signal.setitimer(signal.ITIMER_REAL, wait, _REPEAT_SECONDS)
        try:
            yield
        finally:
            is_armed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
            if outer_timer:  # Restore a timer that was already set, such as a test runner's.
                rest = max(outer_timer - (monotonic() - entered), 0.001)
                signal.setitimer(signal.ITIMER_REAL, rest, interval)
