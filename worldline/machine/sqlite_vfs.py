"""A layer under SQLite that gives it the world's clock, and reports its writes and syncs.

It is a shim over the default VFS. The layouts are those of `sqlite3_vfs` and `sqlite3_io_methods`
in `sqlite3.h`.
"""

from __future__ import annotations

import _sqlite3
import ctypes
import os
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from worldline.machine import confinement, tracking
from worldline.machine.ambient import state
from worldline.machine.native import keep_forever
from worldline.machine.tracking import Cause, changing

# Offsets in those two structures, in machine words.
_NAME, _OPEN, _DELETE, _RANDOMNESS, _TIME, _VFS_WORDS = 3, 5, 6, 13, 17, 21
_CLOSE, _WRITE, _TRUNCATE, _SYNC, _UNLOCK = 1, 3, 4, 5, 8
_MAP_INDEX, _LOCK_INDEX, _UNMAP_INDEX, _METHOD_WORDS = 13, 14, 16, 19
_READ_WRITE, _CREATE, _CANNOT_OPEN = 0x2, 0x4, 14
_JOURNALS = 0x800 | 0x4000 | 0x80000  # A rollback journal, a super-journal or a write-ahead log.
_INDEX_LOCKS, _UNLOCK_SHARED = 8, 1 | 4
_UNIX_EPOCH_MS = 210_866_760_000_000  # Since the start of the Julian period.
_library = ctypes.PyDLL(getattr(_sqlite3, "__file__", None))
_tables: dict[int, Any] = {}  # By the address of the real methods.


@dataclass
class _File:
    path: str
    process: Any  # The `Process` that opened it.
    is_new_journal: bool  # Until it is first synced.
    has_index: bool = False


_files: dict[int, _File] = {}  # By the address of each `sqlite3_file`.


def _copy(address: int, words: int) -> Any:
    return (c_size_t * words)(*(c_size_t * words).from_address(address))


def _signature(*arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(c_int, c_void_p, *arguments)


def _wrap(table: Any, place: int, wrapper: Callable[..., int], *arguments: Any) -> None:
    signature = _signature(*arguments)
    real = signature(table[place])

    def call(*args: Any) -> int:
        if (tracker := tracking.current()) is None:
            return wrapper(real, *args)
        tracker.is_called_from_c = True
        try:
            return wrapper(real, *args)
        finally:
            tracker.is_called_from_c = False

    keep_forever(callback := signature(call))  # A connection may be closed as Python exits.
    table[place] = ctypes.cast(callback, c_void_p).value


def _open(real: Any, vfs: int, name: int | None, file: int, flags: int, out: int) -> int:
    path = os.fsdecode(ctypes.string_at(name)) if name else ""
    try:  # This sees ATTACH and VACUUM INTO too.
        with changing(path if flags & _READ_WRITE else ""):
            status = int(real(vfs, name, file, flags, out))
    except PermissionError:
        c_size_t.from_address(file).value = 0  # It has no methods, so it is not closed.
        return _CANNOT_OPEN
    methods = c_size_t.from_address(file)
    if path and methods.value and (tracker := tracking.current()):
        tracker.ignored.add(os.path.basename(path) + "-shm")  # It is rebuilt after a crash.
        _files[file] = _File(
            path, state.thread.process, bool(flags & _CREATE and flags & _JOURNALS)
        )
        methods.value = ctypes.addressof(_wrapped(methods.value))
        if confinement.is_shared(path):
            state.thread.process.file_locks.held_from_c[file] = partial(_unlock, file)
    return status


def _wrapped(methods: int) -> Any:
    if methods not in _tables:
        keep_forever(table := _tables.setdefault(methods, _copy(methods, _METHOD_WORDS)))
        _wrap(table, _CLOSE, _close)
        _wrap(table, _WRITE, _write, c_void_p, c_int, c_int64)
        _wrap(table, _TRUNCATE, _truncate, c_int64)
        _wrap(table, _SYNC, _sync, c_int)
        if table[_MAP_INDEX]:
            _wrap(table, _MAP_INDEX, _map_index, c_int, c_int, c_int, c_void_p)
            _wrap(table, _UNMAP_INDEX, _unmap_index, c_int)
    return _tables[methods]


def _close(real: Any, file: int) -> int:
    _files.pop(file).process.file_locks.held_from_c.pop(file, None)
    return int(real(file))


def _unlock(file: int) -> None:
    """Let go of its locks, and write nothing: its process has died."""
    table = (c_size_t * _METHOD_WORDS).from_address(c_size_t.from_address(file).value)
    for slot in range(_INDEX_LOCKS) if _files[file].has_index else ():
        _signature(c_int, c_int, c_int)(table[_LOCK_INDEX])(file, slot, 1, _UNLOCK_SHARED)
    _signature(c_int)(table[_UNLOCK])(file, 0)


def _write(real: Any, file: int, data: int, size: int, offset: int) -> int:
    path = _files[file].path
    if (tracker := tracking.current()) is None or (own := tracker.file_at(path)) is None:
        with changing(path):
            return int(real(file, data, size, offset))
    tracker.scan()
    if not (status := int(real(file, data, size, offset))):
        tracker.wrote(own, path, offset, ctypes.string_at(data, size))
    return status


def _truncate(real: Any, file: int, size: int) -> int:
    with changing(_files[file].path):
        return int(real(file, size))


def _sync(real: Any, file: int, flags: int) -> int:
    """As `unixSync` does, sync the folder too, the first time that a new journal is synced."""
    opened = _files[file]
    if (tracker := tracking.current()) is not None:
        tracker.sync(opened.path)
        if opened.is_new_journal:
            opened.is_new_journal = False
            tracker.sync(os.path.dirname(opened.path))
    return 0


def _map_index(real: Any, file: int, *rest: Any) -> int:
    """The index of a write-ahead log is in a file that SQLite opens without `_open`."""
    _files[file].has_index = True
    with changing(_index_of(file)):
        return int(real(file, *rest))


def _unmap_index(real: Any, file: int, deletes: int) -> int:
    _files[file].has_index = False
    with changing(_index_of(file)):
        return int(real(file, deletes))


def _index_of(file: int) -> str:
    path = _files[file].path + "-shm"
    return path if confinement.may_change(path) else ""


def _delete(real: Any, vfs: int, name: bytes, syncs: int) -> int:
    """Only under `synchronous=EXTRA` does SQLite sync the removal of a journal, which commits."""
    if (tracker := tracking.current()) is None:
        return int(real(vfs, name, syncs))
    path = os.fsdecode(name)
    with changing(path if confinement.may_change(path) else "", Cause.COMMIT):
        status = int(real(vfs, name, 0))
    if syncs & 1:
        tracker.sync(os.path.dirname(path))
    return status


def _randomness(real: Any, vfs: int, size: int, out: int) -> int:
    if state.thread is None:
        return int(real(vfs, size, out))
    process = state.thread.process
    seed = f"{process.name} {process.epoch} {process.databases_opened}"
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
            keep_forever(vfs := _copy(self._real.value or 0, _VFS_WORDS))
            keep_forever(name := ctypes.create_string_buffer(b"worldline"))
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
