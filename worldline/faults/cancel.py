"""Cancelling a task."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from worldline.faults._points import PointFault
from worldline.model.faults import listed
from worldline.model.targets import PointTarget, Site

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

    tasks: Any = None
    kind = "cancel"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tasks is not None:
            named = [self.tasks] if callable(self.tasks) else listed(self.tasks, "tasks=")
            self.tasks = tuple(getattr(task, "__name__", task) for task in named)

    def covers(self, site: Site) -> bool:
        return super().covers(site) and (self.tasks is None or _task(site.target) in self.tasks)

    def appeal(self, target: Any) -> float:
        return 0.6 if target.name.rpartition(" ")[2] in _MOMENTS else 1.0

    def names(self) -> list[str]:
        return [*super().names(), *(self.tasks or ())]

    def names_at(self, site: Site) -> Iterator[str]:
        yield from (*super().names_at(site), _task(site.target))

    @classmethod
    def words(cls, target: PointTarget, amount: None, unit: str) -> str:
        task, _, moment = target.name.rpartition(" ")
        if moment not in _MOMENTS:
            task, moment = target.name, ""
        return f"cancel {target.role}'s task {task} {_MOMENTS[moment].format(target.nth)}"


def _task(target: Any) -> str:
    """A point is named for its task, a count and perhaps a moment, as in `fetch#2 waking`."""
    return str(target.name.partition("#")[0])
