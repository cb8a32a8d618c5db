"""Cover the whole fault space: with the model checker while it can, and else by enumeration.

Every world leaves its successors with the enumeration, so the model checker can stop at any time.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from worldline.hosts.cached import TooLarge
from worldline.hosts.value_numbers import Uncached
from worldline.kernel.host import Runaway
from worldline.model.errors import InputError
from worldline.model.interventions import Schedule
from worldline.search.enumeration import Enumeration
from worldline.search.fault_usage import FaultUsage
from worldline.search.modelcheck.checker import Checker, Need
from worldline.search.space import SpaceFor
from worldline.search.tasks import OPENINGS, Outcome, Task

STEPS_IN_TURN = 20_000  # Model checker steps a turn, so that --branches bounds the time too.


class _InFlight(NamedTuple):
    need: Need | None = None  # What the model checker asked for, if the task is its own.
    is_rerun: bool = False  # Whether the world has run before.


class Coverage:
    def __init__(self, space_for: SpaceFor, fault_usage: FaultUsage) -> None:
        self.enumeration = Enumeration(reducing=True)
        self.checker: Checker | None = Checker(space_for, fault_usage)
        self.is_eager = True  # Whether the model checker follows worlds that it did not ask for.
        self.steps = STEPS_IN_TURN
        self.prunings = 0
        self._lookup_credit = 8.0  # How many more times it may ask the model checker in vain.
        self._checked: dict[str, Any] = {}  # What the model checker had covered when it stopped.
        self._unmerged: dict[str, str] = {}
        self._in_flight: deque[_InFlight] = deque()

    @contextmanager
    def _falling_back(self) -> Iterator[None]:
        """Drop the model checker if it cannot go on, and record why."""
        try:
            yield
        # Enumeration will run the world behind a Runaway or an InputError, and report it.
        except (Uncached, Runaway, InputError) as reason:
            if self.checker is not None and isinstance(reason, TooLarge):
                self._checked = self.checker.progress()
            why = "a world may not end" if isinstance(reason, Runaway) else str(reason)
            self.checker, self._unmerged = None, {"unmerged": why}

    def can_prune(self, schedule: Schedule) -> bool:
        """Whether the model checker knows that a world would show nothing new.

        Ask the model checker less often when it rarely prunes a world.
        """
        self._lookup_credit += 0.2
        with self._falling_back():
            if self.checker is not None and self.is_eager and self._lookup_credit >= 1:
                is_known = self.checker.foresees(schedule)
                self.prunings += is_known
                self._lookup_credit += 6 if is_known else -1
                return is_known
        return False

    def issue(self, task: Task) -> Task:
        """Record a task that the guide chose, and has claimed from the enumeration."""
        self._in_flight.append(_InFlight())
        return self.enumeration.issue(task)

    def propose(self) -> Task | None:
        with self._falling_back():
            if self.checker is not None and self.enumeration.seen:
                if need := self.checker.need(self.steps):
                    rerun = not self.enumeration.claim(need.schedule)
                    self._in_flight.append(_InFlight(need, rerun))
                    task = Task(need.schedule, need.ticks, OPENINGS)
                    return task if rerun else self.enumeration.issue(task)
                if self.checker.is_idle:
                    return None
        if (enumerated := self.enumeration.propose()) is not None:
            self._in_flight.append(_InFlight())
        return enumerated

    def give_up_proof(self) -> None:
        """Drop the model checker after a failure: worlds that it merges may differ in cause."""
        self.checker, self._checked = None, {}

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        need, rerun = self._in_flight.popleft()
        if outcome.failed and outcome.admitted:
            self.give_up_proof()
        with self._falling_back():
            if self.checker is not None:
                if outcome.admitted and (self.is_eager or need is not None):
                    self.checker.learn(outcome.schedule(task), outcome)
                if need is not None:
                    self.checker.answer(need)
        return not rerun and self.enumeration.absorb(task, outcome)

    def progress(self, final: bool = True) -> dict[str, Any]:
        with self._falling_back():
            if final and self.checker is not None and not self._in_flight:
                # The last outcome may have been all that the proof lacked.
                self.checker.need(self.steps)
        if final and self.checker is not None and self.checker.complete:
            return {"complete": True, **self.checker.progress()}
        report = self.enumeration.progress(final)
        if report["complete"]:
            return report | self._unmerged
        checked = (self.checker.progress() if self.checker else self._checked) | self._unmerged
        levels = [r["faults_covered"] for r in (report, checked) if "faults_covered" in r]
        return report | checked | ({"faults_covered": max(levels)} if levels else {})
