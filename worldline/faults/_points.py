"""What the faults that strike a place inside a process have in common."""

from __future__ import annotations

from typing import Any, ClassVar

from worldline.model.entries import Entry
from worldline.model.faults import Fault
from worldline.model.targets import PointTarget, Site, Target


def read_point(entry: Entry, kind: str) -> PointTarget:
    return PointTarget(entry.text("role"), kind, entry.text("name"), entry.nth())


def write_point(target: PointTarget) -> dict[str, Any]:
    return {"role": target.role, "name": target.name, "nth": target.nth}


class PointFault(Fault):
    unused: ClassVar[tuple[str, ...]] = ("on", "links")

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
