"""Letting the other threads of a process go first."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from worldline.faults._points import PointFault
from worldline.model.faults import Effect
from worldline.model.targets import PointTarget


@dataclass
class Preempt(PointFault):
    """A thread stops at a lock, a queue, a socket or a database call, until its tick is over.

    So does a task's read of a socket. A thread's point is named for the line that made the call.
    """

    kind = "preempt"
    effect = Effect.INTERLEAVES

    def appeal(self, target: Any) -> float:
        return 0.6 if ", in " in target.name else 1.0

    @classmethod
    def words(cls, target: PointTarget, amount: None, unit: str) -> str:
        again = f" (call {target.nth} there)" * (target.nth > 1)
        if target.name.startswith("from "):
            return f"let {target.role}'s other tasks go before its read {target.nth} {target.name}"
        return f"preempt a thread of {target.role} at {target.name}{again}"
