"""The complete half of guided search: the atlas while it pays, and the sweep behind it.

Every world leaves its children with the sweep, so the atlas can give up at any time.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from worldline.model.interventions import Schedule
from worldline.search.atlas.habits import Astray, TooLarge
from worldline.search.atlas.walk import Atlas, Need
from worldline.search.space import SpaceFor
from worldline.search.sweep import Sweep
from worldline.search.tasks import CALLS, Calls, Outcome, Task


class Cover:
    def __init__(self, space_for: SpaceFor) -> None:
        self.sweep = Sweep(reducing=True)
        self.atlas: Atlas | None = Atlas(space_for)
        self.foreseen = 0
        self._looks = 8.0  # How many more may be in vain.
        self._charted: dict[str, Any] = {}
        self._why_not: dict[str, str] = {}
        self._in_flight: deque[tuple[Need | None, bool]] = deque()  # And whether it is a rerun.

    @contextmanager
    def _trying(self) -> Iterator[None]:
        try:
            yield
        except Astray as reason:
            if self.atlas is not None and isinstance(reason, TooLarge):
                self._charted = self.atlas.progress()
            self.atlas, self._why_not = None, {"unmerged": str(reason)}

    def foresees(self, schedule: Schedule) -> bool:
        """Whether a world would show nothing new. It seldom looks, if that is seldom so."""
        self._looks += 0.2
        with self._trying():
            if self.atlas is not None and self._looks >= 1:
                known = self.atlas.foresees(schedule)
                self.foreseen += known
                self._looks += 6 if known else -1
                return known
        return False

    def issue(self, task: Task) -> Task:
        """Send off a world of another's choosing, which it has claimed from the sweep."""
        self._in_flight.append((None, False))
        return self.sweep.issue(task)

    def propose(self) -> Task | None:
        with self._trying():
            if self.atlas is not None and self.sweep.seen:
                if need := self.atlas.need():
                    rerun = not self.sweep.claim(need.schedule)
                    self._in_flight.append((need, rerun))
                    task = Task(need.schedule, need.ticks, CALLS)
                    return task if rerun else self.sweep.issue(task)
                if self.atlas.complete or self.atlas.is_waiting:
                    return None
        if (swept := self.sweep.propose()) is None:
            return None
        self._in_flight.append((None, False))
        return swept._replace(detail=CALLS) if self.atlas else swept

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        need, rerun = self._in_flight.popleft()
        if outcome.failed:  # No proof is left, and worlds that look alike may differ in cause.
            self.atlas, self._charted = None, {}
        with self._trying():
            if self.atlas is not None:
                if outcome.calls is not None:
                    self.atlas.learn(outcome.world(task)[0], Calls(*outcome.calls))
                elif need is not None or not (task.schedule or task.sample):
                    raise Astray("its states cannot be compared")
                if need is not None:
                    self.atlas.answer(need)
        return not rerun and self.sweep.absorb(task, outcome)

    def progress(self) -> dict[str, Any]:
        with self._trying():
            if self.atlas is not None and not self._in_flight:
                self.atlas.need()  # The last world may have been all that it lacked.
        if self.atlas is not None and self.atlas.complete:
            return {"complete": True, **self.atlas.progress()}
        report = self.sweep.progress()
        if report["complete"]:
            return report | self._why_not
        charted = (self.atlas.progress() if self.atlas else self._charted) | self._why_not
        levels = [r["faults_covered"] for r in (report, charted) if "faults_covered" in r]
        return report | charted | ({"faults_covered": max(levels)} if levels else {})
