"""The ways in which a target's own faults can do at one moment what a selector's fault did."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from worldline.genome.format import Selector
from worldline.genome.pattern import ECHOES, STALE
from worldline.genome.survey import Moment, Survey
from worldline.model.faults import Effect, Fault
from worldline.model.interventions import Intervention
from worldline.model.targets import Site, TickTarget, site_at

# Each kind that can stand in, and how poorly it does. A selector's own kind costs nothing.
_MAKES_LATE = {
    "delay": 0.3, "pause": 0.5, "hold": 0.6, "reorder": 0.8, "partition": 1.2, "duplicate": 1.5,
    "drop": 2.0,
}  # fmt: skip
_KEEPS_AWAY = {
    "drop": 0.3, "httperror": 0.3, "reset": 0.4, "delay": 0.5, "partition": 0.6, "hold": 0.8,
    "pause": 1.2, "reorder": 1.5, "crash": 2.0,
}  # fmt: skip
INDIRECT = 0.6  # For a fault on a neighbouring event, in place of the moment itself.
MAX_EARLIER = 6


class Means(NamedTuple):
    cost: float
    fault: Fault
    site: Site

    def hit(self, amount: Any = None) -> Intervention:
        return Intervention(self.fault.kind, self.site.target, amount)


def stand_ins(selector: Selector) -> dict[str, float]:
    """The kinds of fault that can bind a selector."""
    kind, found = selector["fault"], dict[str, float]()
    if selector["at"] == "message" and (kind in _MAKES_LATE or kind in _KEEPS_AWAY):
        found = _MAKES_LATE if selector.get("leads_to") == STALE else _KEEPS_AWAY
        if kind != "duplicate" and "leads_to" not in selector:  # It does not say what for.
            found = _MAKES_LATE if kind in ("delay", "reorder") else _KEEPS_AWAY
            found = {other: cost for other, cost in found.items() if other != "duplicate"}
    return found | {kind: 0.0}


class Arsenal:
    """The faults that can still strike in one world."""

    def __init__(self, survey: Survey, selector: Selector) -> None:
        self.survey, self.selector, self.costs = survey, selector, stand_ins(selector)
        self.graph, self.log, space = survey.graph, survey.graph.log, survey.space
        still_open = space.open_faults(space.usage(survey.run.struck))
        self.open = [n for n in still_open if space.faults[n].kind in self.costs]

    def means(self, moment: Moment) -> list[Means]:
        found: Iterator[Means]
        if moment.form == "message":
            found = self._for_message(moment.position)
        elif moment.form == "tick":
            found = self._for_step(moment)
        else:
            found = self._for_site(moment)
        struck = {hit.target for hit in self.survey.run.applied}
        return sorted((m for m in found if m.site.target not in struck), key=lambda m: m.cost)

    def at(self, site: Site | None, more: float = 0.0) -> Iterator[Means]:
        for fault in (self.survey.space.faults[n] for n in self.open):
            if site is not None and fault.covers(site):
                yield Means(self.costs[fault.kind] + more, fault, site)

    def _at_tick(self, tick: int, struck: Any, more: float = 0.0) -> Iterator[Means]:
        """The spans that start at a tick, and strike a role or a link. None is any role."""
        space = self.survey.space
        for n in (n for n in self.open if tick in space.windows[n]):
            fault = space.faults[n]
            for who in space.spots[n]:
                target = TickTarget(tick, fault.kind, who)
                links = fault.struck_links(target)
                if struck in links if links else struck in (None, fault.struck_role(target)):
                    # Of the cuts across a link, that which spares the most goes first.
                    cost = self.costs[fault.kind] + more + 0.01 * len(links)
                    yield Means(cost, fault, site_at(target, tick))

    def _for_message(self, position: int) -> Iterator[Means]:
        graph = self.graph
        if self.selector["fault"] != "duplicate" or self.selector.get("leads_to") == STALE:
            yield from self._holding_back(position)
            return
        # A request comes again if its answer is kept away; an answer, if its request comes again.
        is_echo = self.selector.get("leads_to") == ECHOES
        due = self.survey.due
        yield from (m for m in self.at(due.get(position)) if m.fault.effect is Effect.REPEATS)
        if is_echo and position in graph.asked:
            request = self.at(due.get(graph.asked[position]), INDIRECT)
            yield from (m for m in request if m.fault.effect is Effect.REPEATS)
        for answer in [position] if is_echo else graph.answers.get(position, ())[:1]:
            others = (m for m in self._holding_back(answer) if m.fault.effect is not Effect.REPEATS)
            yield from (m._replace(cost=m.cost + INDIRECT) for m in others)

    def _holding_back(self, position: int) -> Iterator[Means]:
        survey, record = self.survey, self.log[position]
        if (site := survey.due.get(position)) is not None:
            yield from self.at(site)
            yield from (
                m
                for m in self._at_tick(site.tick, (record.role, record.peer))
                if m.fault.takes(site.body)
            )
            yield from self._at_tick(site.tick, record.peer, INDIRECT)
        elif record.kind == "send":
            return
        # Its sender may stall: after an earlier output, or before the step that makes it.
        step = self.graph.steps.of[position]
        steps = (self.graph.steps.of[n] for n in islice(self.graph.chain(position), MAX_EARLIER))
        earlier = {n for s in steps if s.record.role == record.role for n in s.outputs}
        stalls = [*self._at_tick(step.record.tick, record.role, 0.1)]
        for output in sorted((n for n in earlier if n < position), reverse=True)[:2]:
            stalls += self.at(survey.after.get(output), 0.0 if output > step.position else INDIRECT)
        yield from (m for m in stalls if m.fault.effect is Effect.STALLS)

    def _for_step(self, moment: Moment) -> Iterator[Means]:
        step, is_after = self.graph.steps.of[moment.position], "just_after" in moment.relations
        is_fact = any(self.survey.space.faults[n].effect is Effect.INFORMS for n in self.open)
        yield from self._at_tick(step.record.tick + is_after, None if is_fact else moment.role)
        if is_after and step.outputs:
            yield from self.at(self.survey.after.get(step.outputs[-1]), INDIRECT / 2)

    def _for_site(self, moment: Moment) -> Iterator[Means]:
        yield from self.at(moment.site)
        if moment.form == "output" and "mid_handler" not in moment.relations:
            yield from self._at_tick(self.log[moment.position].tick + 1, moment.role, INDIRECT)

    def amounts(self, means: Means, moment: Moment, is_last: bool) -> list[Any]:
        """The likeliest first."""
        fault, wanted = means.fault, self.selector["amount"]
        options = fault.amounts(means.site.body)
        if not isinstance(options, range):
            is_skew = fault.effect is Effect.SHIFTS_CLOCK
            return list(reversed(options[-2:]) if is_skew else options[:4])
        tick, stop = means.site.tick, self.survey.run.plan.stop
        # The longest that still lands before the stop: it passes deadlines that this world hides.
        least, most = options[0], options[-1]
        most = most if stop is None else max(least, min(most, (stop - tick) * 3 // 4))
        is_brief = fault.effect in (Effect.KILLS, Effect.REPEATS) or getattr(fault, "loses", False)
        if self.selector.get("leads_to") != STALE and wanted in ("none", "least", "any"):
            is_brief |= wanted == "least" and fault.kind == self.selector["fault"]
            return [*dict.fromkeys((least, most) if is_brief else (most, least))]
        past = [t + 1 - tick for t in self.anchors(wanted, moment, tick) if t + 1 - tick in options]
        first = (most, *past[:1]) if is_last else (*past[:1], most)
        return [*dict.fromkeys((*first, *past[1:2]))]

    def anchors(self, amount: str, moment: Moment, tick: int) -> Sequence[int]:
        """The ticks, from `tick` on, of this world's deadlines of the kind that `amount` names."""
        graph, relations = self.graph, self.survey.relations
        position = graph.arrival.get(moment.position, moment.position)
        role = self.log[position].role
        if amount == "past_deadline":
            alarms = (
                record.detail.due
                for record in self.log
                if record.kind == "set" and not graph.is_background(graph.steps.of[record.cause])
            )
            return sorted({due for due in alarms if due >= tick})
        found: list[int] = []
        if amount == "past_correction" and self.log[position].kind == "receive":
            found = relations.corrections(position)
        elif amount == "past_decision":
            found = [
                n
                for n in relations.next_effects(position)
                if graph.steps.of[n].position != position
            ]
            found = found or [n for n in graph.effects if graph.steps.of[n].position > position]
        elif amount == "past_delivery":
            found = [n for n in relations.receipts[role] if n > position]
        return self.survey.ticks_after(tick, found)
