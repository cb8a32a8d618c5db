"""Keeps code that is written in C off the real network and the real files, in a forked process.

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
import sys
from collections.abc import Iterable
from contextlib import closing, suppress

from worldline.machine import confinement, file_calls, landlock, seccomp
from worldline.machine.seccomp import FAIL, NUMBER, TRAP, answer, argument, when
from worldline.model.errors import Unsupported, place
from worldline.model.sources import is_engine_file, is_user_file

MAX_SECONDS = 120  # Of real time, for one world.

# By machine: its AUDIT_ARCH, and the numbers of socket, connect, epoll_create1 and epoll_pwait.
_SYSTEM_CALLS = {
    "x86_64": (seccomp.X86_64, 41, 42, 291, 281),
    "aarch64": (seccomp.AARCH64, 198, 203, 20, 22),
}
_ON_PARENT_DEATH = 1
_FRAME = re.compile(r'File "(.*)", line (\d+) in')


def confine_files(folders: Iterable[str], temporary: str) -> None:
    """Have the system itself refuse changes outside `folders`. It cannot be undone.

    Code in C then makes its temporary files in `temporary`.
    """
    landlock.restrict_writes(folders)
    file_calls.trap()
    os.environ["TMPDIR"] = temporary
    if (sqlite := sys.modules.get("_sqlite3")) is not None:  # It has read that variable already.
        quoted = confinement.unnamed_files().replace("'", "''")
        with closing(sqlite.connect(":memory:")) as database, suppress(sqlite.Error):
            database.execute(f"pragma temp_store_directory = '{quoted}'")


def confine_network() -> None:
    """Have the system end this process if it opens a real socket. It cannot be undone."""
    calls = _SYSTEM_CALLS.get(os.uname().machine)
    if sys.platform != "linux" or calls is None:
        return
    architecture, opens, connects, *queues = calls
    is_internet = when(argument(0), [socket.AF_INET, socket.AF_INET6], answer(TRAP))
    rules = when(NUMBER, queues, answer(TRAP)) + when(NUMBER, [opens], is_internet)
    # The C library tries a Unix socket for each user's name.
    seccomp.install(architecture, rules + when(NUMBER, [connects], answer(FAIL | errno.EACCES)))


def report_to(descriptor: int) -> None:
    """If this process dies by a signal, have it write its stack to `descriptor`."""
    faulthandler.enable(descriptor, all_threads=False)
    for number in (signal.SIGSYS, signal.SIGALRM):
        faulthandler.unregister(number)
        signal.signal(number, signal.SIG_DFL)
        faulthandler.register(number, descriptor, all_threads=False, chain=True)
    file_calls.handle_traps()


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_ON_PARENT_DEATH, ctypes.c_ulong(signal.SIGKILL))


def explain(report: str, number: int | None) -> Unsupported | str:
    """Say why a process died: as an error if it used the network, and otherwise as a phrase."""
    frames = _FRAME.findall(report)
    line = next((place(path, int(n)) for path, n in frames if is_user_file(path)), "")
    if number == signal.SIGSYS:
        inner = next((path for path, _ in frames if not is_engine_file(path)), "")
        library = "/".join(inner.split(os.sep)[-2:]) if not is_user_file(inner) else "an extension"
        where = f"{line}: " if line else ""
        return Unsupported(
            f"{where}{library} uses the network from C, which is not supported "
            "inside a world. Use a client that is written in Python, or a stand-in for it.",
            f"using the network from C, in {library}",
        )
    at = f" at {line}" if line else ""
    if number == signal.SIGALRM:
        return f"was still running after {MAX_SECONDS} s{at}"
    return f"was ended by {signal.Signals(number).name if number else 'a signal'}{at}"
