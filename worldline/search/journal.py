"""A search's outcomes, appended as they come in, so that it can be resumed.

A strategy is a pure function of its outcomes. Feeding them back rebuilds its frontier exactly,
with no world run twice. The file is a series of frames: a length, then zlib-packed msgpack.
The first frame is the header.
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
_SAID = {"code": "code (or an environment variable that it names)"}


def _frame(value: Any) -> bytes:
    data = zlib.compress(pack(value), 1)
    return len(data).to_bytes(4) + data


def read_frames(path: Path) -> Iterator[tuple[Any, int]]:
    """Each whole frame, and where it ends. A crash may have cut the last one short."""
    with path.open("rb") as file:
        while size := int.from_bytes(file.read(4)):
            try:
                yield unpack(zlib.decompress(file.read(size))), file.tell()
            except (zlib.error, ValueError):
                return


def lock(folder: Path, cleanup: ExitStack) -> bool:
    """Take a run folder's journals for one search. False if another search has them."""
    descriptor = os.open(folder, os.O_RDONLY)
    cleanup.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    cleanup.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A worker may hold a copy of it.
    return True


class Journal:
    """`settings` must be as they were for it to resume, and `files` must hold what they held."""

    def __init__(self, path: Path, settings: dict[str, Any], resume: bool, files: Files = ()):
        self.path = path
        self.recorded = 0
        self._new: list[Outcome] = []
        if not (resume and path.exists() and self._reopen(settings)):
            write_atomic(path, _frame({"version": VERSION, **settings, "files": files}))
        self._file = path.open("ab", buffering=0)

    def _reopen(self, settings: dict[str, Any]) -> bool:
        """False if another release's search wrote it. This one then starts from the beginning."""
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
        differing = [_SAID.get(n, n) for n in settings if header.get(n) != settings[n]]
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
        if new:
            self._file.write(_frame(new))

    def close(self) -> None:
        self._flush()
        self._file.close()
