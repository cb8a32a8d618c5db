"""Compare a failing world with passing ones, to find the steps that set it apart."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from worldline.hosts.children import ProcessDied
from worldline.model.errors import InputError
from worldline.model.interventions import Schedule
from worldline.model.verdicts import PASS
from worldline.run.blame import invariant_of
from worldline.run.run import Run
from worldline.search.guided.behaviours import first_shown, is_of_outputs
from worldline.search.space import Space

MAX_NEIGHBOURS = 16
MAX_NEIGHBOUR_STEPS = 100_000
MAX_FORKED_NEIGHBOURS = 3


def _neighbours(run: Run) -> Iterator[Schedule]:
    """Yield the schedule with each fault in turn slightly milder, removed, or at its mildest."""
    space, schedule = Space(run.plan), run.applied
    options = [space.amounts(intervention, site) for intervention, site in run.struck]
    for change in ("milder", "gone", "mildest"):
        margin = 1 if change == "mildest" else 0  # Or "milder" has already tried that amount.
        for n, (intervention, amounts) in enumerate(zip(schedule, options, strict=True)):
            if change == "gone":
                yield schedule[:n] + schedule[n + 1 :]
            elif isinstance(amounts, range) and intervention.amount > amounts[0] + margin:
                amount = intervention.amount - 1 if change == "milder" else amounts[0]
                yield (*schedule[:n], intervention._replace(amount=amount), *schedule[n + 1 :])


def unusual_steps(run: Run, baseline: Run) -> dict[int, float]:
    """Score each step that behaves unlike the baseline, by how few passing worlds behave so."""
    if not run.struck:
        return {}
    since = max(0, min(site.tick for _, site in run.struck))
    most = min(MAX_NEIGHBOURS, MAX_NEIGHBOUR_STEPS // max(1, run.steps))
    most = MAX_FORKED_NEIGHBOURS if run.runner.forks(run.schedule) else most
    passing = []
    for schedule in islice(filter(None, _neighbours(run)), most):
        with suppress(InputError, ProcessDied):  # An error elsewhere must not hide this failure.
            if (other := run.runner.replay(schedule)).verdict == PASS:
                passing.append(first_shown(other, since))
    usual = first_shown(baseline, 0).keys() | first_shown(baseline, since).keys()
    scores: dict[int, float] = defaultdict(float)
    for behaviour, (_, _, position) in first_shown(run, since).items():
        if behaviour not in usual and not is_of_outputs(behaviour):
            share = sum(behaviour in shown for shown in passing) / (1 + len(passing))
            scores[position] += (1 - share) ** 2
    return scores


def words_of(run: Run, name: str) -> set[str]:
    """Return the words in an invariant's string constants, which may name tables or keys."""
    invariant = invariant_of(run, name)
    code = getattr(invariant and invariant.check, "__code__", None)
    texts = [value for value in getattr(code, "co_consts", ()) if isinstance(value, str)]
    return set(re.findall(r"[\w:.-]+", " ".join(texts).lower()))
