"""Losing a link's traffic for a span."""

from __future__ import annotations

from worldline.faults._spans import LinkFault


class Partition(LinkFault):
    """Traffic that falls due during a span is lost. Streams stall instead, as TCP's do."""

    kind = "partition"
    loses = True
    isolates_by_default = True
