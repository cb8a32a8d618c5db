"""Which real files the code in a world may change: those on its own disk, and in its scenario's
folders. An attempt on any other fails with EACCES, and ends the world as UNKNOWN.

`file_events.py` reports the attempts that Python makes, and `file_calls.py` those made from C.
"""

from __future__ import annotations

import errno
import functools
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from worldline.machine.ambient import outside, state
from worldline.machine.landlock import DEVICES
from worldline.model import scratch
from worldline.model.assumptions import OWN_FILES, SHARED_FILES
from worldline.model.errors import REAL_FILE, Mistake, Unsupported, caller

_SEMAPHORES = "/dev/shm/sem."  # Where sem_open(3) keeps them. They are for other processes.
_ADVICE = (
    "Give it a path under wl.folder() or $WORLDLINE_FOLDER, or in a folder that the scenario "
    "makes, as with tempfile.mkdtemp()."
)


class Act(Enum):
    WRITE = auto()  # Change a file's content or its metadata, following a last link.
    MAKE = auto()  # Add a name, which fails if it is there.
    REMOVE = auto()  # Take a name away, which fails if it is not there.
    ALTER = auto()  # Replace a name, or change a link itself.


class Attempt(NamedTuple):
    act: Act
    path: str | bytes | int  # An int is a descriptor.
    folder: int | None = None  # The descriptor of the folder that a relative path starts from.


class _Rules:
    folders: tuple[str, ...] | None = None  # The scenario's. None while nothing is confined.
    unnamed_files: str | None = None
    refusal: Mistake | None = None  # The first refusal of a plain role. A process keeps its own.


_rules = _Rules()


@contextmanager
def confining(folders: Iterable[str] | None) -> Iterator[None]:
    """Confine what runs in a world to its own disk and these folders. None lifts it."""
    saved = _rules.folders, sys.dont_write_bytecode
    _rules.folders = None if folders is None else tuple(folders)
    sys.dont_write_bytecode = sys.dont_write_bytecode or folders is not None
    try:
        yield
    finally:
        _rules.folders, sys.dont_write_bytecode = saved


def is_confined() -> bool:
    return _rules.folders is not None and state.running


def unnamed_files() -> str:
    """A folder for SQLite's temporary files, which it removes as soon as it has opened them."""
    _rules.unnamed_files = os.path.join(scratch.root(), "unnamed")
    os.makedirs(_rules.unnamed_files, exist_ok=True)
    return _rules.unnamed_files


def take_refusal() -> Mistake | None:
    """What a plain role has been refused since the last call."""
    refusal, _rules.refusal = _rules.refusal, None
    return refusal


def check(*attempts: Attempt) -> None:
    """Raise PermissionError if the running code may not do one of these. Else tell its tracker."""
    if not is_confined():
        return
    thread = state.thread
    disk = thread and thread.process.folder
    for attempt in attempts:
        with outside():
            path = changed_path(attempt)
        if path is None or os.path.dirname(path) == _rules.unnamed_files:
            continue
        if path == _rules.unnamed_files and attempt.act is Act.WRITE:
            continue  # A recent SQLite opens the folder itself, to get a file with no name.
        if disk and is_beneath(path, disk.places):
            thread.process.note(OWN_FILES)
            thread.process.tracker.suspect(path)
        elif not is_shared(path):
            raise _refuse(path)
        elif thread is not None:
            thread.process.note(SHARED_FILES)
            thread.process.disk()
            for changed in filter(is_shared, (path, os.path.dirname(path))):
                thread.process.tracker.suspect_shared(changed)


def is_shared(path: str) -> bool:
    """Whether a real path is in a folder of the scenario's."""
    return is_beneath(path, _rules.folders or ())


def has_shared_device(status: os.stat_result) -> bool:
    """A quick test that a file could be in a folder of the scenario's."""
    return status.st_dev in _devices_of(_rules.folders or ())


@functools.lru_cache(maxsize=8)
def _devices_of(folders: tuple[str, ...]) -> set[int]:
    """A folder that is missing will be made on the device of the nearest one that is there."""
    paths = ((Path(folder), *Path(folder).parents) for folder in folders)
    with outside():
        return {next(filter(os.path.exists, each)).stat().st_dev for each in paths}


def may_change(path: str) -> bool:
    disk = state.thread and state.thread.process.folder
    folders = (*(_rules.folders or ()), *(disk.places if disk else ()))
    with outside():
        return is_beneath(os.path.realpath(path), folders)


def _refuse(path: str) -> PermissionError:
    thread, line = state.thread, caller()
    who = "a role" if thread is None else thread.process.name
    where = f"{line}: " if line else ""
    reason = f"{where}{who} tried to change {path}, which is outside the world. {_ADVICE}"
    if thread is not None:  # The code may catch the error and carry on. This still ends it.
        is_semaphore = path.startswith(_SEMAPHORES) and thread.process.spec.is_command
        error = Unsupported(reason, "a semaphore") if is_semaphore else Mistake(REAL_FILE, reason)
        thread.scheduler.errors.insert(0, error)
    elif _rules.refusal is None:
        _rules.refusal = Mistake(REAL_FILE, reason)
    return PermissionError(errno.EACCES, "A world may not change this file", path)


def is_beneath(path: str, folders: Iterable[str]) -> bool:
    return any(path == folder or path.startswith(folder + os.sep) for folder in folders)


def changed_path(attempt: Attempt) -> str | None:
    """The real path that it would change. None if it would change nothing that lasts."""
    act, given, folder = attempt
    if isinstance(given, int):
        return _path_of_descriptor(given)
    path = os.fsdecode(given)
    if not path or "\0" in path:
        return None
    if folder is not None and folder >= 0 and not os.path.isabs(path):
        path = os.path.join(_name_of_descriptor(folder) or "", path)
    if act is Act.WRITE:
        return None if _is_stream(path) else os.path.realpath(path)
    if act is not Act.ALTER and os.path.lexists(path) == (act is Act.MAKE):
        return None
    parent, name = os.path.split(path)
    if name in ("", os.curdir, os.pardir):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(parent), name)


def _is_stream(path: str) -> bool:
    """Whether it is a device such as /dev/null, or this process's own output."""
    return os.path.normpath(path) in (*DEVICES, "/dev/stdout", "/dev/stderr")


def descriptors() -> Iterable[int]:
    """Each descriptor that may be open. The gate's sandbox does not list them."""
    return map(int, os.listdir("/dev/fd")) if os.path.isdir("/dev/fd") else range(1_024)


def _path_of_descriptor(descriptor: int) -> str | None:
    with suppress(OSError):
        status = os.fstat(descriptor)
        is_file = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
        if is_file and status.st_nlink and not _is_output(status):
            return _name_of_descriptor(descriptor)
    return None


def _is_output(status: os.stat_result) -> bool:
    return any(os.path.samestat(status, os.fstat(descriptor)) for descriptor in (1, 2))


def _name_of_descriptor(descriptor: int) -> str | None:
    """None for a file in the gate's sandbox, which has no /proc and no real file to change."""
    if os.path.isdir("/proc/self/fd"):
        return os.path.realpath(f"/proc/self/fd/{descriptor}")
    if sys.platform == "linux":
        return _name_of_folder(descriptor)
    import fcntl

    return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])


def _name_of_folder(descriptor: int) -> str | None:
    with suppress(OSError), chdir(descriptor):
        return os.getcwd()
    return None
