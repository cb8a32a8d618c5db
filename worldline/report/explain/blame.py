"""Which steps set a failing world apart from passing ones."""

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
from worldline.search.guided.behaviours import first_shown, is_of_decisions
from worldline.search.space import Space

MAX_NEIGHBOURS = 16
MAX_NEIGHBOUR_STEPS = 100_000
MAX_FORKED_NEIGHBOURS = 3


def _neighbours(run: Run) -> Iterator[Schedule]:
    """The schedule with one fault a little milder, or gone, or as mild as it can be."""
    space, schedule = Space(run.plan), run.applied
    options = [space.amounts(hit, site) for hit, site in run.struck]
    for change in ("milder", "gone", "mildest"):
        for n, (hit, amounts) in enumerate(zip(schedule, options, strict=True)):
            if change == "gone":
                yield schedule[:n] + schedule[n + 1 :]
            elif isinstance(amounts, range) and hit.amount > amounts[0] + (change == "mildest"):
                amount = hit.amount - 1 if change == "milder" else amounts[0]
                yield (*schedule[:n], hit._replace(amount=amount), *schedule[n + 1 :])


def strangeness(run: Run, baseline: Run) -> dict[int, float]:
    """For each step that behaves as none of the baseline's does: how seldom passing worlds do."""
    if not run.struck:
        return {}
    since = max(0, min(site.tick for _, site in run.struck))
    most = min(MAX_NEIGHBOURS, MAX_NEIGHBOUR_STEPS // max(1, run.steps))
    most = MAX_FORKED_NEIGHBOURS if run.runner.forks(run.schedule) else most
    passing = []
    for schedule in islice(filter(None, _neighbours(run)), most):
        with suppress(InputError, ProcessDied):  # Trouble in another world must not hide this one.
            if (other := run.runner.replay(schedule)).verdict == PASS:
                passing.append(first_shown(other, since))
    usual = first_shown(baseline, 0).keys() | first_shown(baseline, since).keys()
    scores: dict[int, float] = defaultdict(float)
    for behaviour, (_, _, position) in first_shown(run, since).items():
        if behaviour not in usual and not is_of_decisions(behaviour):
            share = sum(behaviour in shown for shown in passing) / (1 + len(passing))
            scores[position] += (1 - share) ** 2
    return scores


def words_of(run: Run, name: str) -> set[str]:
    """Those in the invariant's own strings, which name the tables or keys that it queries."""
    invariant = invariant_of(run, name)
    code = getattr(invariant and invariant.check, "__code__", None)
    texts = [value for value in getattr(code, "co_consts", ()) if isinstance(value, str)]
    return set(re.findall(r"[\w:.-]+", " ".join(texts).lower()))
