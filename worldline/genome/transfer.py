"""Try one genome on each case of a target scenario, without searching."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

from worldline.api.scenario import Scenario
from worldline.genome.binder import MAX_BINDINGS, Binder, Found
from worldline.genome.format import Genome
from worldline.genome.preconditions import unmet
from worldline.genome.survey import Worlds
from worldline.model.verdicts import FAIL
from worldline.run.runner import Runner
from worldline.search import determinism
from worldline.search.executor import Executor
from worldline.search.results import Failure, Json, Result, shrunk_failure
from worldline.search.shrink import Shrunk, shrink

REPRODUCED, NOT_REPRODUCED, UNMET = "REPRODUCED", "NOT_REPRODUCED", "PRECONDITIONS_UNMET"
MAX_BINDINGS_IF_UNMET = 12  # The mechanism may be there though a relation was not recognised.
OWN_CASE_BINDINGS = 20  # Tried first, on the case that the genome came from.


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
    usual_fix: str | None = None
    run_dir: str | None = None
    unsaved: str | None = None  # Why its files could not be written.


class Target:
    """A scenario to try genomes on. It keeps the worlds it has run, for the next genome."""

    def __init__(self, scenario: Scenario, audited: bool = True) -> None:
        self.scenario, self.audited = scenario, audited
        self._cases: dict[str, Worlds] = {}

    @property
    def branches(self) -> int:
        return sum(worlds.branches for worlds in self._cases.values())

    def worlds(self, case: str) -> Worlds:
        if case not in self._cases:
            runner = Runner(self.scenario, case)
            if self.audited:
                determinism.check_here(runner, ())
            self._cases[case] = Worlds(runner)
        return self._cases[case]

    def transfer(self, genome: Genome, limit: int = MAX_BINDINGS) -> Transfer:
        before = self.branches
        result = Transfer(self.scenario.name, genome["reading"])
        binders: list[Binder] = []

        def attempts(case: str) -> Iterator[tuple[Binder, Found | None]]:
            binders.append(binder := Binder(genome, self.worlds(case)))
            if lacks := unmet(binder):
                result.unmet += [text for text in lacks if text not in result.unmet]
            else:
                result.outcome = NOT_REPRODUCED
            most = min(limit, MAX_BINDINGS_IF_UNMET) if lacks else limit
            yield from ((binder, found) for found in islice(binder.attempts(), most))

        for binder, found in _in_turn({c: attempts(c) for c in self.scenario.cases}, genome):
            if found is not None:
                failure = self._failure(binder, found)
                result.outcome, result.schedule = REPRODUCED, failure.schedule
                result.failures, result.usual_fix = [failure], genome.get("about", {}).get("fix")
                break
        for binder in binders:
            result.bindings += binder.tried
            result.other_failures += binder.others.values()
            result.all_bindings_tried &= result.outcome == REPRODUCED or not binder.has_more
        result.unmet = result.unmet if result.outcome == UNMET else []
        result.branches = self.branches - before
        return result

    def _failure(self, binder: Binder, found: Found) -> Failure:
        runner, (survey, invariant) = binder.worlds.runner, found
        shrunk = shrink(Executor(runner), invariant, survey.run)
        if shrunk.run.applied != survey.run.applied:
            smaller = binder.worlds.survey_uncounted(shrunk.run.applied)
            if not binder.is_match(smaller, invariant):  # It shrank into another mechanism.
                shrunk = Shrunk(survey.run, shrunk.oracle_calls, one_minimal=False)
        failure = shrunk_failure(shrunk, invariant)
        if self.audited:
            where = determinism.check_elsewhere(
                [(runner, determinism.check_here(runner, shrunk.run.applied))]
            )
            failure.recheck = {"verdict": FAIL, "digest": failure.digest, "where": where}
        return failure


def _in_turn(
    cases: dict[str, Iterator[tuple[Binder, Found | None]]], genome: Genome
) -> Iterator[tuple[Binder, Found | None]]:
    """Take one binding from each case in turn, so that an immune case delays no other."""
    if (own := cases.get(genome["provenance"].get("case"))) is not None:
        yield from islice(own, OWN_CASE_BINDINGS)
    waiting = deque(cases.values())
    while waiting:
        if (attempt := next(waiting[0], None)) is None:
            waiting.popleft()
        else:
            yield attempt
            waiting.rotate(-1)


def transfer(genome: Genome, scenario: Scenario, audited: bool = True) -> Transfer:
    return Target(scenario, audited).transfer(genome)
