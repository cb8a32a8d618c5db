"""Reading and writing the address of a place inside a process."""

from __future__ import annotations

from typing import Any

from worldline.model.entries import Entry
from worldline.model.targets import PointTarget


def read_point(entry: Entry, kind: str) -> PointTarget:
    return PointTarget(entry.text("role"), kind, entry.text("name"), entry.nth())


def write_point(target: PointTarget) -> dict[str, Any]:
    return {"role": target.role, "name": target.name, "nth": target.nth}
