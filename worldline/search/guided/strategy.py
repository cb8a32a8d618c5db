"""Guided search: a complete cover, with most early turns given to the likeliest next world.

The guide only changes the order. It may forget any candidate, because every world that it runs
leaves its children with the coverage check.
"""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from collections.abc import Iterator
from random import Random
from typing import Any

from worldline.model.interventions import Schedule
from worldline.search.coverage import Coverage
from worldline.search.guided.lineage import MATTERS
from worldline.search.guided.moves import Move
from worldline.search.guided.neighbours import neighbours, stand_ins
from worldline.search.guided.node import Node
from worldline.search.guided.novelty import Novelty
from worldline.search.guided.profile import whole_profile
from worldline.search.met import Met
from worldline.search.sampling import RandomSearch
from worldline.search.space import SpaceFor
from worldline.search.tasks import OPENINGS, PROFILE, Opening, Outcome, Successors, Task, unpack

MAX_NODES = 1_000
MAX_ACTS = 200_000  # In the profiles of all nodes together.
SMALL_FRONTIER = 150  # Below this, enumeration is nearly done and a jump may only repeat it.
PATIENCE = 6  # After this many moves in a row that would show nothing new, coverage has the turn.
EAGER_TURNS = 40  # Until then, even a world with no budget left is traced.
LATE = 1_500  # From this turn on, nearly all worlds are plain runs, which workers can share out.

# Whose turn it is. The longer that guidance has found nothing, the more go to coverage.
#   root    the best move from the baseline      havoc   weighty faults, at random
#   best    the best move from any world         random  a plain sample, for what heuristics miss
#   hedge   random, if most of the run matters   spare   random, if no proof is in sight
_TURNS = (
    (12, "root root root hedge best random hedge best root havoc best best".split()),
    (300, "best havoc best best root best havoc best random best havoc cover".split()),
    (LATE, "best havoc cover spare havoc cover random cover".split()),
    (1 << 62, ["best", "havoc", "havoc", *["cover", "cover", "spare"] * 20]),
)

Origin = tuple[Node, Move]


def _variants_of(schedule: Schedule, ticks: tuple[int, ...], found: Successors) -> Iterator[Task]:
    openings = unpack(found.openings)
    for position in found.sequels:
        for hit, tick in Opening(*openings[position]).children():
            yield Task((*schedule, hit), (*ticks, tick), OPENINGS)


