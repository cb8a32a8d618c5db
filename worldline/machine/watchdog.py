"""Interrupts a turn that has used much processor time, to check whether its thread spins.

Nothing in a world may depend on when this happens. See `Watch` in spins.py.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import threading
from collections.abc import Callable
from types import FrameType

from worldline.machine.native import original

FIRST_SECONDS = 0.04  # Each later interruption comes after twice as long.
_set_timer, _set_handler, _get_handler, _real_ident = map(
    original, (_signal.setitimer, _signal.signal, _signal.getsignal, _thread.get_ident)
)
_set_interrupts = original(_signal.siginterrupt)


class Watchdog:
    def __init__(self) -> None:
        self._check: Callable[[FrameType, float], None] | None = None
        self._seconds = 0.0

    def listen(self) -> bool:
        """Take the signal, if this is the thread that handles signals."""
        if _real_ident() != threading.main_thread().ident:
            return False
        if _get_handler(_signal.SIGVTALRM) is not self:
            _set_handler(_signal.SIGVTALRM, self)
            _set_interrupts(_signal.SIGVTALRM, False)
        return True

    def start(self, check: Callable[[FrameType, float], None]) -> None:
        """`check` gets the running frame, and how long the last wait for it was."""
        if not self.listen():
            return
        self._check, self._seconds = check, FIRST_SECONDS
        _set_timer(_signal.ITIMER_VIRTUAL, FIRST_SECONDS)

    def stop(self) -> None:
        if self._check is not None:
            self._check = None
            _set_timer(_signal.ITIMER_VIRTUAL, 0)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._check is not None and frame is not None:
            self._check(frame, self._seconds)
            self._seconds *= 2
            _set_timer(_signal.ITIMER_VIRTUAL, self._seconds)


watchdog = Watchdog()
