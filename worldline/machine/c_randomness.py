"""Seeds what an extension in C or Rust draws from getrandom(2), such as a password's salt.

Only a command's interpreter traps the call. A call with flags is left alone, since runtimes seed
their hash tables that way, whenever they are first used.
"""

from __future__ import annotations

import ctypes
import os
from random import Random

from worldline.api.context import seeded
from worldline.machine import ambient, seccomp
from worldline.machine.seccomp import NUMBER, TRAP, answer, argument, when

GETRANDOM = 318  # On x86-64.


def trap() -> None:
    """It cannot be undone. `file_calls.py` must be handling traps."""
    seccomp.install(seccomp.X86_64, when(NUMBER, [GETRANDOM], when(argument(2), [0], answer(TRAP))))


def fill(address: int, size: int) -> int:
    """Each tick and size has a stream of its own, since a library may seed itself after a fork."""
    if (thread := ambient.state.thread) is None or ambient.is_importing():
        with ambient.outside():
            data = os.getrandom(size, os.GRND_NONBLOCK)
    else:
        process, stream = thread.process, (thread.scheduler.tick, size)
        process.c_draws[stream] += 1
        name = f"{process.name} {stream} {process.c_draws[stream]}"
        data = Random(seeded(name, process.port.start.seed)).randbytes(size)
    ctypes.memmove(address, data, len(data))
    return len(data)
