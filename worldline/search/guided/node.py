"""A traced world, with the queue of moves that the guide may try from it."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from random import Random

from worldline.model.interventions import Schedule
from worldline.model.targets import MessageTarget, Target
from worldline.search.guided.candidates import Candidates, address
from worldline.search.guided.lineage import Lineage
from worldline.search.guided.moves import Move
from worldline.search.guided.mutators import moves_from
from worldline.search.guided.profile import Profile
from worldline.search.space import Space
from worldline.search.substitutes import schedule_of
from worldline.search.tasks import Outcome

# How fast a move loses urgency as others of its class are tried, for each level of class.
_FATIGUE = (0.18, 0.12, 0.2, 0.08, 0.35, 0.5)


class Node:
    """A traced world. Its profile is analysed only when the search first needs a move from it."""

    def __init__(
        self,
        space: Space,
        world: tuple[Schedule, tuple[int, ...]],
        profile: Profile,
        random: Random,
    ) -> None:
        self.space, self.profile, self.random = space, profile, random
        self.schedule, self.ticks = world
        self.worth = 1.0
        self.tries = 0
        self.alternatives_tried: set[str] = set()
        self._unretried: set[Target] = set()  # Messages that had a fault, and were not sent again.
        self._tried: dict[Hashable, float] = defaultdict(float)
        self._serial = itertools.count()

    @property
    def has_room(self) -> bool:
        return bool(self.space.open_faults(self.profile.usage) or self.space.plan.choices)

    @cached_property
    def candidates(self) -> Candidates:
        return Candidates(self.space, self.schedule, Lineage(self.profile))

    @cached_property
    def _moves(self) -> list[tuple[float, int, Move]]:
        moves = list(moves_from(self.candidates, self.random))
        for move in moves:
            move.weight *= self.random.uniform(0.95, 1.05)
        heap = [(-move.weight, next(self._serial), move) for move in moves]
        heapq.heapify(heap)
        return heap

    def note_outcome(self, move: Move, outcome: Outcome, novelty: float) -> None:
        """Learn from the world that one of its moves led to."""
        for name in enumerate(move.classes):
            self._tried[name] += 0.5 - novelty
        if len(move.added) == 1 and outcome.profile is not None:
            if type(target := move.added[0][0].target) is MessageTarget:
                again = target._replace(nth=target.nth + 1)
                if all(site[0] != again for site in Profile(*outcome.profile).sites):
                    self._unretried.add(target)

    def _offer(self, move: Move) -> None:
        heapq.heappush(self._moves, (-move.weight, next(self._serial), move))

    def priority(self) -> float:
        """Rank this node. The baseline's rank falls slowly, to keep the search broad."""
        if not self.schedule:
            return self._urgency() / (1 + self.tries / 20)
        return 0.75 * self.worth * self._urgency() / (1 + self.tries / 4)

    def _urgency(self) -> float:
        """Return the urgency of the best move, or 0 if none is left."""
        moves = self._moves
        while moves:
            stated, serial, move = moves[0]
            value = move.weight
            for level, name in enumerate(move.classes):
                value /= (1 + self._tried.get((level, name), 0)) ** _FATIGUE[level]
            if value >= -stated * 0.999:
                return value
            heapq.heapreplace(moves, (-value, serial, move))
        return 0.0

    def next_move(self) -> Move | None:
        if not self._urgency():
            return None
        move = heapq.heappop(self._moves)[2]
        if (following := move.following()) is not None:
            self._offer(following)
        return move

    def after(self, move: Move) -> tuple[Schedule, tuple[int, ...]] | None:
        """Return the schedule and ticks that a move leads to, or None if the move is pointless."""
        kept = list(zip(self.schedule, self.ticks, strict=True))
        first = min(tick for _, tick in move.added)
        if move.replaces is not None:
            del kept[move.replaces]
        targets = [intervention.target for intervention, _ in move.added]
        if len({*targets, *(intervention.target for intervention, _ in kept)}) < len(targets) + len(
            kept
        ):
            return None
        if (
            targets[1:]
            and targets[0] in self._unretried
            and address(targets[0]) == address(targets[1])
        ):
            return None
        # What came after the change may now come at another time, but no sooner than it.
        pairs = (*kept, *move.added)
        return schedule_of(pairs), tuple(min(tick, first) for _, tick in pairs)

    def may_go_on_from(self, move: Move) -> bool:
        return len(move.added) < self.candidates.room[-1]

    def note_tried(self, move: Move) -> None:
        self.tries += 1
        for name in enumerate(move.classes):
            self._tried[name] += 1
