"""The complete half of guided search: the model checker while it pays, and enumeration behind it.

Every world leaves its successors with the enumeration, so the model checker can stop at any time.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from worldline.hosts.cached import TooLarge
from worldline.hosts.names import Uncached
from worldline.kernel.host import Runaway
from worldline.model.errors import InputError
from worldline.model.interventions import Schedule
from worldline.search.enumeration import Enumeration
from worldline.search.met import Met
from worldline.search.modelcheck.checker import Checker, Need
from worldline.search.space import SpaceFor
from worldline.search.tasks import OPENINGS, Outcome, Task

STEPS_IN_TURN = 20_000  # For the model checker, so that a cap on branches bounds the time too.


class Coverage:
    def __init__(self, space_for: SpaceFor, met: Met) -> None:
        self.enumeration = Enumeration(reducing=True)
        self.checker: Checker | None = Checker(space_for, met)
        self.is_eager = True  # Whether the model checker follows worlds that it did not ask for.
        self.steps = STEPS_IN_TURN
        self.foreseen = 0
        self._looks = 8.0  # How many more may be in vain.
        self._checked: dict[str, Any] = {}  # What the model checker had covered when it stopped.
        self._why_not: dict[str, str] = {}
        self._in_flight: deque[tuple[Need | None, bool]] = deque()  # And whether it is a rerun.

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except (Uncached, Runaway, InputError) as reason:  # A world will show the last two.
            if self.checker is not None and isinstance(reason, TooLarge):
                self._checked = self.checker.progress()
            why = "a world may not end" if isinstance(reason, Runaway) else str(reason)
            self.checker, self._why_not = None, {"unmerged": why}

    def foresees(self, schedule: Schedule) -> bool:
        """Whether a world would show nothing new. It seldom looks, if that is seldom so."""
        self._looks += 0.2
        with self._trying():
            if self.checker is not None and self.is_eager and self._looks >= 1:
                known = self.checker.foresees(schedule)
                self.foreseen += known
                self._looks += 6 if known else -1
                return known
        return False

    def issue(self, task: Task) -> Task:
        """Send off a world of another's choosing, which it has claimed from the enumeration."""
        self._in_flight.append((None, False))
        return self.enumeration.issue(task)

    def propose(self) -> Task | None:
        with self._trying():
            if self.checker is not None and self.enumeration.seen:
                if need := self.checker.need(self.steps):
                    if need.order:
                        self._in_flight.append((need, True))
                        return Task(need.schedule, need.ticks, order=need.order)
                    rerun = not self.enumeration.claim(need.schedule)
                    self._in_flight.append((need, rerun))
                    task = Task(need.schedule, need.ticks, OPENINGS)
                    return task if rerun else self.enumeration.issue(task)
                if self.checker.is_idle:
                    return None
        if (task_or_none := self.enumeration.propose()) is not None:
            self._in_flight.append((None, False))
        return task_or_none

    def give_up_proof(self) -> None:
        """A world has failed. No proof is left, and worlds that look alike may differ in cause."""
        self.checker, self._checked = None, {}

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        need, rerun = self._in_flight.popleft()
        if need is not None and need.order:
            with self._trying():
                if self.checker is not None:
                    self.checker.answer_for_order(need, outcome)
            return False
        if outcome.failed and outcome.admitted:
            self.give_up_proof()
        with self._trying():
            if self.checker is not None:
                if outcome.admitted and (self.is_eager or need is not None):
                    self.checker.learn(outcome.world(task)[0], outcome)
                if need is not None:
                    self.checker.answer(need)
        return not rerun and self.enumeration.absorb(task, outcome)

    def progress(self, final: bool = True) -> dict[str, Any]:
        with self._trying():
            if final and self.checker is not None and not self._in_flight:
                self.checker.need(self.steps)  # The last world may have been all that it lacked.
        if final and self.checker is not None and self.checker.complete:
            return {"complete": True, **self.checker.progress()}
        report = self.enumeration.progress(final)
        if report["complete"]:
            return report | self._why_not
        checked = (self.checker.progress() if self.checker else self._checked) | self._why_not
        levels = [r["faults_covered"] for r in (report, checked) if "faults_covered" in r]
        return report | checked | ({"faults_covered": max(levels)} if levels else {})
