"""Binding a genome's selectors to a target, and running each binding. It never searches."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from worldline.api.scenario import Scenario
from worldline.genome.extract import class_of
from worldline.genome.format import MEANING, Genome, read_selector
from worldline.genome.moments import Moment, Survey
from worldline.model.faults import Effect
from worldline.model.interventions import Intervention, Schedule, to_json
from worldline.model.verdicts import FAIL, PASS
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.search import audit
from worldline.search.executor import Executor
from worldline.search.results import Failure, Json, Result, shrunk_failure
from worldline.search.shrink import shrink

REPRODUCED, NOT_REPRODUCED, UNMET = "REPRODUCED", "NOT_REPRODUCED", "PRECONDITIONS_UNMET"
MAX_BINDINGS = 60  # For each case.


@dataclass
class Transfer(Result):
    scenario: str
    reading: str
    genome: str = ""
    outcome: str = UNMET
    schedule: list[Json] | None = None
    branches: int = 0
    unmet: list[str] = field(default_factory=list)
    bindings: list[Json] = field(default_factory=list)
    all_bindings_tried: bool = True
    failures: list[Failure] = field(default_factory=list)
    other_failures: list[Json] = field(default_factory=list)
    run_dir: str | None = None


def transfer(genome: Genome, scenario: Scenario, audited: bool = True) -> Transfer:
    result = Transfer(scenario.name, genome["reading"])
    unmet: list[str] = []
    for case in scenario.cases:
        runner = Runner(scenario, case)
        if audited:
            audit.check_here(runner, ())
        binder = Binder(genome, runner)
        run = binder.bind()
        result.branches += binder.branches
        result.bindings += binder.tried
        result.all_bindings_tried &= binder.exhausted
        result.other_failures += binder.others.values()
        unmet += binder.unmet
        if not binder.unmet:
            result.outcome = NOT_REPRODUCED
        if run is not None:
            invariant = binder.as_expected(run)[0]
            failure = shrunk_failure(shrink(Executor(runner), invariant, run), invariant)
            if audited:
                where = audit.check_elsewhere(
                    [(runner, audit.check_here(runner, failure._run.applied))]
                )
                failure.recheck = {"verdict": FAIL, "digest": failure.digest, "where": where}
            result.outcome, result.schedule, result.failures = (
                REPRODUCED,
                failure.schedule,
                [failure],
            )
            break
    if result.outcome == UNMET:
        result.unmet = list(dict.fromkeys(unmet))
    return result


class Binder:
    """Binds one selector at a time, each in the world that the earlier ones made."""

    def __init__(self, genome: Genome, runner: Runner, baseline: Survey | None = None) -> None:
        self.genome, self.runner = genome, runner
        self.selectors: list[dict[str, Any]] = genome["selectors"]
        self.baseline = baseline or Survey(runner, ())
        self.branches = int(baseline is None)
        self.tried: list[Json] = []
        self.others: dict[str, Json] = {}  # The first failure of each invariant that is no match.
        self.exhausted = True
        self.unmet = self._unmet()

    def _unmet(self) -> list[str]:
        baseline = self.baseline
        if not self.selectors:
            return ["has_faults: the genome holds no fault to carry"]
        if baseline.run.verdict != PASS:
            return [f"baseline_passes: the target is {baseline.run.verdict} with no fault at all"]
        present = baseline.everything()
        unmet = [
            f"{name}: the baseline has no event that {MEANING[name]}"
            for name in self.genome["preconditions"]
            if name not in present
        ]
        plan = baseline.run.plan
        kinds = {fault.kind for fault in plan.faults}
        for kind in dict.fromkeys(selector["fault"] for selector in self.selectors):
            if kind not in kinds:
                unmet.append(f"allows_{kind}: the target's fault space has no {kind}")
        if plan.budget is not None and plan.budget < len(self.selectors):
            unmet.append(
                f"budget: the genome needs {len(self.selectors)}, and the target allows"
                f" {plan.budget}"
            )
        if not unmet and next(_bindings(baseline, self.selectors[0]), None) is None:
            unmet.append(
                f"binds: the target's fault space has no way to {read_selector(self.selectors[0])}"
            )
        return unmet

    def as_expected(self, run: Run) -> list[str]:
        """The failed invariants that this mechanism could account for.

        A mechanism that breaks safety does not account for a failure of liveness. One that changes
        what is decided does not, if only the times of decisions differ and no state is read.
        """
        expects = self.genome["expects"]
        reads_state = run.ended is not None or any(kind == "state" for kind, _ in run.trace.focus)
        before, after = ([r.log[n].body for n in r.decided] for r in (self.baseline.run, run))
        is_unchanged = before == after and not reads_state
        if is_unchanged and expects["symptom"] != "wrong_state":
            return []
        return [
            name
            for name in run.names(FAIL)
            if expects["failure"] != "safety" or class_of(run, name) != "liveness"
        ]

    def bind(self, limit: int = MAX_BINDINGS) -> Run | None:
        """Closest match first. Gives the first world that fails as the genome says."""
        serial = itertools.count()
        queue: list[tuple[float, int, int, Schedule]] = []
        seen: set[frozenset[Intervention]] = set()

        def offer(survey: Survey, cost: float, depth: int) -> None:
            for own, hit in _bindings(survey, self.selectors[depth]):
                heapq.heappush(
                    queue, (cost + own, -depth, next(serial), (*survey.run.applied, hit))
                )

        if not self.unmet:
            offer(self.baseline, 0.0, 0)
        while queue:
            cost, depth, _, schedule = heapq.heappop(queue)
            if frozenset(schedule) in seen:
                continue
            if len(self.tried) >= limit:
                self.exhausted = False
                break
            seen.add(frozenset(schedule))
            survey = Survey(self.runner, schedule)
            run = survey.run
            self.branches += 1
            inside = not run.void and survey.space.admits(run.struck)
            verdict = run.verdict if inside else "outside the fault space"
            self.tried.append(
                {"case": self.runner.case, "schedule": to_json(schedule), "verdict": verdict}
            )
            if verdict == FAIL and self.as_expected(run):
                return run
            for name, found in run.conclusions if verdict == FAIL else ():
                if found.name == FAIL:
                    other = {"invariant": name, "reason": found.reason, "case": self.runner.case}
                    self.others.setdefault(name, other | {"schedule": to_json(run.applied)})
            if inside and 1 - depth < len(self.selectors):
                offer(survey, cost, 1 - depth)
        return None


def _bindings(survey: Survey, selector: dict[str, Any]) -> Iterator[tuple[float, Intervention]]:
    """Each intervention that the selector could mean here, and how poor a match it is."""
    kind, space = selector["fault"], survey.space
    still_open = [space.faults[i] for i in space.open_faults(space.usage(survey.run.struck))]
    struck = {hit.target for hit in survey.run.applied}
    matches = []
    for moment in survey.moments(selector["at"], kind):
        if moment.relations.issuperset(selector["requires"]) and moment.site.target not in struck:
            faults = [
                f for f in space.admitting(kind, moment.site) if any(f is o for o in still_open)
            ]
            missing = len(set(selector["prefers"]) - moment.relations)
            matches += [(missing, moment, fault) for fault in faults]
    matches.sort(key=lambda match: match[0])
    for rank, (missing, moment, fault) in enumerate(matches[:MAX_BINDINGS]):
        hit = Intervention(kind, moment.site.target)
        amounts = _amounts(survey, selector["amount"], moment, hit, fault.amounts(moment.site.body))
        for position, amount in enumerate(amounts):
            yield missing + 0.1 * rank + 0.8 * position, hit._replace(amount=amount)


def _amounts(
    survey: Survey, wanted: str, moment: Moment, hit: Intervention, options: Sequence[Any]
) -> list[Any]:
    if not isinstance(options, range):
        return list(reversed(options[-2:]) if hit.effect is Effect.SHIFTS_CLOCK else options[:4])
    tick, stop = moment.site.tick, survey.run.plan.stop
    # The longest that still lands before the stop: it passes deadlines that this world hides.
    most = (
        options[-1] if stop is None else max(options[0], min(options[-1], (stop - tick) * 3 // 4))
    )
    if not wanted.startswith("past_"):
        return list(dict.fromkeys((most, options[0]) if wanted == "most" else (options[0], most)))
    past = dict.fromkeys(when + 1 - tick for when in survey.anchors(wanted, moment, hit.role))
    reachable = [amount for amount in past if amount in options]
    return list(dict.fromkeys((*reachable[:1], most, *reachable[1:3])))
