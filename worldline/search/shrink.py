"""Shrinking: the fewest interventions, and the smallest amounts, that fail the same invariant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from worldline.model.interventions import Intervention, Schedule, count_faults
from worldline.model.targets import ChoiceTarget, TickTarget
from worldline.model.verdicts import FAIL
from worldline.run.run import Run
from worldline.search.executor import Executor
from worldline.search.substitutes import edited, substitutes
from worldline.search.tasks import key_of

# Failure need not be monotonic in an amount, so only a scan finds the smallest. It is used while
# it costs at most this many runs and kernel steps; past that, bisection finds a local least.
MAX_SCAN = 512
MAX_SCAN_STEPS = 400_000
FORK_STEPS = 20_000  # About what it costs to run a world in a process of its own.
MAX_EARLIER_TICKS = 4
MAX_SUBSTITUTES = 40


@dataclass
class Shrunk:
    run: Run
    oracle_calls: int = 1  # The first is the replay of the failure as found.
    calls_to_one_minimal: int = 0
    one_minimal: bool = True
    smallest_amounts: bool = True
    steps: list[tuple[Schedule, bool]] = field(
        default_factory=list
    )  # What was tried; if it failed.


class Shrinker:
    def __init__(self, executor: Executor, invariant: str, run: Run) -> None:
        self.executor, self.invariant = executor, invariant
        self.best = Shrunk(run, steps=[(run.applied, True)])
        self._rejected: set[int] = set()

    @property
    def schedule(self) -> Schedule:
        return self.best.run.applied

    def shrink(self) -> Shrunk:
        self._ddmin()
        self.best.calls_to_one_minimal = self.best.oracle_calls
        self._concentrate()
        self._bring_forward()
        self._substitute()
        while True:
            before = self.schedule
            for target in [hit.target for hit in before]:
                self._lower(target)
            self._ddmin()
            if self.schedule == before:
                return self.best

    def _accepts(self, candidate: Sequence[Intervention], ticks: Sequence[int] = ()) -> bool:
        """The oracle. A candidate that fails, within the fault space, becomes the best."""
        candidate = tuple(candidate)
        key = key_of(*candidate)
        if key in self._rejected:
            return False
        run = self.executor.runner.replay(candidate, ticks or self._shared_prefix(candidate))
        self.best.oracle_calls += 1
        fails = self.invariant in run.names(FAIL)
        fails = fails and self.executor.space(candidate).admits(run.struck)
        self.best.steps.append((candidate, fails))
        if fails:
            self.best.run = run
        else:
            self._rejected.add(key)
        return fails

    def _shared_prefix(self, candidate: Schedule) -> tuple[int, ...]:
        """Until the first change, the candidate is the best world, and can fork from it."""
        known = {hit.target: site.tick for hit, site in self.best.run.struck}
        known |= {hit.target: hit.target.at for hit in candidate if type(hit.target) is TickTarget}
        changes = set(candidate).symmetric_difference(self.schedule)
        first = min((known[hit.target] for hit in changes), default=-1)
        return tuple(min(known[hit.target], first) for hit in candidate)

    def _ddmin(self) -> None:
        """Zeller and Hildebrandt's delta debugging. It ends when no single removal fails."""
        pieces = 2
        while schedule := self.schedule:
            size = len(schedule)
            pieces = min(pieces, size)
            cuts = [(size * i // pieces, size * (i + 1) // pieces) for i in range(pieces)]
            if pieces > 1 and any(self._accepts(schedule[a:b]) for a, b in cuts):
                pieces = 2
            elif any(self._accepts(schedule[:a] + schedule[b:]) for a, b in cuts):
                pieces = max(pieces - 1, 2)
            elif pieces == size:
                return
            else:
                pieces *= 2

    def _options(self) -> dict[Any, Sequence[Any]]:
        space = self.executor.space(self.schedule)
        return {hit.target: space.amounts(hit, site) for hit, site in self.best.run.struck}

    def _concentrate(self) -> None:
        """Two short delays on one path may do no more than one long one."""
        while len(self.schedule) > 1:
            options = self._options()
            strongest = [
                (
                    hit._replace(amount=options[hit.target][-1])
                    if isinstance(options[hit.target], range)
                    else hit
                )
                for hit in self.schedule
            ]
            without = (strongest[:i] + strongest[i + 1 :] for i in range(len(strongest)))
            if not any(self._accepts(candidate) for candidate in without):
                return

    def _bring_forward(self) -> None:
        """One fault may only have put off the tick at which another strikes."""
        while len(self.schedule) > 1:
            schedule, log = self.schedule, self.best.run.log
            candidates = (
                [
                    hit._replace(target=target._replace(at=tick)) if hit is timed else hit
                    for hit in schedule
                    if hit is not gone
                ]
                for timed in schedule
                if type(target := timed.target) is TickTarget
                for tick in sorted({r.tick for r in log if r.tick < target.at})[-MAX_EARLIER_TICKS:]
                for gone in schedule[: schedule.index(timed)]
            )
            if not any(map(self._accepts, candidates)):
                return

    def _substitute(self) -> None:
        """One fault may do the work of several, or make one needless if it is moved."""
        left = MAX_SUBSTITUTES // (4 if self.executor.runner.forks(self.schedule) else 1)
        while count_faults(self.schedule) > 1:
            world = [(hit, site.tick) for hit, site in self.best.run.struck]
            for edit in substitutes(self.executor.space(self.schedule), world)[:left]:
                left -= 1
                if (candidate := edited(world, edit)) and self._accepts(*candidate):
                    self._ddmin()
                    break
            else:
                return

    def _lower(self, target: Any) -> None:
        options = self._options().get(target)
        if options is None:
            return

        def tries(position: int) -> bool:
            amount = options[position]
            return self._accepts(
                [
                    hit._replace(amount=amount) if hit.target == target else hit
                    for hit in self.schedule
                ]
            )

        current = next(hit.amount for hit in self.schedule if hit.target == target)
        if isinstance(options, range):
            high = options.index(current)
        else:
            high = (
                [repr(option) for option in options].index(repr(current))
                if current in options
                else 0
            )
        start = (
            1 if type(target) is ChoiceTarget else 0
        )  # The first value is the same as no choice.
        cost = self.best.run.steps + FORK_STEPS * self.executor.runner.forks(self.schedule)
        affordable = min(MAX_SCAN, max(8, MAX_SCAN_STEPS // max(1, cost)))
        if high > affordable:
            low = start - 1
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if tries(middle) else (middle, high)
                if target not in self._options():
                    return
        found = any(tries(position) for position in range(start, min(high, affordable)))
        if high > affordable and not found:
            self.best.smallest_amounts = False


def shrink(executor: Executor, invariant: str, run: Run) -> Shrunk:
    return Shrinker(executor, invariant, run).shrink()
