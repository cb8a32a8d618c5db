"""A file with no name, to which every fork of a process can add."""

from __future__ import annotations

import os
import tempfile

from worldline.model import scratch


class SharedLog:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile("a+b", buffering=0, dir=scratch.root())  # noqa: SIM115
        self.descriptor, self._position = self._file.fileno(), 0

    def add(self, text: str) -> None:
        self._file.write(text.encode(errors="replace"))

    def read_new(self) -> str:
        """What has been added since this process, or one that it was forked from, last read."""
        size = os.lseek(self.descriptor, 0, os.SEEK_END)
        data = os.pread(self.descriptor, size - self._position, self._position)
        self._position += len(data)
        return data.decode(errors="replace")
