"""Sending lost segments again on TCP's own timer, and not as soon as the link is back."""

from __future__ import annotations

from worldline.faults._points import PointFault, as_point
from worldline.model.faults import Impact
from worldline.model.targets import Target


class Backoff(PointFault):
    kind = "backoff"
    impact = Impact.DELAYS
    is_free = True

    @classmethod
    def words(cls, target: Target, amount: None, unit: str) -> str:
        return (
            f"what {as_point(target).role} sent in the outage waits for TCP's next retransmission"
        )
