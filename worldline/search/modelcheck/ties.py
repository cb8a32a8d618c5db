"""The orders in which the decisions that several roles made on one tick could have come."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

Decision = tuple[Any, ...]  # It starts with its role.


def _merges(tied: Sequence[Decision]) -> Iterator[tuple[Decision, ...]]:
    """Each role's own decisions keep their order."""
    firsts = {decision[0]: at for at, decision in reversed([*enumerate(tied)])}
    if len(firsts) < 2:
        yield tuple(tied)
        return
    for at in sorted(firsts.values()):
        for rest in _merges([*tied[:at], *tied[at + 1 :]]):
            yield (tied[at], *rest)


def interleavings(ties: Sequence[Sequence[Decision]], most: int) -> list[list[Decision]]:
    """Up to `most` orders of all the decisions."""
    each = [[*itertools.islice(_merges(tied), most)] for tied in ties]
    orders = itertools.islice(itertools.product(*each), most)
    return [[decision for merged in order for decision in merged] for order in orders]
