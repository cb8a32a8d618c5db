"""Losing a link's traffic for a span."""

from __future__ import annotations

from worldline.faults._spans import LinkFault


class Partition(LinkFault):
    """Traffic that falls due during a span is lost. TCP sends it again, except for a reset."""

    kind = "partition"
    loses = True
    isolates_by_default = True

    def takes_role(self, role: str) -> bool:
        return self.roles is None or role in self.named_roles()
