"""A thread that runs for long with no system call is either working, or spinning on memory.

A spin comes back to the same registers. To stop it at one place in that loop loses nothing, and is
the same in every run, whenever the real timer happened to fire.
"""

from __future__ import annotations

import signal
from types import FrameType

from worldline.hosts.native.tasks import Thread
from worldline.hosts.native.tracee import SINGLE_STEP, Tracee
from worldline.hosts.native.x86_64 import INSTRUCTION, SYSCALL
from worldline.kernel.host import Finding, Runaway
from worldline.model.findings import LIVELOCK

_LOOK_SECONDS, _MAX_STEPS = 0.1, 600
MAX_BUSY_SECONDS = 60  # Of real time, with no system call.


class _Watchdog:
    def __init__(self) -> None:
        self.last: tuple[Tracee, int] | None = None
        self.looks = 0

    def on_alarm(self, number: int, frame: FrameType | None) -> None:
        tracee, last = Tracee.running, self.last
        self.last = (tracee, tracee.stops) if tracee else None
        if tracee is not None and self.last == last and not tracee.is_in_real_call:
            tracee.interrupt()


_watchdog = _Watchdog()
_last_look: dict[Thread, tuple[int, int]] = {}  # Its count of stops then, and the looks in a row.


def watch(is_on: bool) -> None:
    signal.signal(signal.SIGALRM, _watchdog.on_alarm)
    seconds = _LOOK_SECONDS if is_on else 0
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)


def look_into(thread: Thread) -> int:
    """Step through a thread that was interrupted. Gives a signal that it met, or 0."""
    tracee = thread.tracee
    stops, looks = _last_look.get(thread, (0, 0))
    looks = looks + 1 if stops + 1 == tracee.stops else 1
    if 2 * looks * _LOOK_SECONDS > MAX_BUSY_SECONDS:
        raise Runaway(f"{thread.process.program} ran for {MAX_BUSY_SECONDS} s with no system call")
    seen: list[bytes] = []
    while (state := bytes(tracee.registers)) not in seen and len(seen) < _MAX_STEPS:
        seen.append(state)
        if (reason := _step(thread)) != signal.SIGTRAP:
            return reason
    _last_look[thread] = (tracee.stops, looks)
    return _wait_out(thread, seen[seen.index(state) :]) if state in seen else 0


def _step(thread: Thread) -> int:
    """Gives 0 in place of stepping into a system call."""
    tracee = thread.tracee
    if tracee.memory.read(tracee.registers[INSTRUCTION], 2) == SYSCALL:
        return 0
    return thread.run(SINGLE_STEP)


def _wait_out(thread: Thread, loop: list[bytes]) -> int:
    """Let the others run, and step round the loop after each chance that they had to end it."""
    tracee, machine, start, ticks = thread.tracee, thread.machine, min(loop), 0
    while bytes(tracee.registers) in loop:
        if bytes(tracee.registers) == start:
            if len(thread.tree.threads) == 1 and not thread.process.timers:
                reason = f"{thread.process.program} in {machine.name} spins, and never blocks"
                raise Finding(LIVELOCK, reason)
            thread.rest() if ticks else thread.give_way()
            ticks += 1
            if thread.next_signal() is not None:
                return 0
        if (reason_to_stop := _step(thread)) != signal.SIGTRAP:
            return reason_to_stop
    return 0
