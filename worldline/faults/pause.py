"""Stalling a role."""

from __future__ import annotations

from dataclasses import dataclass

from worldline.faults._spans import BoundedSpanFault, RoleFault
from worldline.model.actions import PAUSED
from worldline.model.faults import Impact
from worldline.model.targets import Touched


@dataclass
class Pause(RoleFault, BoundedSpanFault):
    """A role stalls. Then its handler goes on, and its deliveries and timers follow in order."""

    kind = "pause"
    impact = Impact.STALLS
    status = PAUSED
    needs = Touched.READ
