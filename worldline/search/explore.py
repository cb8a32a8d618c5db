"""Exploring a scenario: search each case, audit what was found, and weigh the evidence."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic

from worldline.api.scenario import Scenario
from worldline.hosts.children import ProcessDied
from worldline.machine import ambient
from worldline.model.errors import InputError, whole_number
from worldline.model.interventions import Schedule, count_faults, to_json
from worldline.model.verdicts import FAIL, FAILED, PASS, PROVED, UNKNOWN, VALIDATED
from worldline.run import inputs
from worldline.run.loader import source_digest
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.search import audit
from worldline.search.causes import Unrepeatable
from worldline.search.engine import Search
from worldline.search.executor import Executor
from worldline.search.journal import Journal, lock
from worldline.search.met import idle_faults
from worldline.search.results import (
    RESUMABLE,
    Exploration,
    Failure,
    Progress,
    assumed,
    shrunk_failure,
)
from worldline.search.workers import Cluster, Here, Pool, Processes

DEFAULT_BRANCHES = 100_000
MAX_WORKERS = 256
MAX_AUDITED_EVENTS = 300_000
# Raised whenever a strategy changes, since a journal only makes sense to the one that wrote it.
ENGINE = 6

# Gives schedules to try before searching, each with where it came from. It may run worlds itself.
Opener = Callable[[Search], Iterable[tuple[str, Schedule]]]


@dataclass
class Options:
    strategy: str = "guided"
    seed: int = 0
    branches: int = DEFAULT_BRANCHES
    budget: int | None = None
    workers: int = 1
    cluster: str | None = None
    all: bool = False
    case: str | None = None
    journals: Path | None = None  # The folder for them; None keeps none.
    resume: bool = False
    time: float | None = None  # Seconds of searching.
    audit: bool = True
    fresh_process: bool = True  # Whether the audit may replay in other processes.
    opener: Opener | None = None
    progress: Callable[[int, int], None] | None = None  # branches, failing worlds
    display: Callable[[Callable[[], Progress]], None] | None = None  # It may ask for more.
    files: inputs.Files = ()  # What the scenario read as it was imported.

    def check(self) -> None:
        whole_number(self.branches, "branches", 1)
        if type(self.seed) is not int or abs(self.seed) >= 1 << 63:
            raise InputError(f"the seed must be a whole number below 2^63, not {self.seed!r}.")
        if self.time is not None and not (isinstance(self.time, int | float) and self.time > 0):
            raise InputError(f"time must be a number of seconds above 0, not {self.time!r}.")
        if self.budget is not None:
            whole_number(self.budget, "the budget")
        if whole_number(self.workers, "workers", 1) > MAX_WORKERS:
            raise InputError(f"at most {MAX_WORKERS} local workers. For more, use a cluster.")


def _mark_fewest(failures: list[Failure], covered: float) -> None:
    """Every world with up to `covered` faults has been judged."""
    sizes = [(failure.invariant, count_faults(failure._run.applied)) for failure in failures]
    for failure, (invariant, size) in zip(failures, sizes, strict=True):
        least = min(other for name, other in sizes if name == invariant)
        failure.fewest = size == least and size - 1 <= covered


class Explorer:
    def __init__(self, scenario: Scenario, options: Options) -> None:
        options.check()
        self.scenario, self.options = scenario, options
        self.cases = list(scenario.cases) if options.case is None else [scenario.case(options.case)]
        self.searches: list[Search] = []
        self.result = Exploration(scenario.name, strategy=options.strategy, seed=options.seed)
        self.result.cases_left_out = [case for case in scenario.cases if case not in self.cases]
        self._baselines: list[Run] = []
        self._journals: list[Journal] = []
        self._files: inputs.Files = ()
        self._stopped: str | None = None

    def explore(self) -> Exploration:
        result, options = self.result, self.options
        with ExitStack() as cleanup:
            if options.journals is not None and not lock(options.journals, cleanup):
                if options.resume:
                    raise InputError(
                        f"cannot resume: another search is running in {options.journals}. "
                        "Wait for it to end, or stop it."
                    )
                self.options = replace(options, journals=None)
            try:
                with ambient.patched():
                    self._guarded(self._search_all)
                    self._collect()
                if options.audit and self._baselines:
                    self._guarded(self._audit)
            except audit.Nondeterminism as error:
                self._stopped, result.nondeterminism = "nondeterministic", error.report
                result.failures, result.cases, result.branches_to_first_failure = [], [], None
                result.unknown = [{"invariant": "determinism", "reason": str(error)}]
            self._conclude()
            if result.stop_reason not in RESUMABLE:
                for journal in self._journals:
                    journal.path.unlink(missing_ok=True)
        return result

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except KeyboardInterrupt:
            self._stopped = "interrupted"
        except ProcessDied as error:
            self._stopped = "workers_died"
            self.result.unknown.append({"invariant": "workers", "reason": str(error)})
        except Unrepeatable as error:
            runner = self.searches[-1].executor.runner
            run = audit.check_here(runner, error.schedule)
            audit.check_fork(runner, run)
            audit.check_elsewhere([(runner, run)])
            cause = "a world failed in the search, and passed when it was run again"
            raise audit.Nondeterminism(error.schedule, cause, None) from None

    def _pool(self) -> Pool:
        if self.options.cluster is not None:
            return Cluster(self.scenario, self.options.cluster)
        return (
            Processes(self.scenario, self.options.workers) if self.options.workers > 1 else Here()
        )

    def _search_all(self) -> None:
        options = self.options
        deadline = monotonic() + (options.time or math.inf)
        with inputs.recording() as opened:
            for case in self.cases:
                executor = Executor(self.runner(case))
                self.searches.append(Search(executor, options.strategy, options.seed, options.all))
        self._files = options.files + inputs.digests(opened)
        code = source_digest() if options.journals else ""
        for search in self.searches:  # Earlier failures go before any search, in any case.
            runner = search.executor.runner
            if options.audit:
                self._baselines.append(audit.check_here(runner, ()))
            for source, schedule in options.opener(search) if options.opener else ():
                if self.spent() >= options.branches:
                    break
                tried = {"source": source, "case": runner.case, "schedule": to_json(schedule)}
                self.result.tried_first.append(tried | {"outcome": search.try_first(schedule)})
                if search.stop_reason is not None:
                    self._note_first_failure(search)
                    return
                self._note_first_failure(search)
        with closing(self._pool()) as pool:
            for position, search in enumerate(self.searches):
                # Each case gets an even share of what is left, so that none goes unexplored.
                left = options.branches - self.spent()
                share = -(-left // (len(self.searches) - position))
                now = monotonic()
                until = now + (deadline - now) / (len(self.searches) - position)
                with ExitStack() as cleanup:
                    cleanup.callback(self._note_first_failure, search)
                    journal = self._journal(position, search, code)
                    if journal is not None:
                        cleanup.callback(journal.close)
                    search.run(pool, search.branches + share, until, journal, self._tick)
                if search.stop_reason == "first_failure":
                    return

    def runner(self, case: str) -> Runner:
        return Runner(self.scenario, case, self.options.budget)

    def _journal(self, position: int, search: Search, code: str) -> Journal | None:
        options = self.options
        if options.journals is None:
            return None
        runner = search.executor.runner
        plan = runner.plan()
        declared = [*plan.roles.items(), plan.facts, plan.latency, search.executor.space().bounds()]
        data = inputs.values_digest([*runner.globals.values, *declared])
        settings = {"engine": ENGINE, "code": code, "data": data, "case": runner.case}
        settings |= {"strategy": options.strategy, "seed": options.seed, "budget": options.budget}
        journal = Journal(
            options.journals / f"search-{position + 1}.journal",
            settings,
            options.resume,
            self._files,
        )
        self._journals.append(journal)
        self.result.resumed_branches += journal.recorded
        return journal

    def spent(self) -> int:
        return sum(search.branches for search in self.searches)

    def _note_first_failure(self, search: Search) -> None:
        if search.first_failure is not None and self.result.branches_to_first_failure is None:
            self.result.branches_to_first_failure = (
                self.spent() - search.branches + search.first_failure
            )

    def _tick(self) -> None:
        if self.options.progress is not None:
            self.options.progress(self.spent(), sum(search.failing for search in self.searches))
        if self.options.display is not None:
            self.options.display(self._progress)

    def _progress(self) -> Progress:
        searches = self.searches
        held = set().union(*(search.held for search in searches))
        checks = (
            check for search in searches for check in search.executor.runner.plan().invariants
        )
        unmet = [check.name for check in checks if check.mode == "sometimes"]
        return Progress(
            self.spent(),
            sum(search.failing for search in searches),
            sum(search.standing.get("behaviours", 0) for search in searches),
            sum(search.standing.get("states", 0) for search in searches),
            [name for name in dict.fromkeys(unmet) if name not in held],
        )

    def _collect(self) -> None:
        result = self.result
        for search in self.searches:
            case = search.executor.runner.case
            for cause in search.causes.found.values():
                failure = shrunk_failure(cause.shrunk, cause.invariant)
                failure.failing_worlds = cause.worlds
                result.failures.append(failure)
            for invariant, (reason, schedule) in search.unknown.items():
                entry = {"invariant": invariant, "case": case, "reason": reason}
                result.unknown.append(entry | {"schedule": to_json(schedule)})
            coverage = search.strategy.progress() if search.settled else dict(search.standing)
            template = search.executor.runner.template()
            if template.why_replayed is not None:
                coverage["unmerged"] = template.why_replayed
            if search.undecided:
                coverage.pop("faults_covered", None)
            covered = math.inf if coverage["complete"] else coverage.get("faults_covered", -1)
            own = [failure for failure in result.failures if failure.case == case]
            _mark_fewest(own, -1 if search.undecided else covered)
            result.cases.append(
                {
                    "case": case,
                    "branches": search.branches,
                    "worlds": search.worlds,
                    "worlds_by_faults": [
                        search.by_faults[n] for n in range(max(search.by_faults, default=-1) + 1)
                    ],
                    "unknown_worlds": search.undecided,
                    "code_paths": len(search.paths),
                    **coverage,
                    "bounds": search.executor.space().bounds(),
                }
            )
            result.assumptions += [
                t for t in template.plan.assumptions if t not in result.assumptions
            ]
        unvaried = {
            pair
            for s in self.searches
            for pair in s.met.unvaried
            if s.executor.space().leaves_out(*pair)
        }
        result.assumptions += assumed(unvaried, set().union(*(s.reads for s in self.searches)))

    def _audit(self) -> None:
        worlds = [(run.runner, run) for run in self._baselines]
        for failure in self.result.failures:
            run = audit.check_here(failure._run.runner, failure._run.applied)
            if run.digest != failure.digest or failure.invariant not in run.names(FAIL):
                audit.check_fork(run.runner, run)
                raise Unrepeatable(run.schedule)
            worlds.append((run.runner, run))
        with ambient.patched():
            for search in self.searches if not self.result.failures else ():
                runner, events = search.executor.runner, 0
                for schedule in search.audited if not search.stop_reason else ():
                    run = runner.replay(schedule)
                    audit.check_fork(runner, run)
                    worlds.append((runner, run))
                    if (
                        events := events + len(run.log) + 3000 * run.plan.has_processes
                    ) > MAX_AUDITED_EVENTS // 10:
                        break
        worlds = [pair for pair in worlds if not pair[1].is_endless]
        where = self.elsewhere(worlds) if worlds and self.options.fresh_process else "this process"
        for failure in self.result.failures:
            failure.recheck = {"verdict": FAIL, "digest": failure.digest, "where": where}
        if where == "this process" and worlds:
            self.result.assumptions.append(
                "Set order was not checked: the scenario was not run in another process."
            )

    def elsewhere(self, worlds: list[tuple[Runner, Run]]) -> str:
        return audit.check_elsewhere(worlds)

    def _conclude(self) -> None:
        result, searches = self.result, self.searches
        result._searches = searches
        result.branches = self.spent()
        result.failing_worlds = sum(search.failing for search in searches)
        result.oracle_calls = sum(search.causes.oracle_calls for search in searches)
        complete = not self._stopped and all(case["complete"] for case in result.cases)
        reasons = [search.stop_reason for search in searches if search.stop_reason]
        cap = "time_cap" if any(search.timed_out for search in searches) else "branch_cap"
        result.stop_reason = self._stopped or min(reasons, default="covered" if complete else cap)
        if not result.failures and result.nondeterminism is None:
            self._check_for_idle_faults()
            self._reachability(complete and not result.unknown)
        for search in searches:
            if not search.worlds and not result.failures and not self._stopped:
                reason = f"case {search.executor.runner.case!r} was not run. Raise --branches."
                result.unknown.append({"invariant": "coverage", "reason": reason})
        if result.failures:
            result.verdict, result.evidence = FAIL, FAILED
        elif result.unknown or self._stopped:
            result.verdict = result.evidence = UNKNOWN
        else:
            result.verdict, result.evidence = PASS, PROVED if complete else VALIDATED
        total = hashlib.sha256(f"{result.verdict} {result.evidence}".encode())
        if result.nondeterminism is None:
            for search in searches:
                total.update(search.digest.digest())
            for digest in (
                *(run.digest for run in self._baselines if run.ended is None),
                *(f.digest for f in result.failures),
            ):
                total.update(digest.encode())
        result.digest = total.hexdigest()

    def _check_for_idle_faults(self) -> None:
        result = self.result
        if any(search.worlds for search in self.searches):
            result.idle_faults, none_matched = idle_faults(s.met for s in self.searches)
            if none_matched:
                reason = (
                    "no declared fault matched anything, so nothing was tested. Check its filters."
                )
                result.unknown.append({"invariant": "faults", "reason": reason})

    def _reachability(self, proved: bool) -> None:
        """A `sometimes` that held in no world is reported; if no world is left, it has failed."""
        held = set().union(*(search.held for search in self.searches))
        for search in self.searches:
            runner = search.executor.runner
            for invariant in runner.plan().invariants:
                name = invariant.name
                if invariant.mode == "sometimes" and name not in (*held, *self.result.never_held):
                    self.result.never_held.append(name)
                    if proved:
                        reason = "it never held, and the whole fault space was covered"
                        witness = [
                            {"text": f"it is false in all {self.result.branches:,} branches"}
                        ]
                        run = runner.replay(())
                        self.result.failures.append(
                            Failure(
                                name,
                                runner.case,
                                [],
                                reason,
                                witness,
                                run.digest,
                                one_minimal=True,
                                fewest=True,
                                _run=run,
                            )
                        )
