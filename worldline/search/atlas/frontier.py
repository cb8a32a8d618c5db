"""The paths that the atlas has yet to follow, by their number of faults."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_FORKS = 40_000  # Past this it goes depth first, which drains them.
# A level's later paths have fewer children than its first: less time is left, and more merge.
_THINNING = 0.2


class Frontier(Generic[T]):
    def __init__(self) -> None:
        self.levels: dict[int, deque[Iterator[T]]] = {}
        self._forks = 0
        self._pushed: Counter[int] = Counter()
        self._popped: Counter[int] = Counter()

    def push(self, level: int, paths: Iterator[T], size: int) -> None:
        self.levels.setdefault(level, deque()).append(paths)
        self._forks += 1
        self._pushed[level] += size

    def pop(self) -> T | None:
        while self.levels:
            level = max(self.levels) if self._forks > MAX_FORKS else min(self.levels)
            queue = self.levels[level]
            if (path := next(queue[0], None)) is not None:
                self._popped[level] += 1
                return path
            queue.popleft()
            self._forks -= 1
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
