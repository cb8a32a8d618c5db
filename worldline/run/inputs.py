"""Digests the files and values that a scenario read, so that a search can tell if they changed."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from worldline.machine import audit
from worldline.memory.fingerprint import Outline
from worldline.memory.layouts import Uncaptured
from worldline.model.sources import is_user_file

Files = tuple[tuple[str, str], ...]  # Each path, with a digest of what it held.

MAX_OUTLINED_PARTS = 2_000_000
_NOT_DATA = ("/proc/", "/dev/", "/sys/")
_recordings: list[dict[str, bool]] = []  # For each path, whether it was only read.


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _recordings and not isinstance(arguments[0], int):
        path = os.path.abspath(os.fsdecode(arguments[0]))
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        for opened in _recordings:
            opened[path] = opened.get(path, True) and not writes


@contextmanager
def recording() -> Iterator[dict[str, bool]]:
    """Note each file that is opened. `paths` says which of them count."""
    audit.listen(("open", "sqlite3.connect"), _on_audit)
    _recordings.append({})
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def paths(opened: dict[str, bool], of_commands: Iterable[str] = ()) -> tuple[str, ...]:
    """The data files that were read, and a command's source. The scenario's is left out."""
    read = (path for path, only_read in opened.items() if only_read and is_user_file(path))
    data = (p for p in read if not p.endswith((".py", ".pyc")) and not p.startswith(_NOT_DATA))
    return tuple(sorted({*data, *of_commands}))


def digests(read: Iterable[str]) -> Files:
    """Call it in a process that lasts, since that remembers each file's digest."""
    return tuple([(path, _digest(path)) for path in read])


def _digest(path: str) -> str:
    with suppress(OSError):
        if os.path.isfile(path):
            status = os.stat(path)
            return _digest_of_version(path, status.st_size, status.st_ctime_ns)
    return "no file"


@functools.lru_cache(maxsize=1024)
def _digest_of_version(path: str, *version: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def changed_files(files: Iterable[tuple[str, str]]) -> list[str]:
    return sorted({path for path, digest in set(files) if _digest(path) != digest})


def values_digest(values: Iterable[Any]) -> str:
    """A digest that is the same in every process. Values that cannot be read are left out."""
    total = hashlib.sha256()
    for value in values:
        with suppress(Uncaptured):
            total.update(ascii(Outline(room=MAX_OUTLINED_PARTS).of(value)).encode())
    return total.hexdigest()
