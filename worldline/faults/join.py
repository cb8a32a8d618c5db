"""Reading together the writes that another fault has made arrive together."""

from __future__ import annotations

from worldline.faults._points import PointFault
from worldline.model.faults import Effect
from worldline.model.targets import PointTarget


class Join(PointFault):
    kind = "join"
    effect = Effect.INTERLEAVES
    is_free = True

    @classmethod
    def words(cls, target: PointTarget, amount: None, unit: str) -> str:
        return f"{target.role} reads together what came late on {target.name}"
