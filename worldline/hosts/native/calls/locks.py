"""Locks on files. Linux keeps them, and a thread that waits tries again when one may be free."""

from __future__ import annotations

import errno
import fcntl
from collections.abc import Callable
from contextlib import suppress

from worldline.hosts.native.calls.table import Int, answers
from worldline.hosts.native.real_files import LOCKED_RANGE, RealFile, state_of
from worldline.hosts.native.tasks import Thread

_OF_A_PROCESS = (fcntl.F_GETLK, fcntl.F_SETLK, fcntl.F_SETLKW)
COMMANDS = (*_OF_A_PROCESS, fcntl.F_OFD_GETLK, fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW)


def _holder(thread: Thread, descriptor: int) -> int:
    """The supervisor's descriptor that holds the locks of an open file."""
    if descriptor not in thread.table and thread.is_a_file(descriptor):
        thread.table.install(descriptor, RealFile(state_of(thread.tracee.pid, descriptor).flags))
    return thread.described(descriptor, RealFile).open_for_locks(thread.link_to(descriptor))


def _lock(thread: Thread, attempt: Callable[[], object], waits: bool) -> int:
    def is_taken() -> bool:
        with suppress(BlockingIOError):
            attempt()
            return True
        return False

    thread.offer_preemption("a file's lock")
    locks = thread.tree.file_locks
    if not (thread.wait(is_taken, [locks]) if waits else is_taken()):
        thread.idle()
        return -errno.EAGAIN
    locks.wake()
    return 0


@answers("flock")
def flock(thread: Thread, descriptor: Int, how: Int) -> int:
    def attempt() -> None:
        fcntl.flock(_holder(thread, descriptor), how | fcntl.LOCK_NB)

    return _lock(thread, attempt, not how & fcntl.LOCK_NB)


def lock_range(thread: Thread, descriptor: int, command: int, address: int) -> int:
    def attempt(command: int) -> None:
        if command in _OF_A_PROCESS:
            thread.tracee.call(None, descriptor, command)
        else:
            asked = thread.memory.read(address, LOCKED_RANGE.size)
            thread.memory.write(address, fcntl.fcntl(_holder(thread, descriptor), command, asked))

    if command in (fcntl.F_GETLK, fcntl.F_OFD_GETLK):
        attempt(command)
        *found, real = LOCKED_RANGE.unpack(thread.memory.read(address, LOCKED_RANGE.size))
        holders = (each.pid for each in thread.tree.living() if each.real_pid == real)
        thread.memory.write(address, LOCKED_RANGE.pack(*found, next(holders, min(real, 0))))
        return 0
    at_once = fcntl.F_SETLK if command in _OF_A_PROCESS else fcntl.F_OFD_SETLK
    return _lock(thread, lambda: attempt(at_once), command != at_once)
