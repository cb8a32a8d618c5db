"""Finding the amount at which a world's behaviour changes. Failures gather at such edges."""

from __future__ import annotations

import itertools
from typing import Any

from worldline.search.guided.profile import Profile


def behaviour(profile: Profile) -> frozenset[Any]:
    """Which ways each role went, whenever and however often."""
    return frozenset((act.role, act.path) for act in profile.acts)


class Edges:
    """The amounts that one intervention has been tried with, all else being equal."""

    def __init__(self, tried: dict[int, Any]) -> None:
        self.tried = tried

    def next_amount(self) -> int | None:
        """Halve the widest gap between two amounts that behaved differently."""
        amounts = sorted(self.tried)
        gaps = [
            (high - low, high)
            for low, high in itertools.pairwise(amounts)
            if high - low > 1 and self.tried[low] != self.tried[high]
        ]
        width, high = max(gaps, default=(0, 0))
        return high - width // 2 if width else None
