"""Brings back what a child process added to the caller's collectors.

A collector is a list, a set or a dict that the scenario only adds to, such as a list of results.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from worldline.memory.layouts import is_constant


class Collectors:
    def __init__(self, objects: Iterable[Any]) -> None:
        self._all = [value for value in objects if hasattr(value, "__len__")]
        self._before: list[Any] = []

    def mark(self) -> None:
        """Note what each collector holds. Call it in the child, before the work."""
        self._before = [x.copy() if isinstance(x, set | dict) else len(x) for x in self._all]

    def additions(self) -> list[list[Any]]:
        """What the child has added to each since `mark`. Only plain data is included."""
        found = []
        for now, before in zip(self._all, self._before, strict=True):
            if isinstance(now, dict):
                new = [pair for pair in now.items() if before.get(pair[0], before) is not pair[1]]
            else:
                new = [*now - before] if isinstance(now, set) else [*now][before:]
            found.append([item for item in new if _is_plain(item)])
        return found

    def add(self, additions: list[list[Any]]) -> None:
        """Add a child's additions to the parent's collectors."""
        for collector, new in zip(self._all, additions, strict=True):
            if isinstance(collector, dict):
                dict.update(collector, new)
            else:
                (collector.update if isinstance(collector, set) else collector.extend)(new)


def _is_plain(value: Any, depth: int = 8) -> bool:
    if type(value) in (list, tuple, set, dict):
        inside = value.items() if type(value) is dict else value
        return depth > 0 and all(_is_plain(item, depth - 1) for item in inside)
    return is_constant(value)
