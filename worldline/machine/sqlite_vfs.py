"""The layer under SQLite, through which it gets the world's clock and shows its writes and syncs.

It is a shim over the default VFS. The layouts are those of `sqlite3_vfs` and `sqlite3_io_methods`
in `sqlite3.h`.
"""

from __future__ import annotations

import _sqlite3
import ctypes
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from random import Random
from typing import Any

from worldline.machine import tracking
from worldline.machine.ambient import state
from worldline.machine.native import keep

# Places, in words.
_NAME, _OPEN, _DELETE, _RANDOMNESS, _TIME, _VFS_WORDS = 3, 5, 6, 13, 17, 21
_WRITE, _TRUNCATE, _SYNC, _METHOD_WORDS = 3, 4, 5, 19
_UNIX_EPOCH_MS = 210_866_760_000_000  # Since the start of the Julian period.
_library = ctypes.PyDLL(getattr(_sqlite3, "__file__", None))
_paths: dict[int, str] = {}  # By the address of each `sqlite3_file`.
_tables: dict[int, Any] = {}  # By the address of the real methods.


def _copy(address: int, words: int) -> Any:
    return (c_size_t * words)(*(c_size_t * words).from_address(address))


def _wrap(table: Any, place: int, wrapper: Callable[..., int], *arguments: Any) -> None:
    signature = ctypes.PYFUNCTYPE(c_int, c_void_p, *arguments)
    real = signature(table[place])
    callback = signature(lambda *args: wrapper(real, *args))
    keep(callback)  # A connection may be closed as Python exits.
    table[place] = ctypes.cast(callback, c_void_p).value


def _open(real: Any, vfs: int, name: int | None, file: int, *rest: Any) -> int:
    if name is None or (tracker := tracking.current()) is None:
        return int(real(vfs, name, file, *rest))
    path = _paths[file] = os.fsdecode(ctypes.string_at(name))
    tracker.ignored.add(os.path.basename(path) + "-shm")  # It is rebuilt after a crash.
    with tracker.changing(path):
        status = int(real(vfs, name, file, *rest))
    if (methods := c_size_t.from_address(file)).value:
        if methods.value not in _tables:
            keep(table := _tables.setdefault(methods.value, _copy(methods.value, _METHOD_WORDS)))
            _wrap(table, _WRITE, _write, c_void_p, c_int, c_int64)
            _wrap(table, _TRUNCATE, _truncate, c_int64)
            _wrap(table, _SYNC, _sync, c_int)
        methods.value = ctypes.addressof(_tables[methods.value])
    return status


def _write(real: Any, file: int, data: int, size: int, offset: int) -> int:
    if (tracker := tracking.current()) is not None:
        tracker.look()
    status = int(real(file, data, size, offset))
    if tracker and not status and (inode := tracker.inode_at(_paths[file])) is not None:
        tracker.wrote(inode, offset, ctypes.string_at(data, size))
    return status


def _truncate(real: Any, file: int, size: int) -> int:
    if (tracker := tracking.current()) is None:
        return int(real(file, size))
    with tracker.changing(_paths[file]):
        return int(real(file, size))


def _sync(real: Any, file: int, flags: int) -> int:
    """SQLite syncs the folder too, the first time that it syncs a journal."""
    if (tracker := tracking.current()) is not None and os.path.exists(_paths[file]):
        tracker.sync(_paths[file])
        tracker.sync(os.path.dirname(_paths[file]))
    return 0


def _delete(real: Any, vfs: int, name: bytes, syncs: int) -> int:
    """The removal of a journal is its commit, and is taken to be durable at once."""
    if (tracker := tracking.current()) is None:
        return int(real(vfs, name, syncs))
    with tracker.changing(name):
        status = int(real(vfs, name, 0))
    tracker.sync(os.path.dirname(os.fsdecode(name)))
    return status


def _randomness(real: Any, vfs: int, size: int, out: int) -> int:
    if state.thread is None:
        return int(real(vfs, size, out))
    process = state.thread.process
    seed = f"{process.name} {process.stack.epoch} {process.databases_opened}"
    ctypes.memmove(out, Random(seed).randbytes(size), size)
    return size


def _time(real: Any, vfs: int, out: int) -> int:
    if state.thread is None:
        return int(real(vfs, out))
    c_int64.from_address(out).value = _UNIX_EPOCH_MS + state.thread.process.wall_clock() // 10**6
    return 0


class Shim:
    """A build of SQLite that hides its symbols gets none, and its files count as durable."""

    def __init__(self) -> None:
        self._real = self._vfs = None
        if hasattr(_library, "sqlite3_vfs_find"):
            _library.sqlite3_vfs_find.restype = c_void_p
            self._real = c_void_p(_library.sqlite3_vfs_find(None))
            keep(vfs := _copy(self._real.value or 0, _VFS_WORDS))
            keep(name := ctypes.create_string_buffer(b"worldline"))
            self._vfs, vfs[_NAME] = vfs, ctypes.addressof(name)
            _wrap(vfs, _OPEN, _open, c_void_p, c_void_p, c_int, c_void_p)
            _wrap(vfs, _DELETE, _delete, c_char_p, c_int)
            _wrap(vfs, _RANDOMNESS, _randomness, c_int, c_void_p)
            _wrap(vfs, _TIME, _time, c_void_p)

    def apply(self) -> None:
        if self._vfs is not None:
            _library.sqlite3_vfs_register(self._vfs, 1)

    def undo(self) -> None:
        if self._vfs is not None:
            _library.sqlite3_vfs_register(self._real, 1)
            self.reseed()

    def reseed(self) -> None:
        if self._vfs is not None:
            _library.sqlite3_randomness(0, None)
