"""Under `Race`: the decisions that independent roles made on one tick, which have no order."""

from __future__ import annotations

from collections import Counter
from itertools import groupby
from typing import NamedTuple

from worldline.kernel.injection import offer
from worldline.kernel.state import State
from worldline.model.events import Log
from worldline.model.targets import RACE, PointTarget, Site


class Tie(NamedTuple):
    target: PointTarget
    tick: int
    positions: list[int]  # In the log.
    queues: list[tuple[int, ...]]  # The same, for each group of roles. Each keeps its order.
    log: Log

    def roles(self, order: tuple[int, ...]) -> tuple[str, ...]:
        return tuple([self.log[position].role for position in order])


def ties_of(state: State) -> list[Tie]:
    log, constants, counts, ties = state.history.log, state.constants, Counter[str](), []
    for tick, decided in groupby(state.history.decided, lambda position: log[position].tick):
        positions = [n for n in decided if constants.races(log[n].role, tick)]
        queues: dict[str, tuple[int, ...]] = {}
        for position in positions:
            group = constants.group_of(log[position].role)
            queues[group] = (*queues.get(group, ()), position)
        if len(queues) > 1:
            roles = sorted(log[position].role for position in positions)
            counts[name := f"decisions of {', '.join(roles)}"] += 1
            target = PointTarget(roles[0], RACE, name, counts[name])
            ties.append(Tie(target, tick, positions, [*queues.values()], log))
    return ties


def reorder(decided: list[int], tie: Tie, order: tuple[int, ...]) -> None:
    moved = dict(zip(tie.positions, order, strict=True))
    decided[:] = [moved.get(position, position) for position in decided]


def apply_orders(state: State) -> None:
    """At the end of the world, put tied decisions in the orders that the schedule gives."""
    now, state.history.cause = state.agenda.now, -1
    for tie in ties_of(state):
        hit = state.injector.armed.get(tie.target)
        order = hit and _order(tie, hit.amount)
        # A search judges the other orders without running them, so it is offered none.
        amounts = (hit.amount,) if hit and order else ()
        if offer(state, Site(tie.target, now, now, variants=amounts, usual=amounts)) and order:
            reorder(state.history.decided, tie, order)


def _order(tie: Tie, roles: tuple[str, ...]) -> tuple[int, ...] | None:
    """The decisions, as these roles make them in turn. None if they could not."""
    left, order = [*map(list, tie.queues)], []
    for role in roles:
        if (queue := next((q for q in left if q and tie.log[q[0]].role == role), None)) is None:
            return None
        order.append(queue.pop(0))
    return None if any(left) else tuple(order)
