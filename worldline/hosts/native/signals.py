"""What a signal carries, and what it does if the program has not said."""

from __future__ import annotations

import signal
import struct
from typing import NamedTuple

from worldline.hosts.native.system_files import USER_ID

DEFAULT, IGNORE = 0, 1
RESTARTS, RESETS = 0x10000000, 0x80000000  # SA_RESTART and SA_RESETHAND.
BY_PROCESS, BY_KERNEL, BY_TIMER, BY_THREAD = 0, 0x80, -2, -6  # Values of `si_code`.
CHILD_EXITED, CHILD_KILLED = 1, 2
HARMLESS = frozenset({signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH})
STOPPING = frozenset({signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU})
UNBLOCKABLE = frozenset({signal.SIGKILL, signal.SIGSTOP})
MAX_NUMBER = 64


class Action(NamedTuple):
    handler: int = DEFAULT
    flags: int = 0


class Signal(NamedTuple):
    number: int
    code: int = BY_KERNEL
    pid: int = 0
    value: int = 0  # A child's status, or what a timer was given.

    def info(self) -> bytes:
        """As a `siginfo_t`."""
        user = USER_ID if self.pid else 0
        return struct.pack("iii4xiIQ96x", self.number, 0, self.code, self.pid, user, self.value)

    def file_info(self) -> bytes:
        """As a `struct signalfd_siginfo`."""
        fields = (self.number, 0, self.code, self.pid, USER_ID, self.value & 0xFFFFFFFF)
        return struct.pack("IiiII20xI84x", *fields)


def bit(number: int) -> int:
    return 1 << number - 1


def name_of(number: int) -> str:
    return signal.Signals(number).name if number in [*signal.Signals] else f"signal {number}"
