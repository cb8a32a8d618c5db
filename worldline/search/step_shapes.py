"""The shape of a step: a name for what it did, cheap enough to take of every step of a world."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from worldline.model.events import STEPS, Fields
from worldline.model.segments import Written

# What came in, how many records the step made, and what went out last.
Shape = tuple[str, int, str]


def shape_of(records: Sequence[Fields]) -> Shape:
    """`records` starts with the step's input."""
    return _name(records[0]), len(records), _name(records[-1])


def _name(record: Fields) -> str:
    kind, _, _, _, body, _, _ = record
    if body is None:
        return kind
    return body.frame.schema if isinstance(body, Written) and body.frame else type(body).__name__


def count_shapes(log: Sequence[Fields]) -> tuple[tuple[Shape, int], ...]:
    starts = [position for position, record in enumerate(log) if record[0] in STEPS]
    steps = (log[start:end] for start, end in zip(starts, [*starts[1:], len(log)], strict=False))
    return tuple(Counter(map(shape_of, steps)).items())
