"""Stalling a role."""

from __future__ import annotations

from dataclasses import dataclass

from worldline.faults._spans import BoundedSpanFault, RoleFault
from worldline.kernel.agenda import PAUSED
from worldline.model.faults import Effect


@dataclass
class Pause(RoleFault, BoundedSpanFault):
    """A role stalls. Its remaining outputs, deliveries and timers follow in order."""

    kind = "pause"
    effect = Effect.STALLS
    status = PAUSED
