"""What the faults that strike a place inside a process have in common."""

from __future__ import annotations

from typing import ClassVar

from worldline.model.entries import Entry, JsonEntry
from worldline.model.faults import Fault
from worldline.model.targets import PointTarget, Site, Target


def read_point(entry: Entry, kind: str) -> PointTarget:
    return PointTarget(entry.text("role"), kind, entry.text("name"), entry.nth())


def as_point(target: Target) -> PointTarget:
    assert isinstance(target, PointTarget)
    return target


def write_point(target: Target) -> JsonEntry:
    point = as_point(target)
    return {"role": point.role, "name": point.name, "nth": point.nth}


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
    def write_target(cls, target: Target) -> JsonEntry:
        return write_point(target)
