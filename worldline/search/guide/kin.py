"""For --all: the moves that show how far a failure reaches, and what else fails beside it."""

from __future__ import annotations

from collections.abc import Iterator

from worldline.model.interventions import LASTING_KINDS, Intervention
from worldline.search.causes import kind_of_place
from worldline.search.guide.lineage import MATTERS
from worldline.search.guide.moves import Move, strike
from worldline.search.guide.node import Node
from worldline.search.tasks import unpack_amounts


def neighbours(node: Node) -> Iterator[Move]:
    """Of a failing world: nearby amounts, and one fault more."""
    for distance in range(1, 6):
        for position, (hit, tick) in enumerate(zip(node.schedule, node.ticks, strict=True)):
            options = unpack_amounts(node.story.ranges[position])
            for sign in (1, -1) if isinstance(options, range) else ():
                if (amount := hit.amount + sign * distance) in options:
                    yield Move(0.0, ((hit._replace(amount=amount), tick),), (), position)
    for lead in sorted(node.leads.all, key=lambda lead: (-lead.tick, lead.score)):
        for amount in node.leads.amounts(lead) if lead.fault >= 0 else ():
            yield Move(0.0, (strike(lead, amount),))


def stand_ins(node: Node, move: Move) -> Iterator[Move]:
    """One of its moves failed. So may the same fault on a retry, or another that ends with it."""
    hit, tick = move.strikes[-1]
    if hit.kind != "drop" and len(move.strikes) == 1 < node.leads.room[-1]:
        for lead in node.leads.all:
            if (lead.kind, lead.target) == ("drop", hit.target):
                again = strike(lead._replace(kind=hit.kind), hit.amount, retries=1)
                yield Move(0.0, (strike(lead, None), again))
    end = tick + ((hit.amount or 0) if hit.kind in LASTING_KINDS else 0)
    for lead in sorted(node.leads.all, key=lambda x: -x.score / (1 + abs(x.tick - tick) / 8)):
        place = kind_of_place(Intervention(lead.kind, lead.target))
        timed = isinstance(lead.options, range) and end > tick
        amount = end - lead.tick if timed else node.leads.longest(lead)
        if place not in node.stood_in and amount in lead.options and lead.score >= MATTERS:
            node.stood_in.add(place)
            yield Move(0.0, (*move.strikes[:-1], strike(lead, amount)))
