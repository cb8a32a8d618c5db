"""Reading together the writes that another fault has made arrive together."""

from __future__ import annotations

from worldline.faults._points import PointFault, as_point
from worldline.model.faults import Impact
from worldline.model.targets import Target


class Join(PointFault):
    kind = "join"
    impact = Impact.INTERLEAVES
    is_free = True

    @classmethod
    def words(cls, target: Target, amount: None, unit: str) -> str:
        target = as_point(target)
        return f"{target.role} reads together what came late on {target.name}"
