"""`flock`, `lockf` and the locks of `fcntl`, which wait in virtual time.

Each is a real lock, so that it holds between commands too, and is taken without blocking. A record
lock belongs to a process, but several of a world's processes may run in one real one. So each takes
its record locks through an open file description of its own. See flock(2) and fcntl_locking(2).
"""

from __future__ import annotations

import errno
import fcntl
import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from worldline.machine import tracking
from worldline.machine.ambient import outside
from worldline.machine.file_status import Key, key_of
from worldline.machine.native import original
from worldline.machine.threads import Thread
from worldline.model.assumptions import SHARED_FILES
from worldline.model.effects import Effect, FileLock

_RANGE = struct.Struct("hhqqi4x")  # `struct flock`: a kind, whence, start, length and pid.
_KINDS = {fcntl.LOCK_SH: fcntl.F_RDLCK, fcntl.LOCK_EX: fcntl.F_WRLCK, fcntl.LOCK_UN: fcntl.F_UNLCK}
_TEST, _SET, _WAIT = 36, 37, 38  # Linux's F_OFD_GETLK, F_OFD_SETLK and F_OFD_SETLKW.
_FOR_A_DESCRIPTION = {fcntl.F_GETLK: _TEST, fcntl.F_SETLK: _SET, fcntl.F_SETLKW: _WAIT}
_real_flock, _real_fcntl = original(fcntl.flock), original(fcntl.fcntl)


class Owner(Protocol):
    def tell(self, effect: Effect) -> None: ...
    def note(self, what: str) -> None: ...


class FileLocks:
    """One process's locks."""

    def __init__(self, process: Owner) -> None:
        self._process = process
        self._is_shared: dict[Key, bool] = {}  # For each file that it has locked.
        self._descriptors: dict[int, Key] = {}  # The program's own that may hold a lock.
        self._records: dict[Key, int] = {}  # The descriptor that holds its record locks on a file.
        self._waiting: list[Thread] = []
        self.held_from_c: dict[int, Callable[[], None]] = {}  # How to let go of each of SQLite's.

    def take(self, thread: Thread, number: int, attempt: Callable[[], Any], waits: bool) -> Any:
        """Call `attempt`, and if it `waits`, call it again whenever a lock may have been freed."""
        with outside():
            key = self._descriptors[number] = key_of(os.fstat(number))
        may_hold, tracker = key in self._is_shared, tracking.current()
        self._is_shared[key] = not (tracker and tracker.file_at(number))
        if self._is_shared[key]:
            self._process.note(SHARED_FILES)
        while True:
            try:
                return attempt()
            except BlockingIOError:
                if not waits:
                    thread.spin()
                    raise
            finally:
                if may_hold:  # Even an attempt that fails gives up the `flock` that it converts.
                    self._freed(key)
            if self._is_shared[key]:
                self._process.tell(FileLock(is_waiting=True))
            may_hold = False
            self._waiting.append(thread)
            try:
                thread.park(None, "a lock on a file")
            finally:
                self._waiting.remove(thread)

    def record_descriptor(self, number: int) -> int:
        with outside():
            if (key := key_of(os.fstat(number))) not in self._records:
                try:
                    self._records[key] = os.open(f"/proc/self/fd/{number}", os.O_RDWR)
                except OSError:
                    self._records[key] = os.dup(number)
        return self._records[key]

    def close(self, number: int, close: Callable[[], None]) -> None:
        """To close any descriptor of a file frees all of the process's record locks on it."""
        key = None
        if self._is_shared:
            with outside(), suppress(OSError):
                key = key_of(os.fstat(number))
        self._descriptors.pop(number, None)
        close()
        if key is not None and key in self._is_shared:
            self._close_record(key)
            self._freed(key)

    def _close_record(self, key: Key) -> None:
        if key in self._records:
            with outside():
                os.close(self._records.pop(key))

    def _freed(self, key: Key) -> None:
        self.wake()
        if self._is_shared[key]:
            self._process.tell(FileLock(is_waiting=False))

    def wake(self) -> None:
        for thread in self._waiting:
            thread.wake()

    def release(self) -> None:
        """Free every lock, since the process has ended."""
        for number, key in self._descriptors.items():
            with outside(), suppress(OSError):
                if key_of(os.fstat(number)) == key:
                    _real_flock(number, fcntl.LOCK_UN)
                    if sys.platform == "linux":
                        _real_fcntl(number, _SET, _RANGE.pack(fcntl.F_UNLCK, 0, 0, 0, 0))
        while self.held_from_c:
            self.held_from_c.popitem()[1]()
        for key in [*self._records]:
            self._close_record(key)
        if any(self._is_shared.values()):
            self._process.tell(FileLock(is_waiting=False))
        self._descriptors, self._is_shared = {}, {}


def descriptor_of(file: Any) -> int:
    return file if isinstance(file, int) else int(file.fileno())


def flock(thread: Thread, file: Any, operation: int, /) -> None:
    number, waits = descriptor_of(file), not operation & fcntl.LOCK_NB
    locks: FileLocks = thread.process.file_locks
    locks.take(thread, number, lambda: _real_flock(number, operation | fcntl.LOCK_NB), waits)


def lockf(
    thread: Thread, file: Any, command: int, length: int = 0, start: int = 0, whence: int = 0, /
) -> None:
    if (kind := _KINDS.get(command & ~fcntl.LOCK_NB)) is None:
        raise ValueError("unrecognized lockf argument")
    waiting = fcntl.F_SETLK if command & fcntl.LOCK_NB else fcntl.F_SETLKW
    control(thread, file, waiting, _RANGE.pack(kind, whence, start, length, 0))


def control(thread: Thread, file: Any, command: int, argument: Any = 0, /) -> Any:
    """`fcntl.fcntl`, on Linux."""
    asked = _FOR_A_DESCRIPTION.get(command, command)
    if asked not in (_TEST, _SET, _WAIT) or isinstance(argument, int):
        return _real_fcntl(file, command, argument)
    locks: FileLocks = thread.process.file_locks
    number = holder = descriptor_of(file)
    given = bytes(argument)
    kind, whence, start, length, _ = _RANGE.unpack_from(given + bytes(_RANGE.size))
    if command != asked:
        refused = {fcntl.F_RDLCK: os.O_WRONLY, fcntl.F_WRLCK: os.O_RDONLY}.get(kind)
        if asked != _TEST and _real_fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == refused:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        if whence == os.SEEK_CUR:
            whence, start = os.SEEK_SET, start + os.lseek(number, 0, os.SEEK_CUR)
        holder = locks.record_descriptor(number)
    packed = _RANGE.pack(kind, whence, start, length, 0)
    if asked == _TEST:
        return (_real_fcntl(holder, _TEST, packed) + given[_RANGE.size :])[: len(given)]
    locks.take(thread, number, lambda: _real_fcntl(holder, _SET, packed), asked == _WAIT)
    return given
