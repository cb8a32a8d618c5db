"""Group failing worlds by cause, and keep one minimal schedule for each cause."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from worldline.model.interventions import Schedule, count_faults
from worldline.model.targets import Amount
from worldline.search.addresses import address_class, address_of
from worldline.search.determinism import confirm_failure
from worldline.search.executor import Executor
from worldline.search.shrink import Shrunk, shrink


@dataclass
class Cause:
    invariant: str
    shrunk: Shrunk
    worlds: int = 1  # How many failing worlds have this cause.


def _includes(amounts: dict[Hashable, Amount], minimal: Schedule) -> bool:
    """Whether a schedule, given as amounts by address, has all of `minimal`, no weaker."""
    for needed in minimal:
        if (address := address_of(needed)) not in amounts:
            return False
        amount = amounts[address]
        if not needed.is_choice and type(amount) is int and type(needed.amount) is int:
            if abs(amount) < abs(needed.amount):
                return False
        elif amount != needed.amount:
            return False
    return True


def _size(schedule: Schedule) -> tuple[int, int, int]:
    amounts = (each.amount for each in schedule if not each.is_choice)
    total = sum(abs(amount) for amount in amounts if type(amount) is int)
    return count_faults(schedule), len(schedule), total


class Causes:
    """The causes that one search has found.

    Two failures have one cause if they break the same invariant, and their minimal schedules inject
    the same kinds of fault into the same kinds of message or output.
    """

    def __init__(self, executor: Executor, may_go_on: Callable[[], bool]) -> None:
        """Shrinking calls `may_go_on` before each run."""
        self.executor, self._may_go_on = executor, may_go_on
        self.found: dict[Hashable, Cause] = {}
        self.oracle_calls = 0
        self._minimal: dict[str, list[tuple[Schedule, Hashable]]] = defaultdict(list)

    def add(self, invariant: str, schedule: Schedule) -> None:
        """Count a failing world under a known cause, or shrink it to find its cause."""
        amounts = {address_of(intervention): intervention.amount for intervention in schedule}
        for minimal, key in self._minimal[invariant]:
            if _includes(amounts, minimal):
                self.found[key].worlds += 1
                return
        run = self.executor.runner.replay(schedule)
        confirm_failure(run, invariant)
        # If shrinking is interrupted, the failure is kept as it was found.
        self.found[None] = Cause(invariant, Shrunk(run, one_minimal=False))
        shrunk = shrink(self.executor, invariant, run, self._may_go_on)
        del self.found[None]
        self.oracle_calls += shrunk.oracle_calls
        minimal = shrunk.run.applied
        key = (invariant, *sorted(map(address_class, minimal)))
        self._minimal[invariant].append((minimal, key))
        known = self.found.get(key)
        if known is None or _size(minimal) < _size(known.shrunk.run.applied):
            self.found[key] = Cause(invariant, shrunk, known.worlds + 1 if known else 1)
        else:
            known.worlds += 1