class Guided:
    def __init__(self, seed: int, space_for: SpaceFor, met: Met) -> None:
        self.coverage, self._space_for = Coverage(space_for, met), space_for
        self._random = Random(seed)
        self._sampler = RandomSearch(seed, ("count", "whole", "swarm"))
        self._serial = itertools.count()
        self._nodes: list[tuple[float, int, Node]] = []
        self._root: Node | None = None
        self._origins: deque[Origin | None] = deque()  # Of the tasks in flight.
        self._failing: deque[tuple[Node, Iterator[Move]]] = deque(maxlen=MAX_NODES // 10)
        self._variants: deque[Iterator[Task]] = deque(maxlen=MAX_NODES)
        self._turn = self._repeats = self._patience = 0
        self._dense = False  # Whether so much matters that a fault at random is a fair guess.

    def propose(self) -> Task | None:
        found = self._guided(self._root) if self._root is not None else None
        origin, task = found or (None, self.coverage.propose())
        if task is None:
            return None
        self._turn += 1
        self._origins.append(origin)
        return task._replace(detail=PROFILE) if self._turn == 1 else task

    def _guided(self, root: Node) -> tuple[Origin | None, Task] | None:
        turn, self._patience = self._turn, PATIENCE
        if self._failing:
            if turn % (2 if turn < LATE else 16) == 1 and (found := self._near_failure()):
                return found
            turn //= 2
        if self._variants and self._turn % 2 and (variant := self._variant()):
            return None, variant
        who = self._whose(turn // 2 if self._variants else turn)
        if who == "cover":
            return None
        if who == "random":
            return None, self.coverage.issue(Task((), (), OPENINGS, self._sampler.sample()))
        if who == "havoc" and (found := self._havoc(root)):
            return found
        return (self._next_from(root) if who == "root" else None) or self._best()

    def _whose(self, turn: int) -> str:
        coverage = self.coverage
        pattern = next(pattern for until, pattern in _TURNS if turn < until)
        who = pattern[turn % len(pattern)]
        if who == "hedge":
            who = "random" if self._dense else "root"
        elif who == "spare":
            who = (
                "random"
                if not coverage.checker and coverage.enumeration.pending > 10 * turn
                else "cover"
            )
        # In a space that is running out, a jump mostly repeats a world.
        if coverage.checker is not None:
            running_out = coverage.foreseen > 40 + 2 * turn
        else:
            running_out = self._repeats > 3 and coverage.enumeration.pending < SMALL_FRONTIER + turn
        if running_out:
            return "cover"
        if who == "random" and (coverage.foreseen >= turn or self._repeats * 4 > turn + 20):
            return "havoc" if turn < LATE else "cover"
        return who

    def _havoc(self, node: Node) -> tuple[Origin, Task] | None:
        random = self._random
        if random.random() < 0.5:
            some = random.sample(self._nodes, min(len(self._nodes), 12))
            eager = self._turn < EAGER_TURNS
            if able := [n for _, _, n in some if n.has_room and (eager or n.tries)]:
                node = random.choices(able, [n.worth**2 for n in able])[0]
        for _ in range(3):
            move = node.havoc.draw(random)
            if move is not None and (task := self._task(node, move)):
                return (node, move), task
        return None

    def _best(self) -> tuple[Origin, Task] | None:
        nodes = self._nodes
        while nodes and self._patience > 0:
            _, serial, node = heapq.heappop(nodes)
            if priority := node.priority():
                outranked = bool(nodes) and priority < -nodes[0][0]
                heapq.heappush(nodes, (-priority, serial, node))
                if not outranked and (found := self._next_from(node)):
                    return found
        return None

    def _next_from(self, node: Node) -> tuple[Origin, Task] | None:
        while self._patience > 0 and (move := node.next_move()) is not None:
            if task := self._task(node, move):
                node.note_tried(move)
                return (node, move), task
        return None

    def _variant(self) -> Task | None:
        """An earlier world, with its faults turning out in another way."""
        while self._variants:
            for task in self._variants[0]:
                if self.coverage.enumeration.claim(task.schedule):
                    self._variants.rotate(-1)
                    return self.coverage.issue(task)
            self._variants.popleft()
        return None

    def _near_failure(self) -> tuple[Origin, Task] | None:
        while self._failing:
            node, moves = self._failing[0]
            for move in moves:
                if task := self._task(node, move):
                    self._failing.rotate(-1)
                    return (node, move), task
            self._failing.popleft()
        return None

    def _task(self, node: Node, move: Move) -> Task | None:
        world, enumeration = node.after(move), self.coverage.enumeration
        if world is None or enumeration.has_run(world[0]):
            return None
        if self.coverage.foresees(world[0]):
            self._patience -= 1
            return None
        enumeration.claim(world[0])
        # Tracing costs several plain runs. It pays for a world that the guide may go on from.
        traced = self._turn < EAGER_TURNS or self._failing or node.may_go_on_from(move)
        return self.coverage.issue(Task(*world, PROFILE if traced else OPENINGS, guess=True))

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        origin = self._origins.popleft()
        fresh = self.coverage.absorb(task, outcome)
        if outcome.site_counts:
            self._sampler.note(outcome.site_counts)
        self._repeats += not fresh
        if fresh and outcome.successors and (found := Successors(*outcome.successors)).sequels:
            self._variants.appendleft(_variants_of(*outcome.world(task), found))
        if not fresh or outcome.profile is None:
            return fresh
        world = outcome.world(task)
        profile = whole_profile(outcome.profile, origin[0].profile if origin else None)
        node = Node(self._space_for(world[0]), world, profile, self._random)
        if origin is None:
            self._root, self._novelty = node, Novelty(node.candidates.lineage)
            weights = node.candidates.lineage.weight
            self._dense = sum(weight >= MATTERS for weight in weights) > 0.7 * len(weights)
        else:
            self._appraise(node, *origin)
        if outcome.failed:
            self._failing.append((node, neighbours(node)))
            if origin is not None and origin[1].strikes and origin[1].replaces is None:
                self._failing.append((origin[0], stand_ins(*origin)))
        else:
            # Until it is analysed, its best move is taken to be a good one.
            hope = node.worth * (0.9 if node.has_room else 0.6)
            heapq.heappush(self._nodes, (-hope, -next(self._serial), node))
        most = min(MAX_NODES, 10 + MAX_ACTS // (1 + len(profile.acts)))
        if len(self._nodes) > most:
            self._nodes = heapq.nsmallest(most // 2, self._nodes)
        return fresh

    def _appraise(self, node: Node, parent: Node, move: Move) -> None:
        strangeness, node.unusual = self._novelty.appraise(node.profile, parent.unusual)
        node.before = (parent.profile, parent.schedule)
        parent.note_outcome(move, node.profile, strangeness)
        if not move.strikes:  # It is its parent, with a fault to spare.
            strangeness = max(strangeness, parent.worth)
            assert self._root is not None
            node.before = (self._root.profile, ())
        node.worth = max(strangeness, 0.25 * parent.worth * min(1.0, move.weight), 0.01)

    def progress(self, final: bool = True) -> dict[str, Any]:
        return self.coverage.progress(final)
