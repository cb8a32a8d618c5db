"""Bringing a world that fails with too many faults back inside the fault space.

Each step is a branch of the search. The search ends at the first that fails and is admitted.
"""

from __future__ import annotations

from collections.abc import Generator, Sequence

from worldline.model.interventions import count_faults
from worldline.search.space import Space, SpaceFor
from worldline.search.substitutes import Edit, Placed, edited, substitutes
from worldline.search.tasks import Outcome, Task, key_of

MAX_SUBSTITUTES = 20
SLACK = 3  # A world that needs more faults than this over the budget is given up.

World = Sequence[Placed]
Steps = Generator[Task, World | None, World]  # It is sent the world that ran, if that failed.


def _attempt(world: World, edit: Edit) -> Generator[Task, World | None, World | None]:
    found = edited(world, edit)
    return None if found is None else (yield Task(*found, guess=True, loose=True))


def _remove(space: Space, world: World) -> Steps:
    """Probabilistic delta debugging (Wang and others, 2021).

    Each fault has a chance of being needed, which rises when a world without it passes. Each step
    removes the set with the greatest expected gain.
    """
    costly = [hit for hit, _ in world if not hit.is_free]
    prior = min(0.5, space.budget / max(1, len(costly)))
    needed = {hit: prior * (1.3 - 0.6 * n / len(costly)) for n, hit in enumerate(costly)}
    while True:
        open_ = [n for n, (hit, _) in enumerate(world) if needed.get(hit, 1) < 0.999]
        gone: list[int] = []
        chance = 1.0
        for n in sorted(open_, key=lambda n: needed[world[n][0]]):
            less = chance * (1 - needed[world[n][0]])
            if (len(gone) + 1) * less < len(gone) * chance:
                break
            gone.append(n)
            chance = less
        if not gone or sum(needed.get(hit, 0) > 0.999 for hit, _ in world) > space.budget + SLACK:
            return world
        if (failing := (yield from _attempt(world, Edit(0, set(gone))))) is not None:
            world = failing
        else:
            for n in gone:
                needed[world[n][0]] /= 1 - chance


def _size(world: World) -> int:
    return count_faults(hit for hit, _ in world)


def _descend(space: Space, world: World) -> Steps:
    world = yield from _remove(space, world)
    edits = substitutes(space, world)
    for _ in range(MAX_SUBSTITUTES):
        if not edits or _size(world) > space.budget + SLACK:
            break
        failing = yield from _attempt(world, edits.pop(0))
        if failing is not None and _size(failing) < _size(world):
            world = yield from _remove(space, failing)
            edits = substitutes(space, world)
    return world


class Descents:
    """One descent at a time, from the smallest failing world that is waiting."""

    def __init__(self, space_for: SpaceFor) -> None:
        self._space_for = space_for
        self.spent = 0  # Branches.
        self.cores: list[World] = []  # Where descents ended, still outside the space.
        self._waiting: World | None = None
        self._steps: Steps | None = None
        self._next: Task | None = None
        self._passed: set[int] = set()
        self.is_running = False  # Whether one of its tasks is in flight.

    def _offer(self, world: World) -> None:
        hits = {hit for hit, _ in world}
        if not any(all(hit in hits for hit, _ in core) for core in self.cores[-50:]):
            if self._waiting is None or _size(world) <= _size(self._waiting):
                self._waiting = world

    def propose(self, allowance: float) -> Task | None:
        """It starts another descent only while it has spent less than `allowance`."""
        if self._steps is None and self._waiting is not None and self.spent < allowance:
            world, self._waiting = self._waiting, None
            self._steps = _descend(self._space_for(tuple(hit for hit, _ in world)), world)
            self._advance(None)
        task, self._next = self._next, None
        if task is not None:
            self.spent += 1
            self.is_running = True
        return task

    def absorb(self, task: Task, outcome: Outcome) -> None:
        """Take in a loose world: one of its own steps, or one that it may start from."""
        if not task.guess:
            if outcome.failed and not outcome.admitted:
                self._offer(outcome.placed(task))
            return
        self.is_running = False
        if not outcome.failed:
            self._passed.add(key_of(*task.schedule))
        if outcome.failed and outcome.admitted:
            self._steps = None
        else:
            self._advance(outcome.placed(task) if outcome.failed else None)

    def _advance(self, failing: World | None) -> None:
        assert self._steps is not None
        try:
            self._next = self._steps.send(failing)
            while key_of(*self._next.schedule) in self._passed:
                self._next = self._steps.send(None)
        except StopIteration as end:
            self._steps = self._next = None
            self.cores.append(end.value)
