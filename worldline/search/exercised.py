"""Track what a search's worlds really did, so that a search that tested nothing cannot pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from worldline.model.assumptions import OWN_FILES, SHARED_FILES
from worldline.model.interventions import Intervention, Schedule
from worldline.run.run import Run
from worldline.search.fault_usage import FaultUsage
from worldline.search.space import Space
from worldline.search.tasks import Activity, Opening, Outcome, Task, unpack, unpack_amounts

MAX_TRIALS = 3  # For each fault. A trial can have no effect, like a reorder with no next message.
_COUNTED = {"send": "sent", "receive": "received", "decide": "decisions", "disk": "writes"}


def activity_of(run: Run) -> Activity:
    counts = Counter((role, kind) for kind, _, role, *_ in run.log.fields() if kind in _COUNTED)
    return tuple([(role, *(counts[role, kind] for kind in _COUNTED)) for role in run.plan.roles])


class Exercised:
    """What one case exercised. Faults are keyed by description, since choices can change a plan."""

    def __init__(self, space: Space, fault_usage: FaultUsage) -> None:
        self._fault_usage = fault_usage
        self.baseline: Activity = ()
        self.applied = Counter(dict.fromkeys(space.descriptions, 0))
        self.silent = set(space.processes)
        self.on_messages = [f.describe() for f in space.faults if f.strikes_messages]
        self.has_message = False
        self._trials: dict[str, list[Task]] = {}  # For each fault that has yet to be applied.

    @property
    def wants_activity(self) -> bool:
        return not self.baseline or bool(self.silent or (self.on_messages and not self.has_message))

    def note(self, space: Space, task: Task, outcome: Outcome) -> None:
        """Record a world that is inside the fault space."""
        for index in outcome.faults:
            self.applied[space.descriptions[index]] += 1
            self._trials.pop(space.descriptions[index], None)
        if outcome.activity:
            self._note_activity(outcome)
            if not outcome.schedule(task):
                self.baseline = outcome.activity
        if outcome.successors:
            for index, name in enumerate(space.descriptions):
                if not self.applied[name] and name not in self._trials:
                    if (name, "") in self._fault_usage.matched:
                        self._find_trials(space, index, task, outcome)

    def _note_activity(self, outcome: Outcome) -> None:
        self.has_message |= any(sent for _, sent, *_ in outcome.activity)
        self.silent -= {role for role, *counts in outcome.activity if any(counts)}
        self.silent -= {r for what, r in outcome.unvaried if what in (OWN_FILES, SHARED_FILES)}

    def _find_trials(self, space: Space, index: int, task: Task, outcome: Outcome) -> None:
        fault, (schedule, ticks) = space.faults[index], outcome.world(task)
        openings = [Opening(*fields) for fields in unpack(outcome.successors[0])]
        own = [o for o in openings if o.fault == index or (fault.is_free and o.kind == fault.kind)]
        middle = len(own) // 2
        if chosen := (own[middle:] + own[:middle])[:MAX_TRIALS]:
            self._trials[space.descriptions[index]] = [_trial(schedule, ticks, o) for o in chosen]

    @property
    def untried(self) -> list[str]:
        """The faults that had a site, and that no world has applied."""
        return [name for name, trials in self._trials.items() if trials]

    def trials(self) -> Iterator[Task]:
        """Yield a world for each untried fault. Call `note` on each before asking for the next."""
        while untried := self.untried:
            trials = self._trials[untried[0]]
            yield trials[0]
            del trials[0]


def _trial(schedule: Schedule, ticks: tuple[int, ...], opening: Opening) -> Task:
    """Make a task that injects a fault's largest amount, in the middle of its opening."""
    tick = (opening.first + opening.last) // 2
    strongest = unpack_amounts(opening.amounts)[-1]
    intervention = Intervention(opening.kind, opening.target_at(tick), strongest)
    return Task((*schedule, intervention), (*ticks, tick), guess=True)


def to_json(cases: Sequence[Exercised]) -> dict[str, Any]:
    """Build a result's `exercised` field. Counts are summed over the cases."""
    baseline: dict[str, Counter[str]] = {}
    applied: Counter[str] = Counter()
    for case in cases:
        applied.update(case.applied)
        for role, *counts in case.baseline:
            named = dict(zip(_COUNTED.values(), counts, strict=True))
            baseline.setdefault(role, Counter()).update(named)
    active = {role for c in cases for role, *_ in c.baseline if role not in c.silent}
    return {
        "baseline": {role: dict(counts) for role, counts in baseline.items()},
        "interventions": dict(applied),
        "silent": [role for role in baseline if role not in active],
    }


def gaps(cases: Sequence[Exercised], is_complete: bool) -> Iterator[str]:
    """Yield each reason that these searches tested too little to pass."""
    on_messages = dict.fromkeys(name for case in cases for name in case.on_messages)
    if on_messages and not any(case.has_message for case in cases):
        yield (
            f"no world carried any message, so {', '.join(on_messages)} tested nothing. See what "
            "the roles do with `worldline replay --output`."
        )
    untried = dict.fromkeys(name for case in cases for name in case.untried)
    if untried and not is_complete:
        yield (
            f"the search stopped before it had applied {', '.join(untried)}. Give it more --time "
            "or --branches."
        )
