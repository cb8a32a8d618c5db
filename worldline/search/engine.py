"""One search of one case: hand out tasks, and take in their outcomes in order."""

from __future__ import annotations

import gc
import hashlib
import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

from worldline.model.errors import InputError, suggest
from worldline.model.interventions import Schedule, count_faults
from worldline.model.verdicts import FAIL, PASS, UNKNOWN
from worldline.run.run import STEP_LIMIT
from worldline.search import audit
from worldline.search.causes import Causes
from worldline.search.enumeration import Enumeration
from worldline.search.executor import Executor
from worldline.search.guided.profile import Profile
from worldline.search.guided.strategy import Guided
from worldline.search.journal import Journal
from worldline.search.met import Met
from worldline.search.overdrawing import Overdrawing
from worldline.search.sampling import OVERDRAW, STYLES, RandomSearch
from worldline.search.space import SpaceFor
from worldline.search.tasks import Outcome, Strategy, Task, pack
from worldline.search.workers import Pending, Pool


def _random(styles: Sequence[str]) -> Callable[[int, SpaceFor, Met], Strategy]:
    return lambda seed, space_for, met: RandomSearch(seed, styles)


STRATEGIES: dict[str, Callable[[int, SpaceFor, Met], Strategy]] = {
    "guided": Guided,
    "exhaustive": lambda seed, space_for, met: Enumeration(),
    "random": _random(STYLES),
    **{f"random-{style}": _random((style,)) for style in STYLES},
    f"random-{OVERDRAW}": lambda seed, space_for, met: Overdrawing(seed, space_for),
}

MAX_ENDLESS_WORLDS = 5
MAX_BRANCHES_SHOWN = 300
MAX_AUDITED = 24
BRANCHES_BETWEEN_STANDINGS = 32


