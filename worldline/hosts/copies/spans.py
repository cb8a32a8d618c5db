"""Ranges of addresses. A list of them is in order, and none overlaps another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

Span = tuple[int, int]  # Its first address, and the one after its last.


def without(spans: Iterable[Span], holes: Sequence[Span]) -> list[Span]:
    left, position = list[Span](), 0
    for start, end in spans:
        while position < len(holes) and holes[position][0] < end:
            hole_start, hole_end = holes[position]
            if hole_start > start:
                left.append((start, hole_start))
            start = max(start, hole_end)
            if hole_end > end:
                break
            position += 1
        if start < end:
            left.append((start, end))
    return left


def size_of(spans: Iterable[Span]) -> int:
    return sum([end - start for start, end in spans])
