"""Cancelling a task."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from worldline.faults._points import PointFault, as_point
from worldline.model.filters import listed
from worldline.model.targets import Site, Target
from worldline.model.values import Value

_MOMENTS = {
    "": "at its await {}",
    "starting": "before its first step",
    "waking": "after what it awaits is done, and before it wakes (wake-up {})",
    "waiting": "just before another task's step (step {})",
    "again": "again, as it cleans up (await {})",
}


@dataclass
class Cancel(PointFault):
    """A task is cancelled at an await. `tasks` are task names or coroutine function names."""

    tasks: Value = None
    kind = "cancel"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tasks is not None:
            named = [self.tasks] if callable(self.tasks) else listed(self.tasks, "tasks=")
            self.tasks = tuple(getattr(task, "__name__", task) for task in named)

    def covers(self, site: Site) -> bool:
        return super().covers(site) and (self.tasks is None or _task(site.target) in self.tasks)

    def appeal(self, target: Target) -> float:
        return 0.6 if as_point(target).name.rpartition(" ")[2] in _MOMENTS else 1.0

    def names(self) -> list[str]:
        return [*super().names(), *(self.tasks or ())]

    def names_at(self, site: Site) -> Iterator[str]:
        yield from (*super().names_at(site), _task(site.target))

    @classmethod
    def words(cls, target: Target, amount: None, unit: str) -> str:
        target = as_point(target)
        task, _, moment = target.name.rpartition(" ")
        if moment not in _MOMENTS:
            task, moment = target.name, ""
        return f"cancel {target.role}'s task {task} {_MOMENTS[moment].format(target.nth)}"


def _task(target: Target) -> str:
    """A point is named for its task, a count and perhaps a moment, as in `fetch#2 waking`."""
    return as_point(target).name.partition("#")[0]
