"""Bind a genome's selectors to the faults of one case of a target, and run each binding."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from worldline.genome import pins
from worldline.genome.equivalent_faults import Candidate, EquivalentFaults
from worldline.genome.format import Genome, Selector, defining
from worldline.genome.pattern import STALE, WITHOUT, matches, overtaken, pattern_of, turns_in
from worldline.genome.ranking import Mark, RepetitionPenalty, mark_of, ranked
from worldline.genome.survey import Moment, Survey, Worlds
from worldline.model.faults import Impact
from worldline.model.interventions import Applied, Intervention, Schedule, to_json
from worldline.model.targets import MessageTarget
from worldline.model.verdicts import FAIL, PASS
from worldline.search.results import Json

MAX_BINDINGS = 60  # For each case.
MAX_MOMENTS, MAX_CANDIDATES, MAX_SHORTER_AMOUNTS = 40, 4, 5
# Bindings are tried cheapest first. These are the costs of each departure from the closest one.
NEXT_CANDIDATE, NEXT_AMOUNT, EVERY_COPY, SKIP, NO_TURN = 0.7, 1.2, 0.9, 1.5, 1.5


class Binding(NamedTuple):
    """A schedule to try: the interventions of the earlier selectors, and of the latest."""

    earlier: Schedule
    latest: Schedule
    selector: int
    mark: Mark
    key: Schedule = ()  # The interventions of the defining selector, once it is bound.
    is_adjusted: bool = False

    @property
    def schedule(self) -> Schedule:
        return self.earlier + self.latest


class Found(NamedTuple):
    survey: Survey
    invariant: str


class Binder:
    """Bind one selector at a time, each in the world that the earlier ones made."""

    def __init__(self, genome: Genome, worlds: Worlds) -> None:
        self.genome, self.worlds = genome, worlds
        self.selectors: list[Selector] = genome["selectors"]
        self.key = defining(self.selectors)
        self.turn = self.selectors[self.key].get("leads_to") if self.selectors else None
        self.tried: list[Json] = []
        self.others: dict[str, Json] = {}  # Each invariant's first failure that did not match.
        self._queue: list[tuple[float, int, Binding]] = []
        self._serial, self._seen = itertools.count(), set[frozenset[Intervention]]()

    @property
    def has_more(self) -> bool:
        return any(frozenset(binding.schedule) not in self._seen for *_, binding in self._queue)

    def is_match(self, survey: Survey, invariant: str) -> bool:
        return matches(self.genome["expects"], self.turn, pattern_of(survey, invariant))

    def attempts(self) -> Iterator[Found | None]:
        """Run one binding at a time. Yield its failure if that matches the genome, or else None."""
        yield from self._pinned()
        baseline = self.worlds.baseline
        if self.selectors and baseline.run.verdict == PASS:
            self._offer_next(baseline, 0.0, None)
        while self._queue:
            cost, _, binding = heapq.heappop(self._queue)
            if (identity := frozenset(binding.schedule)) not in self._seen:
                self._seen.add(identity)
                survey, is_inside = self._run(binding.schedule)
                found = self._judge(survey, binding.key) if is_inside else None
                if is_inside and found is None:
                    self._follow(survey, cost, binding)
                yield found

    def bind(self, limit: int = MAX_BINDINGS) -> Found | None:
        return next(filter(None, itertools.islice(self.attempts(), limit)), None)

    def _pinned(self) -> Iterator[Found | None]:
        survey, pinned = self.worlds.baseline, self.genome.get("pins")
        if pinned is None or pinned["shape"] != pins.shape_of(survey):
            return
        for pin in pinned["interventions"]:
            if (intervention := pins.intervention_of(pin, survey)) is None:
                return
            survey, is_inside = self._run((*survey.run.applied, intervention))
            if not is_inside:
                return
        yield self._judge(survey, None)

    def _run(self, schedule: Schedule) -> tuple[Survey, bool]:
        survey = self.worlds.survey(schedule)
        run = survey.run
        is_inside = not run.void and survey.space.admits(run.struck)
        verdict = run.verdict if is_inside else "outside the fault space"
        case = self.worlds.runner.case
        self.tried.append({"case": case, "schedule": to_json(schedule), "verdict": verdict})
        return survey, is_inside

    def _judge(self, survey: Survey, key: Schedule | None) -> Found | None:
        """Return the world's failure if it matches, and goes away without the interventions `key`.

        `key` is empty until the defining selector is bound, and None to skip that test.
        """
        run = survey.run
        for name, verdict in run.conclusions:
            if verdict.name != FAIL:
                continue
            if key != () and self.is_match(survey, name):
                rest = tuple(each for each in run.applied if each not in (key or ()))
                if key is None or name not in self.worlds.survey(rest).run.names(FAIL):
                    return Found(survey, name)
            other = {"invariant": name, "reason": verdict.reason, "case": self.worlds.runner.case}
            self.others.setdefault(name, other | {"schedule": to_json(run.applied)})
        return None

    # What to try

    def _push(self, cost: float, binding: Binding) -> None:
        if binding.selector == self.key:
            binding = binding._replace(key=binding.latest)
        heapq.heappush(self._queue, (round(cost, 6), next(self._serial), binding))

    def _offer_next(self, survey: Survey, cost: float, last: Binding | None) -> None:
        """Queue the bindings of the next selector, and of later ones at a cost for skipping.

        A target may need fewer faults than the source, so only the defining selector must be bound.
        """
        for index in range(last.selector + 1 if last else 0, len(self.selectors)):
            offers = [*self.offers(survey, index, last)]
            # Every domain differs in some relations, so costs count from the closest match.
            closest = min((own for own, _ in offers), default=0.0)
            for own, binding in offers:
                self._push(cost + own - closest, binding)
            if index == self.key:
                break
            room = survey.space.room(survey.space.usage(survey.run.struck), len(self.selectors))
            if offers and (index > self.key or room[-1] > self.key - index):
                cost += SKIP

    def offers(
        self, survey: Survey, index: int, last: Binding | None
    ) -> Iterator[tuple[float, Binding]]:
        """Yield each way to bind one selector in a world, with its cost."""
        selector = self.selectors[index]
        faults = EquivalentFaults(survey, selector)
        if not faults.available:
            return
        repetition, left = RepetitionPenalty(survey), MAX_MOMENTS
        # Almost any failure shows `goes_without`, so the site's relations must define the match.
        is_strict = index == self.key and self.turn in (None, WITHOUT)
        for cost, moment in ranked(survey, selector, last and last.mark):
            if is_strict and not moment.relations.issuperset(selector["requires"]):
                continue
            if not (candidates := faults.candidates(moment)[:MAX_CANDIDATES]):
                continue
            cost += repetition.surcharge(moment)
            start = Binding(
                survey.run.applied, (), index, mark_of(survey, moment), last.key if last else ()
            )
            for rank, candidate in enumerate(candidates):
                amounts = faults.amounts(candidate, moment, index + 1 == len(self.selectors))
                own = cost + candidate.cost + NEXT_CANDIDATE * rank
                for order, amount in enumerate(amounts):
                    one = candidate.intervention(amount)
                    yield own + NEXT_AMOUNT * order, start._replace(latest=(one,))
                own += EVERY_COPY if "copies" in selector else 2 * EVERY_COPY
                for latest in self._every_copy(survey, moment, candidate, amounts[0]):
                    yield own, start._replace(latest=latest)
            if not (left := left - 1):
                return

    def _every_copy(
        self, survey: Survey, moment: Moment, candidate: Candidate, amount: Any
    ) -> Iterator[Schedule]:
        """Yield the same fault on every retry of a message, and on every copy of a broadcast."""
        if moment.form != "message" or survey.due.get(moment.position) is not candidate.site:
            return
        graph, send = survey.graph, moment.position
        siblings = [n for n in survey.relations.siblings(send) if n >= send]
        copies = [send, *(n for n in survey.copies(send) if n > send)]
        for group in (copies, siblings):
            sites = [
                survey.due[n]
                for n in group
                if n in survey.due and candidate.fault.covers(survey.due[n])
            ]
            applied = [
                Applied(candidate._replace(site=site).intervention(amount), site) for site in sites
            ]
            while len(applied) > 1 and not survey.space.admits([*survey.run.struck, *applied]):
                del applied[min(len(applied) - 1, MAX_BINDINGS) :]
            if len(applied) > 1 and graph.log[send].kind == "send":
                yield tuple(intervention for intervention, _ in applied)

    def _follow(self, survey: Survey, cost: float, binding: Binding) -> None:
        """Queue what follows from a world: the next selector, another amount, or one more copy."""
        if survey.run.is_endless or not set(binding.latest).intersection(survey.run.applied):
            return
        turn = self.selectors[binding.selector].get("leads_to")
        graph = survey.graph
        shows = turn in (None, WITHOUT) or turn in turns_in(graph, range(len(graph.log)))
        self._offer_next(survey, cost + 0.1, binding)
        if turn == STALE and shows and not binding.is_adjusted:
            for rank, latest in enumerate(self._shorter_amounts(survey, binding)):
                self._push(
                    cost + 0.6 * (1 + rank), binding._replace(latest=latest, is_adjusted=True)
                )
        for latest in self._one_more_copy(survey, binding):
            is_usual = "copies" in self.selectors[binding.selector]
            own = cost + (EVERY_COPY / 3 if is_usual else EVERY_COPY) + (0 if shows else NO_TURN)
            self._push(own, binding._replace(latest=latest))

    def _shorter_amounts(self, survey: Survey, binding: Binding) -> Iterator[Schedule]:
        """Yield amounts that deliver a delayed message just after each step that overtook it."""
        intervention, site = next(pair for pair in survey.run.struck if pair.hit in binding.latest)
        options, graph = survey.space.amounts(intervention, site), survey.graph
        if not isinstance(options, range) or intervention.impact is Impact.KILLS:
            return
        late = [*overtaken(graph)]
        lanes = {graph.log[n].role for n in late}
        steps = [s.position for s in graph.foreground if s.record.role in lanes]
        found: dict[int, None] = {}
        for group in (graph.effects, steps):
            ticks = survey.ticks_after(site.tick, [n for n in group if not graph.behind[n]])
            found |= dict.fromkeys(tick + 1 - site.tick for tick in ticks)
        amounts = [amount for amount in found if amount in options and amount < intervention.amount]
        for amount in amounts[:MAX_SHORTER_AMOUNTS]:
            yield tuple(each._replace(amount=amount) for each in binding.latest)

    def _one_more_copy(self, survey: Survey, binding: Binding) -> Iterator[Schedule]:
        """Yield the binding extended to one more copy of a broadcast, or to the next retry.

        A retry is sent only in a world where the original was lost, so it cannot be bound earlier.
        """
        last = binding.latest[-1]
        if type(last.target) is not MessageTarget or (send := survey.send_of(last.target)) is None:
            return
        log, selector = survey.graph.log, self.selectors[binding.selector]
        later = [n for n in survey.copies(send) if n > send and n in survey.due]
        wanted = [*[n for n in later if log[n].role == log[send].role][:1], *later[:1]]
        if "copies" in selector and "broadcast" in selector["prefers"]:
            wanted[:0] = (
                n for n in survey.relations.siblings(send) if n > send and n in survey.due
            )
        for site in (survey.due[n] for n in dict.fromkeys(wanted)):
            again = Applied(last._replace(target=site.target), site)
            if survey.space.admits([*survey.run.struck, again]):
                yield (*binding.latest, again.hit)
