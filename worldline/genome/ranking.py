"""Rank the moments of a world by how closely they match a selector."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from worldline.genome.format import RELATIONS, Selector
from worldline.genome.survey import Moment, Survey

MISSING_REQUIREMENT = 2.0
OFF_LINEAGE = 2.0  # For a moment that affects no invariant, if the genome's own moment did.
EXTRA = 0.4  # A relation that the selector did not ask for costs this share of its weight.
# Penalties for each similar moment tried earlier, so that the bindings are varied.
SAME_PART, SAME_STREAM, SAME_KIND = 0.8, 0.4, 0.15

_BEARING = frozenset({"triggers_decision", "supports_decision", "confirms_effect"})


class Mark(NamedTuple):
    """What identifies a moment across worlds, in which its position in the log differs."""

    role: str
    peer: str | None
    schema: str
    subject: Hashable
    tick: int


def mark_of(survey: Survey, moment: Moment) -> Mark:
    graph, position = survey.graph, moment.position
    schema, tick = graph.stream(position)[2], graph.log[position].tick
    return Mark(moment.role, moment.peer, schema, graph.about(position), tick)


class Ties:
    """Relate each moment to the one that the previous selector was bound to."""

    def __init__(self, survey: Survey, last: Mark | None) -> None:
        self.survey, self.last = survey, last
        self.usual = survey.baseline.marks if last else set()

    def relations_of(self, moment: Moment) -> frozenset[str]:
        if (last := self.last) is None:
            return moment.relations
        mark = mark_of(self.survey, moment)
        ties = {
            "same_role": mark.role == last.role,
            "same_peer": mark.peer == last.peer,
            "in_return": mark.role == last.peer or mark.peer == last.role,
            "same_schema": mark.schema == last.schema,
            "same_subject": mark.subject == last.subject,
            "same_tick": mark.tick == last.tick,
            "earlier": mark.tick < last.tick,
            "is_new": mark not in self.usual,
        }
        return moment.relations.union(name for name, holds in ties.items() if holds)


def _distance(selector: Selector, relations: frozenset[str]) -> float:
    wanted = {*selector["requires"], *selector["prefers"]}
    cost = sum(RELATIONS[name].weight for name in sorted(wanted - relations))
    cost += MISSING_REQUIREMENT * len(set(selector["requires"]) - relations)
    extra = relations - wanted
    is_complete = "leads_to" in selector  # A selector with no turn may list only some relations.
    if is_complete:
        cost += EXTRA * sum(RELATIONS[name].weight for name in sorted(extra))
    cost += OFF_LINEAGE * len(extra & {"routine", "earlier"})
    bears = not is_complete or not _BEARING.isdisjoint(wanted)
    return cost + OFF_LINEAGE if bears and _BEARING.isdisjoint(relations) else cost


def ranked(survey: Survey, selector: Selector, last: Mark | None) -> list[tuple[float, Moment]]:
    ties, log = Ties(survey, last), survey.graph.log
    moments = (m._replace(relations=ties.relations_of(m)) for m in survey.moments(selector["at"]))
    found = [(round(_distance(selector, moment.relations), 6), moment) for moment in moments]
    return sorted(found, key=lambda pair: (pair[0], log[pair[1].position].tick))


class RepetitionPenalty:
    """Raise the cost of a moment for each similar one that was offered before it."""

    def __init__(self, survey: Survey) -> None:
        self.graph, self.seen = survey.graph, Counter[Hashable]()

    def surcharge(self, moment: Moment) -> float:
        return sum(self._penalties(moment))

    def _penalties(self, moment: Moment) -> Iterator[float]:
        schema, kinds = self.graph.stream(moment.position)[2], self.graph.kinds
        stream = moment.role, moment.peer, schema
        kind = kinds.get(moment.role), kinds.get(moment.peer or ""), schema
        for key, cost in (
            ((stream, moment.relations), SAME_PART),
            ((stream,), SAME_STREAM),
            (kind, SAME_KIND),
        ):
            yield cost * self.seen[key]
            self.seen[key] += 1
