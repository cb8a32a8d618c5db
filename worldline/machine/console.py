"""The lines that one process has printed or logged, each with its tick."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable

MAX_OUTPUT_LINES = 1_000  # The last ones are kept.
_COLOURS = re.compile("\x1b\\[[0-9;]*m")


class Console:
    def __init__(self, tick: Callable[[], int]) -> None:
        self._tick = tick
        self._lines: deque[tuple[int, str]] = deque(maxlen=MAX_OUTPUT_LINES)
        self._unfinished = ""  # What has been written since the last newline.
        self._is_closed = False

    def write(self, text: str) -> None:
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        for line in lines:
            self.add_line(line)

    def add_line(self, line: str) -> None:
        if not self._is_closed:
            self._lines.append((self._tick(), _COLOURS.sub("", line)))

    def lines(self) -> list[tuple[int, str]]:
        unfinished = [(self._tick(), self._unfinished)] if self._unfinished else []
        return [*self._lines, *unfinished]

    def take_lines(self) -> list[tuple[int, str]]:
        """Remove and return the finished lines."""
        lines = list(self._lines)
        self._lines.clear()
        return lines

    def close(self) -> None:
        if self._unfinished:
            self.write("\n")
        self._is_closed = True