def make_strategy(name: str, seed: int, space_for: SpaceFor, met: Met) -> Strategy:
    if name not in STRATEGIES:
        raise InputError(f"there is no strategy {name!r}. {suggest(name, STRATEGIES)}")
    return STRATEGIES[name](seed, space_for, met)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A strategy keeps millions of small objects, which each full collection scans."""
    thresholds = gc.get_threshold()
    gc.set_threshold(20_000, 10, 50)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class Search:
    def __init__(self, executor: Executor, strategy: str, seed: int, find_all: bool) -> None:
        self.executor, self.find_all = executor, find_all
        self.met = Met()
        self.met.declare(executor.runner.plan())
        self.strategy = make_strategy(strategy, seed, executor.space, self.met)
        self.causes = Causes(executor)
        self.branches = self.worlds = self.failing = self.undecided = 0
        self.first_failure: int | None = None
        self.by_faults: Counter[int] = Counter()
        self.unknown: dict[str, tuple[str, Schedule]] = {}
        self.held: set[str] = set()
        self.reads: set[str] = set()
        self.shown: list[tuple[Schedule, str]] = []
        self.audited: list[Schedule] = []  # A sample of worlds for the determinism check.
        self.digest = hashlib.sha256()
        self.stop_reason: str | None = None
        self.timed_out = False
        self.settled = False  # Whether the strategy was left whole, and can say what it covered.
        # What it had covered a moment ago. An interrupt can leave the strategy in any state.
        self.standing: dict[str, Any] = {"complete": False, "frontier": 1, "faults_covered": -1}
        self._endless = 0
        self._touched: Counter[Any] = Counter()
        self.paths: set[int] = set()  # The ways through handlers that traced worlds took.

    def try_first(self, schedule: Schedule) -> str:
        """Run a saved or transferred schedule ahead of the strategy. Says how it went."""
        run = self.executor.runner.replay(schedule)
        task = Task(run.applied, tuple(site.tick for _, site in run.struck))
        if not self.executor.space(schedule).admits(run.struck):
            self.branches += 1
            return "outside the fault space"
        self._count(task, Outcome(tuple(run.names(FAIL))), fresh=False)
        return "still fails" if run.names(FAIL) else "no longer fails"

    def run(
        self, pool: Pool, cap: int, until: float, journal: Journal | None, tick: Callable[[], None]
    ) -> None:
        """`until` is a reading of `time.monotonic`."""
        with _collecting_seldom():
            for task, outcome in self._outcomes(pool, cap - self.branches, journal):
                self._count(task, outcome, self.strategy.absorb(task, outcome))
                if (
                    self.branches < BRANCHES_BETWEEN_STANDINGS
                    or not self.branches % BRANCHES_BETWEEN_STANDINGS
                ):
                    self.standing = self.strategy.progress(final=False) | {"complete": False}
                tick()
                self.timed_out = monotonic() > until
                if self.stop_reason is not None or self.timed_out:
                    break
        self.settled = self.worlds > 0

    def _outcomes(
        self, pool: Pool, cap: int, journal: Journal | None
    ) -> Iterator[tuple[Task, Outcome]]:
        """How far the strategy runs ahead of its outcomes depends only on how many it has had,
        so the search is the same on any number of workers."""
        queue: deque[tuple[Sequence[Task], int, Pending | None]] = deque()
        issued = absorbed = 0
        recorded = journal.recorded if journal else 0
        past = journal.outcomes() if journal else iter(())
        while True:
            ahead = max(1, min(absorbed // 16, 4096))
            while issued - absorbed < ahead:
                size = min(max(1, ahead // 16), cap - issued)
                tasks = list(itertools.islice(iter(self.strategy.propose, None), max(0, size)))
                if not tasks:
                    break
                if (known := self.met.known()) is not None:
                    tasks = [task._replace(matched=known) for task in tasks]
                old = max(0, min(len(tasks), recorded - issued))
                queue.append(
                    (tasks, old, pool.submit(self.executor, tasks[old:]) if tasks[old:] else None)
                )
                issued += len(tasks)
            if not queue:
                return
            batch, old, pending = queue.popleft()
            yield from zip(batch[:old], past, strict=False)
            for task, outcome in zip(batch[old:], pending() if pending else (), strict=True):
                if journal is not None:
                    journal.append(outcome)
                yield task, outcome
            absorbed += len(batch)

    def _count(self, task: Task, outcome: Outcome, fresh: bool) -> None:
        self.branches += 1
        schedule = outcome.world(task)[0]
        self.digest.update(pack((schedule, outcome.failed, len(outcome.unknown))))
        if not outcome.admitted:
            return
        if fresh:
            self.worlds += 1
            self.failing += bool(outcome.failed)
            self.by_faults[count_faults(schedule)] += 1
        if len(self.shown) < MAX_BRANCHES_SHOWN or (outcome.failed and self.first_failure is None):
            self.shown.append(
                (schedule, FAIL if outcome.failed else UNKNOWN if outcome.unknown else PASS)
            )
        self.held.update(outcome.held)
        if schedule and schedule[0].is_choice:
            self.met.declare(self.executor.runner.plan(schedule))
        self.met.matched.update(outcome.matched)
        self.met.unvaried.update(outcome.unvaried)
        self.reads.update(outcome.reads)
        if fresh:
            self._audit(schedule, outcome)
        if outcome.unknown:
            self.undecided += 1
            for invariant, reason in outcome.unknown:
                self.unknown.setdefault(invariant, (reason, schedule))
                self._endless += invariant == STEP_LIMIT
            if self._endless >= MAX_ENDLESS_WORLDS or (self._endless and not schedule):
                self.stop_reason = "step_limit"
        if outcome.failed:
            self.first_failure = self.first_failure or self.branches
            for invariant in outcome.failed if self.find_all else outcome.failed[:1]:
                self.causes.add(invariant, schedule)
            if not self.find_all:
                self.stop_reason = "first_failure"

    def _audit(self, schedule: Schedule, outcome: Outcome) -> None:
        if outcome.touched is not None:
            self._touched[outcome.touched] += 1
            if self._touched[outcome.touched].bit_count() == 1:
                audit.check_here(self.executor.runner, schedule)
        # Worlds that run new code, and an ever thinner sample of the rest.
        paths = len(self.paths)
        if outcome.profile is not None:
            self.paths.update(path[0] for path in Profile(*outcome.profile).paths)
        is_new = len(self.paths) > paths and len(self.audited) < MAX_AUDITED
        if schedule and (is_new or self.worlds < 9 or self.worlds.bit_count() == 1):
            self.audited.append(schedule)
