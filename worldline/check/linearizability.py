"""Check whether concurrent operations fit some sequential order.

The search is Wing and Gong's, with Lowe's memo of (operations placed, state) pairs.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from worldline.check.exact import exact
from worldline.model.verdicts import Fail, Pass, Unknown, Verdict

DEFAULT_LIMIT = 3_000_000
_SLICE = 2_000
_WITNESS_OPERATIONS = 6


class _Open:
    def __repr__(self) -> str:
        return "unknown"


OPEN: Any = _Open()  # The result of an operation that timed out.
ILLEGAL: Any = object()


@dataclass(frozen=True)
class Operation:
    process: Any
    name: str
    key: Hashable
    argument: Any
    result: Any
    start: int
    end: float  # Infinite if it is open: it may take effect at any later time, or never.
    where: str = ""

    def __str__(self) -> str:
        inside = ", ".join(_short(part) for part in (self.key, self.argument) if part is not None)
        return f"{self.where}: process {self.process} {self.name}({inside}) → {_short(self.result)}"


def _short(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 70 else f"{text[:20]}…{text[-48:]}"


Step = Callable[[Any, Operation], Any]  # The state after an operation, or ILLEGAL.
Stuck = tuple[list[Operation], Operation, Any]  # The longest order, what it cannot place, its state


def _search(
    operations: Sequence[Operation], initial: Any, step: Step
) -> Generator[None, None, Stuck | None]:
    """Search one key's operations, yielding after each slice of work. Return None if they fit."""
    points = sorted(
        (time, is_end, index)
        for index, operation in enumerate(operations)
        for is_end, time in enumerate((operation.start, operation.end))
        if time != math.inf
    )
    # A doubly linked list of the calls and returns not yet placed; 0 is its head and its end.
    size = len(points) + 1
    after, before = [*range(1, size), 0], [size - 1, *range(size - 1)]
    owner = [-1, *(index for _, _, index in points)]
    is_return = [True, *(bool(is_end) for _, is_end, _ in points)]
    returns = {owner[node]: node for node in range(1, size) if is_return[node]}
    # The set of operations placed is named by a sum of random numbers, to keep the memo linear.
    draw = Random(0).getrandbits
    marks = [draw(128) for _ in operations]
    state, placed, left = initial, 0, len(returns)
    stack: list[tuple[int, Any]] = []
    seen: set[tuple[int, Any]] = set()
    deepest: tuple[int, list[int], int, Any] = (size, [], 0, None)
    node, work = after[0], 0
    while left:
        work += 1
        if work % _SLICE == 0:
            yield
        index = owner[node]
        if not is_return[node]:
            following = step(state, operations[index])
            # An open operation that changes nothing may as well never happen.
            useful = following is not ILLEGAL and (index in returns or following != state)
            if useful and (entry := (placed + marks[index], following)) not in seen:
                seen.add(entry)
                stack.append((node, state))
                placed, state = entry
                for gone in (node, returns[index]) if index in returns else (node,):
                    after[before[gone]], before[after[gone]] = after[gone], before[gone]
                left -= index in returns
                node = after[0]
            else:
                node = after[node]
            continue
        if left < deepest[0]:
            deepest = (left, [owner[n] for n, _ in stack[-_WITNESS_OPERATIONS:]], index, state)
        if not stack:
            return [operations[i] for i in deepest[1]], operations[deepest[2]], deepest[3]
        node, state = stack.pop()
        index = owner[node]
        placed -= marks[index]
        for back in (returns[index], node) if index in returns else (node,):
            after[before[back]] = before[after[back]] = back
        left += index in returns
        node = after[node]
    return None


def check(
    operations: Iterable[Operation], initial: Any, step: Step, limit: int = DEFAULT_LIMIT
) -> Verdict:
    """Check each key on its own, in turns, so that a hard key cannot hide one that fails."""
    by_key: dict[Hashable, list[Operation]] = defaultdict(list)
    for operation in operations:
        by_key[exact(operation.key)].append(operation)
    searches = {key: _search(own, initial, step) for key, own in by_key.items()}
    spent = 0
    while searches:
        for key, search in list(searches.items()):
            try:
                next(search)
                spent += _SLICE
            except StopIteration as finished:
                del searches[key]
                if finished.value is not None:
                    return _failure(*finished.value)
        if searches and spent >= limit:
            return Unknown(
                f"no answer after {limit:,} steps, with {len(searches)} of {len(by_key)} keys left."
                " Raise the limit."
            )
    return Pass()


def _failure(order: list[Operation], stuck: Operation, state: Any) -> Fail:
    lines = [f"placed   {operation}" for operation in order]
    lines += [f"state    {_short(state)}", f"no place {stuck}"]
    return Fail("No order explains every result. The one that gets furthest ends like this:", lines)
