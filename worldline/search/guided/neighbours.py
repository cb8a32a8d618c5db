"""For --all: the moves that show how far a failure reaches, and what else fails beside it."""

from __future__ import annotations

from collections.abc import Iterator

from worldline.model.faults import Effect
from worldline.model.interventions import Intervention
from worldline.search.guided.lineage import MATTERS
from worldline.search.guided.moves import Move, strike
from worldline.search.guided.node import Node
from worldline.search.places import kind_of_place
from worldline.search.tasks import unpack_amounts


def neighbours(node: Node) -> Iterator[Move]:
    """Of a failing world: nearby amounts, and one fault more."""
    for distance in range(1, 6):
        for position, (hit, tick) in enumerate(zip(node.schedule, node.ticks, strict=True)):
            options = unpack_amounts(node.profile.ranges[position])
            for sign in (1, -1) if isinstance(options, range) else ():
                if (amount := hit.amount + sign * distance) in options:
                    yield Move(0.0, ((hit._replace(amount=amount), tick),), (), position)
    for candidate in sorted(
        node.candidates.all, key=lambda candidate: (-candidate.tick, candidate.score)
    ):
        for amount in node.candidates.amounts(candidate) if candidate.fault >= 0 else ():
            yield Move(0.0, (strike(candidate, amount),))


def stand_ins(node: Node, move: Move) -> Iterator[Move]:
    """One of its moves failed. So may the same fault on a retry, or another that ends with it."""
    hit, tick = move.strikes[-1]
    if hit.effect is not Effect.LOSES and len(move.strikes) == 1 < node.candidates.room[-1]:
        for candidate in node.candidates.all:
            if candidate.effect is Effect.LOSES and candidate.target == hit.target:
                again = strike(candidate._replace(kind=hit.kind), hit.amount, retries=1)
                yield Move(0.0, (strike(candidate, None), again))
    end = tick + ((hit.amount or 0) if hit.fault.lasting else 0)
    for candidate in sorted(
        node.candidates.all, key=lambda x: -x.score / (1 + abs(x.tick - tick) / 8)
    ):
        place = kind_of_place(Intervention(candidate.kind, candidate.target))
        timed = isinstance(candidate.options, range) and end > tick
        amount = end - candidate.tick if timed else node.candidates.longest(candidate)
        if (
            place not in node.stood_in
            and amount in candidate.options
            and candidate.score >= MATTERS
        ):
            node.stood_in.add(place)
            yield Move(0.0, (*move.strikes[:-1], strike(candidate, amount)))
