"""Counts CPU time across processes. It needs Linux, and `kernel.perf_event_paranoid` at most 2."""

import ctypes
import os
import struct
import sys

from worldline.hosts.native.x86_64 import NUMBERS


class FamilyClock:
    """The CPU time of this process and all that it starts. `wait` misses any that is not reaped."""

    _SOFTWARE, _TASK_CLOCK, _INHERIT, _UNPRIVILEGED = 1, 1, 1 << 1, 3 << 5  # perf_event_open(2)

    def __init__(self) -> None:
        flags = self._INHERIT | self._UNPRIVILEGED  # This clock counts the kernel's time even so.
        event = struct.pack("IIQ24xQ16x", self._SOFTWARE, 64, self._TASK_CLOCK, flags)
        call = ctypes.CDLL(None, use_errno=True).syscall
        self._descriptor = call(NUMBERS["perf_event_open"], event, 0, -1, -1, ctypes.c_ulong(0))
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), "cannot count CPU time")

    def seconds(self) -> float:
        return int.from_bytes(os.read(self._descriptor, 8), sys.byteorder) / 1e9
