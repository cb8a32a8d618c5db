"""Checks or records the changes to files that Python makes, from its audit events.

The events and their arguments are those of https://docs.python.org/3/library/audit_events.html.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from worldline.machine import audit, confinement, file_calls
from worldline.machine.ambient import state
from worldline.machine.confinement import Act, Attempt
from worldline.model.sources import is_engine_file, is_user_file

# For each event: what it does to a path, the path's position, and that of its `dir_fd`.
# An event does not say whether a call follows a last link, so both are checked.
_EVENTS: dict[str, list[tuple[Act, int, int | None]]] = {
    "open": [(Act.WRITE, 0, None)],
    "sqlite3.connect": [(Act.WRITE, 0, None)],
    "os.truncate": [(Act.WRITE, 0, None)],
    "os.mkdir": [(Act.MAKE, 0, 2)],
    "os.rmdir": [(Act.REMOVE, 0, 1)],
    "os.remove": [(Act.REMOVE, 0, 1)],
    "os.rename": [(Act.REMOVE, 0, 2), (Act.ALTER, 1, 3)],
    "os.link": [(Act.WRITE, 0, 2), (Act.ALTER, 0, 2), (Act.MAKE, 1, 3)],
    "os.symlink": [(Act.MAKE, 1, 2)],
    "os.chmod": [(Act.WRITE, 0, 2), (Act.ALTER, 0, 2)],
    "os.chown": [(Act.WRITE, 0, 3), (Act.ALTER, 0, 3)],
    "os.utime": [(Act.WRITE, 0, 3), (Act.ALTER, 0, 3)],
    "os.chflags": [(Act.WRITE, 0, None), (Act.ALTER, 0, None)],
    "os.setxattr": [(Act.WRITE, 0, None), (Act.ALTER, 0, None)],
    "os.removexattr": [(Act.WRITE, 0, None), (Act.ALTER, 0, None)],
}


class Recording:
    """What code that is not confined has done to files."""

    def __init__(self) -> None:
        self.changed: set[str] = set()  # Every path.
        self.made: list[str] = []  # Each folder that the user's own code asked for.


_recordings: list[Recording] = []


def listen() -> None:
    audit.listen(_EVENTS, _on_event)


def _attempts(event: str, arguments: tuple[Any, ...]) -> list[Attempt]:
    if event == "open":
        if isinstance(arguments[0], int) or not arguments[2] & file_calls.CHANGING_FLAGS:
            return []
    elif event == "sqlite3.connect":
        arguments = (_database_file(os.fsdecode(arguments[0])),)
    return [
        Attempt(act, _plain(arguments[path]), None if folder is None else arguments[folder])
        for act, path, folder in _EVENTS[event]
    ]


def _plain(path: Any) -> str | bytes | int:
    return path if isinstance(path, int) else os.fspath(path)


def _database_file(name: str) -> str:
    """The file that SQLite would open to write, or "". See https://sqlite.org/uri.html."""
    if name.startswith("file:"):
        uri = urlsplit(name)
        options = {key: values[-1] for key, values in parse_qs(uri.query).items()}
        is_in_memory = options.get("mode") == "memory" or options.get("vfs") == "memdb"
        is_read_only = options.get("mode") == "ro" or options.get("immutable") == "1"
        name = "" if is_in_memory or is_read_only else unquote(uri.path)
    return "" if name == ":memory:" else name


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if confinement.is_confined():
        is_os_open = event == "open" and arguments[1] is None
        if not (file_calls.are_trapped() or (is_os_open and state.thread is not None)):
            confinement.check(*_attempts(event, arguments))
    elif _recordings and state.thread is None:
        _record(_recordings[-1], event, _attempts(event, arguments))


@contextmanager
def recording() -> Iterator[Recording]:
    listen()
    _recordings.append(Recording())
    try:
        with confinement.confining(None):
            yield _recordings[-1]
    finally:
        _recordings.pop()


def _record(found: Recording, event: str, attempts: list[Attempt]) -> None:
    if not attempts or (asker := _asker()) is None:
        return
    found.changed.update(filter(None, map(confinement.changed_path, attempts)))
    if event == "os.mkdir" and is_user_file(asker):
        path = confinement.changed_path(attempts[0]._replace(act=Act.ALTER))
        # One that is there already may hold the user's data, unless it is empty.
        if path and (not os.path.lexists(path) or (os.path.isdir(path) and not os.listdir(path))):
            found.made.append(path)


def _asker() -> str | None:
    """The file of the code that called the standard library. None if Python is writing a .pyc."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and is_engine_file(path := frame.f_code.co_filename):
        if path.startswith("<frozen importlib"):
            return None
        frame = frame.f_back
    return frame and frame.f_code.co_filename
