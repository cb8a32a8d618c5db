"""A search's outcomes, appended as they come in, so that it can be resumed.

A strategy is a pure function of its outcomes. Feeding them back rebuilds its frontier exactly,
with no world run twice. The file is a series of frames: a length, then zlib-packed msgpack.
The first frame is the header.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from worldline.model.errors import InputError
from worldline.model.files import check_version, write_atomic
from worldline.search.tasks import Outcome, pack, unpack

VERSION = 1
_OUTCOMES_IN_FRAME = 256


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


class Journal:
    def __init__(self, path: Path, settings: dict[str, Any], resume: bool) -> None:
        self.path = path
        self.recorded = 0
        self._new: list[Outcome] = []
        if resume and path.exists():
            frames = read_frames(path)
            header: Any
            header, end = next(frames, ({}, 0))
            check_version(header, "search journal", VERSION, str(path))
            if changed := [name for name in settings if header.get(name) != settings[name]]:
                raise InputError(
                    f"cannot resume: the {' and the '.join(changed)} changed since the search "
                    "was stopped. Run it without --resume."
                )
            for outcomes, end in frames:  # noqa: B007
                self.recorded += len(outcomes)
            os.truncate(path, end)
        else:
            write_atomic(path, _frame({"version": VERSION, **settings}))
        self._file = path.open("ab", buffering=0)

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
