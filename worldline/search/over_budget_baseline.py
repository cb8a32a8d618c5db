"""The `random-overdraw` strategy: sample over the budget, and shrink each failure into it."""

from __future__ import annotations

from typing import Any

from worldline.search.into_budget import BudgetShrinker
from worldline.search.sampling import OVER_BUDGET, RandomSearch
from worldline.search.space import SpaceFor
from worldline.search.tasks import Outcome, Task


class OverBudgetBaseline(RandomSearch):
    def __init__(self, seed: int, space_for: SpaceFor) -> None:
        super().__init__(seed, (OVER_BUDGET,))
        self._budget_shrinker = BudgetShrinker(space_for)

    def propose(self) -> Task | None:
        if self._budget_shrinker.is_running:
            return None
        if step := self._budget_shrinker.propose(allowance=self._issued):
            return step
        task = super().propose()
        return task and task._replace(may_leave_space=task.sample is not None)

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        if task.may_leave_space:
            self._budget_shrinker.absorb(task, outcome)
        return super().absorb(task, outcome)

    def progress(self, final: bool = True) -> dict[str, Any]:
        return super().progress(final) | self._budget_shrinker.progress()
