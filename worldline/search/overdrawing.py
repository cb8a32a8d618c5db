"""A random baseline that overdraws the budget, and brings each failure back inside it."""

from __future__ import annotations

from worldline.search.descent import Descents
from worldline.search.sampling import OVERDRAW, RandomSearch
from worldline.search.space import SpaceFor
from worldline.search.tasks import Outcome, Task


class Overdrawing(RandomSearch):
    def __init__(self, seed: int, space_for: SpaceFor) -> None:
        super().__init__(seed, (OVERDRAW,))
        self._descents = Descents(space_for)

    def propose(self) -> Task | None:
        if self._descents.is_running:
            return None
        if step := self._descents.propose(allowance=self._issued):
            return step
        task = super().propose()
        return task and task._replace(loose=task.sample is not None)

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        if task.loose:
            self._descents.absorb(task, outcome)
        return super().absorb(task, outcome)
