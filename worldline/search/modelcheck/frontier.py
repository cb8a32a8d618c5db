"""The paths that the model checker has yet to follow, by their number of faults."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_ENTRIES = 2_000_000  # In the states that paths start from: about 100 MB.
DEEP_ENTRIES = 1_600_000  # Past this it goes depth first, which drains them.
# A level's later paths have fewer children than its first: less time is left, and more merge.
_THINNING = 0.2


class Frontier(Generic[T]):
    def __init__(self) -> None:
        self.levels: dict[int, deque[tuple[Iterator[T], int]]] = {}
        self._entries = self._level = 0
        self._pushed: Counter[int] = Counter()
        self._popped: Counter[int] = Counter()

    def push(self, level: int, paths: Iterator[T], count: int, entries: int) -> bool:
        """`entries` is the size of the state that they start from. False if it is now too full."""
        queue = self.levels.setdefault(level, deque())
        # A path that costs nothing more goes next, so that few of them wait at once.
        (queue.appendleft if level == self._level else queue.append)((paths, entries))
        self._entries += entries
        self._pushed[level] += count
        return self._entries <= MAX_ENTRIES

    def pop(self) -> T | None:
        while self.levels:
            level = max(self.levels) if self._entries > DEEP_ENTRIES else min(self.levels)
            queue = self.levels[level]
            if (path := next(queue[0][0], None)) is not None:
                self._level = level
                self._popped[level] += 1
                return path
            self._entries -= queue.popleft()[1]
            if not queue:
                del self.levels[level]
        return None

    def forecast(self) -> float:
        """A low estimate of the paths still to come, for each that has been taken."""
        left = 0.0
        for level in self.levels:
            waiting = max(0, self._pushed[level] - self._popped[level])
            children = self._pushed[level + 1] / max(1, self._popped[level])
            left += waiting * (1 + _THINNING * children)
        return left / max(1, self._popped.total())
