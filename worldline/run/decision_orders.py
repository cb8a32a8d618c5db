"""Under `Race`: judges a finished world under each other order of its tied decisions.

Roles that cannot affect each other within a tick may decide in any order, and the rest of the
world is the same. So no world need run again to find an order that an invariant objects to.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from worldline.api.trace import matches
from worldline.kernel.kernel import Kernel
from worldline.kernel.ties import Tie, reorder, ties_of
from worldline.model.assumptions import MANY_ORDERS
from worldline.model.interventions import Intervention
from worldline.model.targets import RACE
from worldline.model.verdicts import FAIL
from worldline.run.run import Run

MAX_ORDERS = 120  # For one world.

Order = tuple[int, ...]  # Of one tie's decisions, by their positions in the log.


def try_other_orders(run: Run, kernel: Kernel) -> None:
    """Set `run.other_order` to the first order that fails, or else to one that is UNKNOWN."""
    ties, usual, read = ties_of(kernel.state), run.decided[:], set[str | None]()
    try:
        while (
            ties
            and (schemas := {name for kind, name in run.trace.focus if kind == "decide"}) - read
        ):
            read = schemas  # In another order, an invariant may read more.
            for orders in _combinations(run, ties, read):
                run.decided[:] = usual
                for tie, order in orders:
                    reorder(run.decided, tie, order)
                if conclusions := run.judged_again(kernel):
                    hits = (Intervention(RACE, t.target, t.roles(o)) for t, o in orders)
                    run.other_order = (tuple(hits), conclusions)
                    if any(verdict.name == FAIL for _, verdict in conclusions):
                        return
    finally:
        run.decided[:] = usual


def _combinations(
    run: Run, ties: list[Tie], read: set[str | None]
) -> Iterator[list[tuple[Tie, Order]]]:
    """If there are too many, only one tie at a time is reordered."""

    def is_read(position: int) -> bool:
        return any(matches(run.log[position].body, schema) for schema in read)

    others = [
        [(tie, order) for order in itertools.islice(_other_orders(tie, is_read), MAX_ORDERS)]
        for tie in ties
    ]
    if math.prod(1 + len(orders) for orders in others) <= MAX_ORDERS:
        every = itertools.product(*([None, *orders] for orders in others))
        return filter(None, ([*filter(None, picks)] for picks in every))
    run.unvaried |= {(MANY_ORDERS, tie.target.role) for tie in ties}
    by_turns = itertools.chain.from_iterable(itertools.zip_longest(*map(reversed, others)))
    return itertools.islice(([pick] for pick in by_turns if pick), MAX_ORDERS)


def _other_orders(tie: Tie, is_read: Callable[[int], bool]) -> Iterator[Order]:
    """One for each other order of the decisions that are read."""
    usual = [*filter(is_read, tie.positions)]
    for order in _merges(tie.queues, is_read):
        if [*filter(is_read, order)] != usual:
            yield order


def _merges(queues: Sequence[Order], is_read: Callable[[int], bool]) -> Iterator[Order]:
    """Each queue keeps its order. A decision that is not read goes with the next that is."""
    heads = [next((n + 1 for n, at in enumerate(queue) if is_read(at)), 0) for queue in queues]
    if sum(map(bool, heads)) < 2:
        yield tuple(itertools.chain(*queues))
        return
    for index, head in enumerate(heads):
        if head:
            rest = [*queues[:index], queues[index][head:], *queues[index + 1 :]]
            for order in _merges(rest, is_read):
                yield queues[index][:head] + order
