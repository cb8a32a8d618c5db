"""Queueing a link's traffic for a span."""

from __future__ import annotations

from worldline.faults._spans import LinkFault


class Hold(LinkFault):
    """Traffic that falls due during a span is queued, and arrives in order at its end."""

    kind = "hold"
    loses = False
    isolates_by_default = False
