"""Grouping failing worlds by cause, with one minimal schedule for each."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from worldline.model.interventions import Schedule, count_faults
from worldline.model.verdicts import FAIL
from worldline.search.executor import Executor
from worldline.search.places import kind_of_place, place_of
from worldline.search.shrink import Shrunk, shrink


class Unrepeatable(Exception):
    """A world failed in the search, and then not on replay."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule


@dataclass
class Cause:
    invariant: str
    shrunk: Shrunk
    worlds: int = 1  # The failing worlds that it accounts for.


def _includes(schedule: dict[Any, Any], minimal: Schedule) -> bool:
    for hit in minimal:
        amount = schedule.get(place_of(hit), schedule)
        sized = not hit.is_choice and type(amount) is int and type(hit.amount) is int
        if not (abs(amount) >= abs(hit.amount) if sized else amount == hit.amount):
            return False
    return True


def _size(schedule: Schedule) -> tuple[int, int, int]:
    total = sum(
        abs(hit.amount) for hit in schedule if not hit.is_choice and type(hit.amount) is int
    )
    return count_faults(schedule), len(schedule), total


class Causes:
    """Two failures have one cause if they break the same invariant, and their minimal
    schedules strike the same kinds of message or output with the same kinds of fault."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self.found: dict[Any, Cause] = {}
        self.oracle_calls = 0
        self._minimal: dict[str, list[tuple[Schedule, Any]]] = defaultdict(list)

    def add(self, invariant: str, schedule: Schedule) -> None:
        places = {place_of(hit): hit.amount for hit in schedule}
        for minimal, key in self._minimal[invariant]:
            if _includes(places, minimal):
                self.found[key].worlds += 1
                return
        run = self.executor.runner.replay(schedule)
        if invariant not in run.names(FAIL):
            raise Unrepeatable(schedule)
        # If shrinking is interrupted, the failure is kept as it was found.
        self.found[None] = Cause(invariant, Shrunk(run, one_minimal=False))
        shrunk = shrink(self.executor, invariant, run)
        del self.found[None]
        self.oracle_calls += shrunk.oracle_calls
        minimal = shrunk.run.applied
        key = (invariant, *sorted(map(kind_of_place, minimal)))
        self._minimal[invariant].append((minimal, key))
        known = self.found.get(key)
        if known is None or _size(minimal) < _size(known.shrunk.run.applied):
            self.found[key] = Cause(invariant, shrunk, known.worlds + 1 if known else 1)
        else:
            known.worlds += 1
