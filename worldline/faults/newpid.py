"""Giving a process that has restarted another id than it had at first."""

from __future__ import annotations

from worldline.faults._points import PointFault, as_point
from worldline.model.actions import NEW_PID
from worldline.model.targets import Target


class NewPid(PointFault):
    kind = NEW_PID
    is_free = True

    @classmethod
    def words(cls, target: Target, amount: None, unit: str) -> str:
        target = as_point(target)
        again = f" (time {target.nth})" if target.nth > 1 else ""
        return f"{target.role} has another process id after its restart{again}"
