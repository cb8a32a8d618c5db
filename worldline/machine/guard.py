"""Keeps code that is written in C off the real network, in a process that Worldline has forked.

On Linux, a seccomp filter ends the process when it opens an Internet socket or an event queue of
its own. `faulthandler` then writes the Python stack, as it does for any fatal signal.
"""

from __future__ import annotations

import ctypes
import errno
import faulthandler
import os
import re
import signal
import socket
import struct
import sys

from worldline.model.errors import InputError, place
from worldline.model.sources import is_engine_file, is_user_file

MAX_SECONDS = 120  # Of real time, for one world.

# By machine: its AUDIT_ARCH, and the numbers of socket, connect, epoll_create1 and epoll_pwait.
_SYSTEM_CALLS = {
    "x86_64": (0xC000003E, 41, 42, 291, 281),
    "aarch64": (0xC00000B7, 198, 203, 20, 22),
}
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _TRAP, _FAIL = 0x7FFF0000, 0x00030000, 0x00050000
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER = 38, 22, 2
_FRAME = re.compile(r'File "(.*)", line (\d+) in')


def _program(arch: int, opens: int, connects: int, *queues: int) -> bytes:
    """Each step is a code, how far to jump if true and if false, and a value (`linux/filter.h`)."""
    steps = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 0, 8, arch),
        (_LOAD, 0, 0, 0),
        (_IF_EQUAL, 7, 0, queues[0]),
        (_IF_EQUAL, 6, 0, queues[1]),
        (_IF_EQUAL, 6, 0, connects),  # The C library tries a Unix socket for each user's name.
        (_IF_EQUAL, 0, 3, opens),
        (_LOAD, 0, 0, 16),
        (_IF_EQUAL, 2, 0, socket.AF_INET),
        (_IF_EQUAL, 1, 0, socket.AF_INET6),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _TRAP),
        (_RETURN, 0, 0, _FAIL | errno.EACCES),
    ]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


def confine() -> bool:
    """It cannot be undone. False if this system has no such filter."""
    calls = _SYSTEM_CALLS.get(os.uname().machine)
    if sys.platform != "linux" or calls is None:
        return False
    steps = ctypes.create_string_buffer(program := _program(*calls))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(steps))
    prctl, zeros = ctypes.CDLL(None).prctl, [ctypes.c_ulong(0)] * 3
    prctl(_NO_NEW_PRIVILEGES, ctypes.c_ulong(1), *zeros)
    return bool(prctl(_SET_SECCOMP, ctypes.c_ulong(_FILTER), header, *zeros[:2]) == 0)


def report_to(descriptor: int) -> None:
    """Have this process write there how it dies, if it does."""
    faulthandler.enable(descriptor, all_threads=False)
    for number in (signal.SIGSYS, signal.SIGALRM):
        faulthandler.unregister(number)
        signal.signal(number, signal.SIG_DFL)
        faulthandler.register(number, descriptor, all_threads=False, chain=True)


def explain(words: str, number: int | None) -> InputError | str:
    """Why a process died, from what it wrote and the signal: a refusal, or else a phrase."""
    frames = _FRAME.findall(words)
    line = next((place(path, int(n)) for path, n in frames if is_user_file(path)), "")
    if number == signal.SIGSYS:
        inner = next((path for path, _ in frames if not is_engine_file(path)), "")
        library = "/".join(inner.split(os.sep)[-2:]) if not is_user_file(inner) else "an extension"
        return InputError(
            f"{line}{': ' * bool(line)}{library} uses the network from C, which is not supported "
            "inside a world. Use a client that is written in Python, or a stand-in for it."
        )
    at = f" at {line}" * bool(line)
    if number == signal.SIGALRM:
        return f"was still running after {MAX_SECONDS} s{at}"
    return f"was ended by {signal.Signals(number).name if number else 'a signal'}{at}"
