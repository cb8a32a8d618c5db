"""Letting the other threads of a process go first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from worldline.faults._points import read_point, write_point
from worldline.model.entries import Entry
from worldline.model.faults import Effect, Fault
from worldline.model.targets import PointTarget, Site, Target


@dataclass
class Preempt(Fault):
    """A thread stops at a lock, a queue, a socket or a database call, until its tick is over.

    A point is named for the user's line that made the call.
    """

    kind = "preempt"
    effect = Effect.INTERLEAVES
    unused = ("on", "links")

    def covers(self, site: Site) -> bool:
        target = site.target
        return (
            type(target) is PointTarget
            and target.kind == self.kind
            and self.takes_role(target.role)
            and self.in_time(site.tick)
        )

    @classmethod
    def read_target(cls, entry: Entry) -> Target:
        return read_point(entry, cls.kind)

    @classmethod
    def write_target(cls, target: PointTarget) -> dict[str, Any]:
        return write_point(target)

    @classmethod
    def words(cls, target: PointTarget, amount: None, unit: str) -> str:
        again = f" (call {target.nth} there)" * (target.nth > 1)
        return f"preempt a thread of {target.role} at {target.name}{again}"
