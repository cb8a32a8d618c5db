"""Weigh each intervention of a failing world by how likely the failure is to need it.

The weights come from the causal past of the events that the invariant blames. They only order the
attempts of shrinking, so a wrong one costs branches and never a verdict.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from worldline.api.trace import Event
from worldline.causality.graph import with_direct_causes
from worldline.model.events import OUTPUTS, Record
from worldline.model.faults import Impact
from worldline.model.interventions import Applied
from worldline.model.verdicts import FAIL
from worldline.run.blame import blamed, roles_read
from worldline.run.run import Run
from worldline.search.substitutes import length_of

# Each multiplies a weight. They are rounded from a fit to the failures of the tuning protocols.
TOO_LATE = 0.03  # It came after the last blamed event.
UNHEARD = 0.35  # No chain of messages leads from its role to a blamed event.
LONG_BEFORE = 0.2  # It ended a whole run before the next blamed event. A shorter gap counts less.
ON_A_ROLE = 4.0  # It struck a role or its links, and not one message.
NEAR_THE_CAUSE = 2.0  # Its message was sent by a step that directly led to a blamed event.
IGNORED_COPY = 0.3  # It repeated a message, and the recipient did nothing with the copy.


def suspicions(run: Run) -> tuple[float, ...]:
    """Give a weight to each of `run.struck`."""
    past = _Past([*run.log], _blamed_events(run))
    return tuple([past.weight(applied) for applied in run.struck])


def _blamed_events(run: Run) -> list[int]:
    name, verdict = next(each for each in run.conclusions if each.verdict.name == FAIL)
    cited = [item._index for item in verdict.witness if isinstance(item, Event)]
    # The world has ended, so its servers can answer no more calls of the invariant.
    return cited if run.ended is None and roles_read(run) else blamed(run, name, cited)


class _Past:
    """The causal past of the blamed events. With none, all of the log is in it."""

    def __init__(self, log: Sequence[Record], ends: Sequence[int]) -> None:
        self._log, self._ticks = log, sorted(log[end].tick for end in ends)
        self._causes = with_direct_causes(log, ends)
        self._faults = {r.detail.target: r for r in log if r.kind == "fault"}
        active = {record.cause for record in log if record.kind in OUTPUTS}
        # For each send, whether the last receipt of it had any output.
        self._was_used = {r.cause: n in active for n, r in enumerate(log) if r.kind == "receive"}
        self._last_heard: dict[str, int] = {}  # For each role, its last tick that is in the past.
        reached = set(ends)
        for position in range(max(ends, default=-1), -1, -1):
            record = log[position]
            if position in reached:
                self._last_heard.setdefault(record.role, record.tick)
            if record.kind == "receive" and record.role in self._last_heard:
                reached.add(record.cause)

    def weight(self, applied: Applied) -> float:
        hit, site = applied
        record, weight = self._faults.get(hit.target), 1.0
        if record is None or record.body is None:
            weight = ON_A_ROLE
        elif hit.impact is Impact.REPEATS and not self._was_used.get(record.cause):
            weight = IGNORED_COPY
        elif self._log[record.cause].cause in self._causes:
            weight = NEAR_THE_CAUSE
        if not self._ticks:
            return weight
        if site.tick > self._ticks[-1]:
            return weight * TOO_LATE
        if hit.role is not None and self._last_heard.get(hit.role, -1) < site.tick:
            weight *= UNHEARD
        gap = next(tick for tick in self._ticks if tick >= site.tick) - site.tick - length_of(hit)
        return weight * math.pow(LONG_BEFORE, math.sqrt(max(0, gap) / max(1, self._log[-1].tick)))
