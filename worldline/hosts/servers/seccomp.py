"""Stops a program at chosen system calls, to allow or refuse each. See `seccomp_unotify(2)`."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import re
import select
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress

from worldline.machine import seccomp
from worldline.machine.landlock import forgo_privileges
from worldline.machine.seccomp import ALLOW, ARCHITECTURE, FAIL, NOTIFY, NUMBER, answer, when
from worldline.model.errors import InputError

# The calls to stop at. With an argument's index and a mask, only where it has one of those bits.
Stops = Mapping[str, tuple[int, int] | None]

# For each machine: its column in `_NUMBERS`, and its architecture.
_MACHINES = {"x86_64": (0, seccomp.X86_64), "aarch64": (1, seccomp.AARCH64)}
_NUMBERS = {
    "bind": (49, 200),
    "chmod": (90, None),
    "connect": (42, 203),
    "execve": (59, 221),
    "execveat": (322, 281),
    "fchmodat": (268, 53),
    "io_uring_setup": (425, 425),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
}
_OLDEST_LINUX = (5, 9)  # The first that can hand a descriptor to a stopped program.

_FIRST_X32_NUMBER = 0x40000000

# From `linux/seccomp.h`.
_SET_MODE_FILTER, _NEW_LISTENER, _CONTINUE = 1, 8, 1
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTICE = struct.Struct("QIIiIQ6Q")
_PAGE_BYTES = 4096


class Call:
    """A system call whose caller waits for one of `allow`, `refuse` and `return_file`."""

    def __init__(self, listener: int, notice: bytearray, names: Mapping[int, str]) -> None:
        self._listener = listener
        self._id, self.pid, _, number, _, _, *self.arguments = _NOTICE.unpack(notice)
        self.name = names[number]

    def read(self, address: int, size: int) -> bytes:
        """Read the caller's memory. It gives less where the memory ends."""
        with open(f"/proc/{self.pid}/mem", "rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def text(self, address: int) -> str:
        return os.fsdecode(self.read(address, _PAGE_BYTES).partition(b"\0")[0])

    def allow(self) -> None:
        self._respond(0, 0, _CONTINUE)

    def refuse(self, error: int = errno.EACCES) -> None:
        self._respond(0, -error, 0)

    def return_file(self, descriptor: int) -> None:
        """Make the call return a copy of one of this process's descriptors."""
        request = bytearray(struct.pack("QIIII", self._id, 0, descriptor, 0, 0))
        self._respond(fcntl.ioctl(self._listener, _ADD_DESCRIPTOR, request), 0, 0)

    def _respond(self, value: int, error: int, flags: int) -> None:
        response = bytearray(struct.pack("QqiI", self._id, value, error, flags))
        with suppress(FileNotFoundError):  # A signal has ended or interrupted the caller.
            fcntl.ioctl(self._listener, _SEND, response)


def _numbers() -> dict[str, int]:
    column, _ = _MACHINES[os.uname().machine]
    return {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}


def _program(stops: Stops) -> seccomp.Program:
    """Calls of another architecture or of the x32 ABI fail, since their numbers differ."""
    no_such_call = answer(FAIL | errno.ENOSYS)
    rules = seccomp.when_at_least(NUMBER, _FIRST_X32_NUMBER, no_such_call)
    for name, number in _numbers().items():
        if name in stops:
            stop = answer(NOTIFY)
            if (condition := stops[name]) is not None:
                index, mask = condition
                stop = seccomp.when_any_bit(seccomp.argument(index), mask, stop)
            rules += when(NUMBER, [number], stop)
    _, architecture = _MACHINES[os.uname().machine]
    return [*when(ARCHITECTURE, [architecture], [*rules, *answer(ALLOW)]), *no_such_call]


def install(stops: Stops) -> int:
    """Filter this thread and the programs that it starts, permanently. Returns a listener."""
    system = os.uname()
    version = tuple(map(int, re.findall(r"\d+", system.release)[:2]))
    if system.machine not in _MACHINES or version < _OLDEST_LINUX:
        raise _unavailable(f"this is Linux {system.release} on {system.machine}")
    header = ctypes.byref(seccomp.Filter(_program(stops)))
    libc, word = ctypes.CDLL(None, use_errno=True), ctypes.c_long
    forgo_privileges()
    number = word(_numbers()["seccomp"])
    listener: int = libc.syscall(number, word(_SET_MODE_FILTER), word(_NEW_LISTENER), header)
    if listener < 0:
        raise _unavailable(f"seccomp failed here: {os.strerror(ctypes.get_errno())}")
    return listener


def _unavailable(reason: str) -> InputError:
    return InputError(
        f"a server cannot be kept inside its world, since {reason}. Use Linux 5.9 or later on "
        "x86_64 or aarch64, where seccomp's user notification is allowed."
    )


def calls(listener: int) -> Iterator[Call]:
    """Yield each call that the filter stops, until nothing is left under the filter."""
    names = {number: name for name, number in _numbers().items()}
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    while poller.poll()[0][1] & select.POLLIN:
        notice = bytearray(_NOTICE.size)
        try:
            fcntl.ioctl(listener, _RECEIVE, notice)
        except (FileNotFoundError, InterruptedError):
            continue
        yield Call(listener, notice, names)
