"""Grouping failing worlds by cause, with one minimal schedule for each."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from worldline.model.interventions import Intervention, Schedule, count_faults
from worldline.model.verdicts import FAIL
from worldline.search.probe import Prober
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


def _place(hit: Intervention) -> Any:
    """Where it strikes. A span is the same whenever it starts."""
    return (hit.kind, hit.target[3]) if hit.target[0] == "tick" else (hit.kind, hit.target)


def kind_of_place(hit: Intervention) -> str:
    """Where it strikes, whatever the subject, the count or the amount."""
    form, *address = hit.target
    if form in ("message", "output"):
        disk_key = address[4:5] if address[1] == "disk" else []
        return repr((hit.kind, address[:-2], disk_key))
    if form == "point":
        return repr((hit.kind, address[0], address[2].partition("#")[0]))
    return repr((_place(hit), hit.amount if form == "choice" else None))


def _includes(schedule: dict[Any, Any], minimal: Schedule) -> bool:
    for hit in minimal:
        amount = schedule.get(_place(hit), schedule)
        sized = hit.kind != "choose" and type(amount) is int and type(hit.amount) is int
        if not (abs(amount) >= abs(hit.amount) if sized else amount == hit.amount):
            return False
    return True


def _size(schedule: Schedule) -> tuple[int, int, int]:
    total = sum(
        abs(hit.amount) for hit in schedule if hit.kind != "choose" and type(hit.amount) is int
    )
    return count_faults(schedule), len(schedule), total


class Causes:
    """Two failures have one cause if they break the same invariant, and their minimal
    schedules strike the same kinds of message or output with the same kinds of fault."""

    def __init__(self, prober: Prober) -> None:
        self.prober = prober
        self.found: dict[Any, Cause] = {}
        self.oracle_calls = 0
        self._minimal: dict[str, list[tuple[Schedule, Any]]] = defaultdict(list)

    def add(self, invariant: str, schedule: Schedule) -> None:
        places = {_place(hit): hit.amount for hit in schedule}
        for minimal, key in self._minimal[invariant]:
            if _includes(places, minimal):
                self.found[key].worlds += 1
                return
        run = self.prober.runner.replay(schedule)
        if invariant not in run.names(FAIL):
            raise Unrepeatable(schedule)
        # If shrinking is interrupted, the failure is kept as it was found.
        self.found[None] = Cause(invariant, Shrunk(run, one_minimal=False))
        shrunk = shrink(self.prober, invariant, run)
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
