"""Guided search: a complete cover, with most early turns given to the likeliest next world.

The guide only adds worlds, or changes their order. The cover does not rely on it.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from random import Random
from typing import Any

from worldline.model.interventions import Schedule
from worldline.search.coverage import STEPS_IN_TURN, Coverage
from worldline.search.descent import Descents
from worldline.search.guided.aim import MAX_NODES, Aim, GiveUp, Origin
from worldline.search.guided.corpus import Corpus
from worldline.search.guided.moves import Move
from worldline.search.guided.node import Node
from worldline.search.met import Met
from worldline.search.sampling import OVERDRAW, RandomSearch
from worldline.search.space import SpaceFor
from worldline.search.tasks import (
    OPENINGS,
    PROFILE,
    Opening,
    Outcome,
    Successors,
    Task,
    key_of,
    unpack,
)

SMALL_FRONTIER = 150  # Below this, enumeration is nearly done and a jump may only repeat it.
PATIENCE = 6  # After this many moves in a row that would show nothing new, coverage has the turn.
OPENING_TURNS = 5  # These go to aimed moves, however long a world is.
EAGER_TURNS = 40  # Until then, even a world with no budget left is traced.
PROGRAM_TURNS = 60  # Until then, a world with processes has no storms.
LATE = 3_000  # From this turn on, nearly all worlds are plain runs, which workers can share out.
LARGE = 5_000  # Worlds. In a smaller space, a storm would only put off the end.
VAST = 10**7  # Worlds. In a larger space, a proof is unlikely, and the model checker starts slowly.
TRACED_ACTS, TRACED_IN_TURN = 400, 0.5  # How many steps it may trace: at first, and more a turn.
# The share of storms that spread their faults evenly: at first, in the end, and the turn at which
# it is halfway. Where such storms find a failure, they find it early.
EVEN_FIRST, EVEN_LAST, EVEN_TURN = 0.8, 0.3, 200
MAX_ENDLESS = 2  # After so many worlds outside the space have not ended, it stops overdrawing.

# Whose turn it is. The longer that guidance has found nothing, the more go to coverage.
#   root    the best move from the baseline      storm   a storm; in a small space, a sample
#   best    the best move from any world         hedge   a sample, if most of the run matters
#   spare   a storm, if no proof is in sight     cover   the model checker, or enumeration
_TURNS = (
    (12, "root root root hedge best root hedge best root storm best best".split()),
    (60, "best storm best storm root storm best storm best storm storm cover".split()),
    (300, ["best", *["storm"] * 5, "root", *["storm"] * 16, "cover"]),
    (LATE, ["best", "storm", "storm", *["spare"] * 12, "cover"]),
    (1 << 62, ["best", "storm", *["cover", "spare"] * 31]),
)


def _variants_of(schedule: Schedule, ticks: tuple[int, ...], found: Successors) -> Iterator[Task]:
    openings = unpack(found.openings)
    for position in found.sequels:
        for hit, tick in Opening(*openings[position]).children():
            yield Task((*schedule, hit), (*ticks, tick), OPENINGS)


class Guided:
    def __init__(self, seed: int, space_for: SpaceFor, met: Met) -> None:
        self.coverage, self._space_for = Coverage(space_for, met), space_for
        random = self._random = Random(seed)
        self._aim = Aim(space_for, random, self._task)
        self._corpus, self._descents = Corpus(space_for, random), Descents(space_for)
        self._sampler = RandomSearch(seed, ("count", "whole", "swarm"))
        self._origins: deque[Origin | None] = deque()  # Of the tasks in flight.
        self._variants: deque[Iterator[Task]] = deque(maxlen=MAX_NODES)
        self._apart: set[int] = set()  # The worlds that have run without coverage hearing of them.
        self._size = 0  # About how many worlds the space has.
        self._turn = self._absorbed = self._last_new = 0
        self._repeats = self._patience = self._endless = 0

    def propose(self) -> Task | None:
        if self._descents.is_running and self._turn < LATE:
            return None  # Its next step may end the search.
        try:
            found = self._guided(self._aim.root) if self._aim.root is not None else None
        except GiveUp:
            found = None
        self.coverage.steps = STEPS_IN_TURN
        if self._size > VAST and self._turn < LATE:
            self.coverage.steps = self._turn // 32
        origin, task = found or (None, self.coverage.propose())
        if task is None:
            return None
        self._turn += 1
        self._origins.append(origin)
        return task._replace(detail=PROFILE) if self._turn == 1 else task

    def _guided(self, root: Node) -> tuple[Origin | None, Task] | None:
        turn, self._patience, aim = self._turn, PATIENCE, self._aim
        if step := self._descents.propose(allowance=turn / 2):
            return None, step
        if aim.failing:
            if turn % (2 if turn < LATE else 16) == 1 and (found := aim.near_failure()):
                return found
            turn //= 2
        if self._variants and self._turn % 2 and (variant := self._variant()):
            return None, variant
        who = self._whose(turn // 2 if self._variants else turn)
        if who == "cover":
            return None
        if who == "storm":
            return None, self._storm()
        if who == "sample":
            return None, self.coverage.issue(Task((), (), OPENINGS, self._sampler.sample()))
        return (aim.next_from(root) if who == "root" else None) or aim.best()

    def _whose(self, turn: int) -> str:
        coverage = self.coverage
        pattern = next(pattern for until, pattern in _TURNS if turn < until)
        who = pattern[turn % len(pattern)]
        if who == "hedge":
            who = "sample" if self._aim.is_dense else "root"
        elif who == "spare":
            is_endless = coverage.enumeration.pending > 10 * turn and not coverage.checker
            who = "storm" if is_endless or (turn < LATE and self._size > VAST) else "cover"
        # In a space that is running out, a jump mostly repeats a world.
        if coverage.checker is not None:
            running_out = coverage.foreseen > 40 + 2 * turn
        else:
            running_out = self._repeats > 3 and coverage.enumeration.pending < SMALL_FRONTIER + turn
        if running_out:
            return "cover"
        if who != "cover" and turn > OPENING_TURNS and not self._may_trace():
            who = "storm"
        # A search of real programs is short, and a descent would take up much of it.
        is_early = turn < PROGRAM_TURNS and self._space_for(()).plan.has_processes
        if who == "storm" and (is_early or self._size < LARGE or self._endless >= MAX_ENDLESS):
            who = "sample" if turn % 3 == 0 else "best"
        if who == "sample" and (coverage.foreseen >= turn or self._repeats * 4 > turn + 20):
            return "best" if turn < LATE else "cover"
        return who

    def _storm(self) -> Task:
        """Faults spread evenly over the whole run find what the others' bursts and focus miss."""
        cores = self._descents.cores
        even = EVEN_LAST + (EVEN_FIRST - EVEN_LAST) / (1 + self._turn / EVEN_TURN)
        if self._random.random() < even / (1 + len(cores) / 8):
            return Task(sample=self._sampler.sample(OVERDRAW), sights=True, loose=True)
        return self._corpus.storm(cores)

    def _variant(self) -> Task | None:
        """An earlier world, with its faults turning out in another way."""
        while self._variants:
            for task in self._variants[0]:
                if self.coverage.enumeration.claim(task.schedule):
                    self._variants.rotate(-1)
                    return self.coverage.issue(task)
            self._variants.popleft()
        return None

    def _task(self, node: Node, move: Move) -> Task | None:
        world, coverage = node.after(move), self.coverage
        if world is None or self._has_run(key_of(*world[0])):
            return None
        if coverage.foresees(world[0]):
            self._patience -= 1
            if not self._patience:
                raise GiveUp
            return None
        promises = self._turn < EAGER_TURNS or node.may_go_on_from(move)
        traced = self._aim.failing or (promises and self._may_trace())
        coverage.enumeration.claim(world[0])
        return coverage.issue(
            Task(*world, PROFILE if traced else OPENINGS, guess=True, sights=True)
        )

    def _may_trace(self) -> bool:
        """Tracing a world and weighing its moves costs about twenty plain runs, so it is rationed.

        A world with processes costs as much as that in any case.
        """
        ration = TRACED_ACTS + TRACED_IN_TURN * self._turn
        return self._aim.traced < ration or self._space_for(()).plan.has_processes

    def _has_run(self, key: int) -> bool:
        return key in self._apart or key in self.coverage.enumeration.seen

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        origin, known = self._origins.popleft(), len(self._corpus.ways)
        self._absorbed += 1
        if outcome.site_counts:
            self._sampler.note(outcome.site_counts)
        fresh = self._absorb_loose(task, outcome) if task.loose else self._cover(task, outcome)
        if outcome.sightings and (fresh or not outcome.admitted):
            strange = self._corpus.note(outcome.placed(task), outcome.sightings)
            if outcome.admitted and (origin is not None or outcome.profile is not None):
                self._aim.absorb(origin, task, outcome, strange)
        if len(self._corpus.ways) > known:
            self._last_new = self._absorbed
        return fresh

    def _absorb_loose(self, task: Task, outcome: Outcome) -> bool:
        self._descents.absorb(task, outcome)
        if not outcome.admitted:
            self._endless += outcome.endless
            return False
        schedule, ticks = outcome.world(task)
        if self._has_run(key := key_of(*schedule)):
            return False
        self._apart.add(key)
        if outcome.failed:  # With --all, it is run again with a trace, for its neighbours.
            self.coverage.give_up_proof()
            self._variants.appendleft(iter([Task(schedule, ticks, PROFILE)]))
        return True

    def _cover(self, task: Task, outcome: Outcome) -> bool:
        fresh = self.coverage.absorb(task, outcome)
        self._repeats += not fresh
        if fresh and outcome.successors:
            found = Successors(*outcome.successors)
            if self._absorbed == 1:
                self._size = math.comb(found.size, min(found.size // 2, self._space_for(()).budget))
                self.coverage.is_eager = self._size <= VAST
            if found.sequels:
                self._variants.appendleft(_variants_of(*outcome.world(task), found))
        if fresh and self._apart and key_of(*outcome.world(task)[0]) in self._apart:
            if outcome.profile is not None:
                self._aim.absorb(None, task, outcome, 0.0)
            return False
        return fresh

    def progress(self, final: bool = True) -> dict[str, Any]:
        seen = {"behaviours": len(self._corpus.ways), "last_new_behaviour": self._last_new}
        return self.coverage.progress(final) | seen
