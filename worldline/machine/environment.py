"""Give each process its own environment and working folder, and its own home and TMPDIR."""

from __future__ import annotations

import ctypes
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any

from worldline.machine.ambient import outside, state
from worldline.machine.native import Attributes, Change, Redirect, original
from worldline.machine.threads import either

_tempfile: Any = tempfile
_putenv, _unsetenv, _chdir, _fchdir, _open, _close = map(
    original, (os.putenv, os.unsetenv, os.chdir, os.fchdir, os.open, os.close)
)
_getenv = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))


class Environment(dict[bytes, bytes]):
    """One process's variables. Its disk is made only when it asks for one that names it."""

    def __init__(self, places: Callable[[], dict[bytes, bytes]]) -> None:
        super().__init__(vars(os.environ)["_data"])
        self.update({b"HOME": b"", b"TMPDIR": b""})
        self._places, self._unread = places, {b"HOME", b"TMPDIR"}

    def __getitem__(self, name: bytes) -> bytes:
        if name in self._unread and name in self:
            self[name] = self._places()[name]
        return super().__getitem__(name)

    def __setitem__(self, name: bytes, value: bytes) -> None:
        self._unread.discard(name)
        super().__setitem__(name, value)


class Surroundings:
    """What a process has changed of the real environment and working folder, which C code reads.

    Its own are in place during its turns, inside `with`. The real ones are between them.
    """

    def __init__(self) -> None:
        # Each holds the side that is not in place.
        self._variables: dict[bytes, bytes | None] = {}
        self._folder: int | None = None  # A descriptor, so that it follows a rename.

    def _exchange(self, *exception: object) -> None:
        for name, value in self._variables.items():
            self._variables[name] = _getenv(name)
            _unsetenv(name) if value is None else _putenv(name, value)
        if b"TZ" in self._variables:
            time.tzset()
        if (folder := self._folder) is not None:
            self._folder = _working_folder()
            _fchdir(folder)
            _close(folder)

    __enter__ = __exit__ = _exchange

    def set_variable(self, name: Any, *value: Any) -> None:
        """With no value, remove it."""
        before = _getenv(key := os.fsencode(name))
        _putenv(key, *value) if value else _unsetenv(key)
        self._variables.setdefault(key, before)

    def change_folder(self, path: Any) -> None:
        if self._folder is None:
            self._folder = _working_folder()
        _chdir(path)

    def close(self) -> None:
        if self._folder is not None:
            _close(self._folder)
        self._folder = None


def _working_folder() -> int:
    with outside():
        return int(_open(os.curdir, getattr(os, "O_PATH", os.O_RDONLY)))


def _variables(environ: Any) -> Any:
    return vars(environ)["_data"] if state.thread is None else state.thread.process.environment()


def changes() -> list[Change]:
    """Give each process its own environment and its own temporary folder."""

    def own_folder(thread: Any) -> str:
        return os.environ.get("TMPDIR") or os.fsdecode(thread.process.folder_variables()[b"TMPDIR"])

    def set_variable(thread: Any, name: Any, *value: Any) -> None:
        thread.process.surroundings.set_variable(name, *value)

    def change_folder(thread: Any, path: Any) -> None:
        thread.process.surroundings.change_folder(path)

    return [
        Redirect(os.putenv, either(_putenv, set_variable)),
        Redirect(os.unsetenv, either(_unsetenv, set_variable)),
        Redirect(os.chdir, either(_chdir, change_folder)),
        Redirect(os.fchdir, either(_fchdir, change_folder)),
        Attributes(type(os.environ), _data=property(_variables, lambda *_: None)),
        Attributes(
            tempfile,
            _gettempdir=either(_tempfile._gettempdir, own_folder),
            _get_candidate_names=either(
                _tempfile._get_candidate_names, lambda thread: thread.process.temporary_names
            ),
        ),
    ]
