"""Append a search's outcomes to a file, so that the search can be resumed.

A strategy is a pure function of its outcomes. Feeding them back rebuilds its frontier exactly, with
no world run twice. The file is a series of frames: a length, then zlib-packed msgpack. The first
frame is the header.
"""

from __future__ import annotations

import fcntl
import os
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from worldline.model.errors import InputError
from worldline.model.files import check_version, write_atomic
from worldline.run.inputs import Files, changed_files
from worldline.search.tasks import Outcome, pack, unpack

VERSION = 1
_OUTCOMES_IN_FRAME = 256
_SETTING_NAMES = {"code": "code (or an environment variable that it names)"}


def _frame(value: Any) -> bytes:
    data = zlib.compress(pack(value), 1)
    return len(data).to_bytes(4) + data


def read_frames(path: Path) -> Iterator[tuple[Any, int]]:
    """Yield each whole frame, and the offset of its end. A crash may have cut the last short."""
    with path.open("rb") as file:
        while size := int.from_bytes(file.read(4)):
            try:
                yield unpack(zlib.decompress(file.read(size))), file.tell()
            except (zlib.error, ValueError):
                return


def lock(folder: Path, cleanup: ExitStack) -> bool:
    """Lock a run folder's journals. Return False if another search has the lock."""
    descriptor = os.open(folder, os.O_RDONLY)
    cleanup.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    # Closing would not unlock it while a forked worker has a copy of the descriptor.
    cleanup.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
    return True


class Journal:
    """One case's journal. It resumes only if `settings` and the data `files` are unchanged."""

    def __init__(self, path: Path, settings: dict[str, Any], resume: bool, files: Files = ()):
        self.path = path
        self.recorded = 0
        self._new: list[Outcome] = []
        if not (resume and path.exists() and self._reopen(settings)):
            write_atomic(path, _frame({"version": VERSION, **settings, "files": files}))
        self._file = path.open("ab", buffering=0)

    def _reopen(self, settings: dict[str, Any]) -> bool:
        """Prepare to resume. Return False if another release wrote the file."""
        frames = read_frames(self.path)
        header: Any
        header, end = next(frames, ({}, 0))
        check_version(header, "search journal", VERSION, str(self.path))
        if header.get("engine") != settings.get("engine", header.get("engine")):
            return False
        files = set(header.get("files", ()))
        for outcomes, end in frames:  # noqa: B007
            self.recorded += len(outcomes)
            files.update(*(Outcome(*outcome).files or () for outcome in outcomes))
        changed = [f"file {os.path.relpath(path)}" for path in changed_files(files)]
        differing = [_SETTING_NAMES.get(n, n) for n in settings if header.get(n) != settings[n]]
        if changed := changed[:3] or differing:
            raise InputError(
                f"cannot resume: the {' and the '.join(changed)} changed since the search "
                "was stopped. Run it without --resume."
            )
        os.truncate(self.path, end)
        return True

    def outcomes(self) -> Iterator[Outcome]:
        frames = read_frames(self.path)
        next(frames)
        return (Outcome(*outcome) for frame, _ in frames for outcome in frame)

    def append(self, outcome: Outcome) -> None:
        self._new.append(outcome)
        if len(self._new) >= _OUTCOMES_IN_FRAME:
            self._flush()

    def _flush(self) -> None:
        new, self._new = self._new, []
        if new and not self._file.closed:
            data = _frame(new)
            try:
                is_whole = self._file.write(data) == len(data)
            except OSError:
                is_whole = False
            if not is_whole:  # The disk is full. The search goes on, and resumes from here.
                self._file.close()

    def close(self) -> None:
        self._flush()
        self._file.close()
