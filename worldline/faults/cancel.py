"""Cancelling a task."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from worldline.faults._points import read_point, write_point
from worldline.model.entries import Entry
from worldline.model.faults import Fault, listed
from worldline.model.targets import PointTarget, Site, Target


@dataclass
class Cancel(Fault):
    """A task is cancelled at an await. `tasks` are task names or coroutine function names."""

    tasks: Any = None
    kind = "cancel"
    unused = ("on", "links")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tasks is not None:
            named = [self.tasks] if callable(self.tasks) else listed(self.tasks, "tasks=")
            self.tasks = tuple(getattr(task, "__name__", task) for task in named)

    def covers(self, site: Site) -> bool:
        target = site.target
        return (
            type(target) is PointTarget
            and target.kind == self.kind
            and (self.tasks is None or _task(target) in self.tasks)
            and self.takes_role(target.role)
            and self.in_time(site.tick)
        )

    def names(self) -> list[str]:
        return [*super().names(), *(self.tasks or ())]

    def names_at(self, site: Site) -> Iterator[str]:
        yield from (*super().names_at(site), _task(site.target))

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        return read_point(entry, cls.kind)

    @classmethod
    def write_target(cls, target: PointTarget) -> dict[str, Any]:
        return write_point(target)

    @classmethod
    def words(cls, target: PointTarget, amount: None, unit: str) -> str:
        return f"cancel {target.role}'s task {target.name} at its await {target.nth}"


def _task(target: Any) -> str:
    """A point is named for its task and a count, as in `fetch#2`."""
    return str(target.name.partition("#")[0])
