"""Generate moves near a failure, so that `--all` finds its extent and the failures beside it."""

from __future__ import annotations

from collections.abc import Iterator

from worldline.model.faults import Impact
from worldline.model.interventions import Intervention
from worldline.search.addresses import address_class
from worldline.search.guided.lineage import MATTERS
from worldline.search.guided.moves import Move, inject_at
from worldline.search.guided.node import Node
from worldline.search.tasks import unpack_amounts


def neighbours(node: Node) -> Iterator[Move]:
    """Vary a failing world: try nearby amounts, and then one more fault."""
    for distance in range(1, 6):
        for position, intervention in enumerate(node.schedule):
            options = unpack_amounts(node.profile.ranges[position])
            for sign in (1, -1) if isinstance(options, range) else ():
                if (amount := intervention.amount + sign * distance) in options:
                    changed = intervention._replace(amount=amount), node.ticks[position]
                    yield Move(0.0, (changed,), replaces=position)
    for candidate in sorted(
        node.candidates.all, key=lambda candidate: (-candidate.tick, candidate.score)
    ):
        for amount in node.candidates.amounts(candidate) if candidate.fault >= 0 else ():
            yield Move(0.0, (inject_at(candidate, amount),))


def alternatives(node: Node, move: Move) -> Iterator[Move]:
    """Vary a failing move: try its fault on a retry, and other faults that end at the same tick."""
    intervention, tick = move.added[-1]
    if intervention.impact is not Impact.LOSES and len(move.added) == 1 < node.candidates.room[-1]:
        for candidate in node.candidates.all:
            if candidate.impact is Impact.LOSES and candidate.target == intervention.target:
                retry = candidate._replace(kind=intervention.kind)
                again = inject_at(retry, intervention.amount, retries=1)
                yield Move(0.0, (inject_at(candidate, None), again))
    end = tick + ((intervention.amount or 0) if intervention.fault.lasting else 0)
    for candidate in sorted(
        node.candidates.all, key=lambda x: -x.score / (1 + abs(x.tick - tick) / 8)
    ):
        address = address_class(Intervention(candidate.kind, candidate.target))
        timed = isinstance(candidate.options, range) and end > tick
        amount = end - candidate.tick if timed else node.candidates.longest(candidate)
        if (
            address not in node.alternatives_tried
            and amount in candidate.options
            and candidate.score >= MATTERS
        ):
            node.alternatives_tried.add(address)
            yield Move(0.0, (*move.added[:-1], inject_at(candidate, amount)))
