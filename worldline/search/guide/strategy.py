"""Guided search: a complete cover, with most turns given to the likeliest next world.

The guide only changes the order. It may forget any lead, because every world that it runs
leaves its children with the cover.
"""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from collections.abc import Iterator
from random import Random
from typing import Any

from worldline.search.cover import Cover
from worldline.search.guide.lineage import MATTERS
from worldline.search.guide.moves import Move
from worldline.search.guide.node import Node
from worldline.search.guide.novelty import Novelty
from worldline.search.guide.story import retold
from worldline.search.sampler import RandomSearch
from worldline.search.space import SpaceFor
from worldline.search.tasks import OPENINGS, STORY, Outcome, Task

import os, json

P = {"nt": 4, "rt": 20, "we": 1, "cs": 0.75} | json.loads(os.environ.get("P", "{}"))
MAX_NODES = 1_000
MAX_ACTS = 200_000  # In the stories of all nodes together.
SMALL_FRONTIER = 150  # Below this the sweep is nearly done, and a jump may only repeat its work.
PATIENCE = 6  # After this many moves in a row that would show nothing new, the cover has the turn.

# Whose turn it is. The longer that guidance has found nothing, the more turns go to the cover.
# "root" goes on from the baseline; "random" is there for failures that the heuristics miss.
_TURNS = (
    (12, "root root root hedge best random hedge best root leap best best".split()),
    (400, "best leap best best root best leap best random best leap cover".split()),
    (2_000, "best leap cover cover leap cover random cover".split()),
    (1 << 62, ["best", "leap", "random", *["cover"] * 60]),
)

Origin = tuple[Node, Move]


class Guided:
    def __init__(self, seed: int, space_for: SpaceFor) -> None:
        self.cover, self._space_for = Cover(space_for), space_for
        self._random = Random(seed)
        self._sampler = RandomSearch(seed, ("count", "whole", "swarm"))
        self._serial = itertools.count()
        self._nodes: list[tuple[float, int, Node]] = []
        self._root: Node | None = None
        self._origins: deque[Origin | None] = deque()  # Of the tasks in flight.
        self._failing: deque[tuple[Node, Iterator[Move]]] = deque(maxlen=MAX_NODES // 10)
        self._turn = self._repeats = self._foreseen = self._patience = 0
        self._dense = False  # Whether so much matters that a fault at random is a fair guess.

    def propose(self) -> Task | None:
        found = self._guided(self._root) if self._root is not None else None
        origin, task = found or (None, self.cover.propose())
        if task is None:
            return None
        self._turn += 1
        self._origins.append(origin)
        return task._replace(detail=STORY) if self._turn == 1 else task

    def _guided(self, root: Node) -> tuple[Origin | None, Task] | None:
        turn, self._patience = self._turn, PATIENCE
        if self._failing:
            if turn % 2 and (found := self._near_failure()):
                return found
            turn //= 2
        pattern = next(pattern for until, pattern in _TURNS if turn < until)
        who = pattern[turn % len(pattern)]
        if who == "hedge":
            who = "random" if self._dense else "root"
        if who == "cover" or not self._has_scope():
            return None
        if who == "random" and self._foreseen < turn and self._repeats * 10 < turn + 50:
            return None, self.cover.issue(Task((), (), OPENINGS, self._sampler.sample()))
        if who in ("leap", "random") and (found := self._leap(root)):
            return found
        return (self._next_from(root) if who == "root" else None) or self._best()

    def _has_scope(self) -> bool:
        """In a space that is running out, a jump mostly repeats a world."""
        if self.cover.atlas is not None:
            return self._foreseen < 40 + 2 * self._turn
        return self._repeats < 4 or self.cover.sweep.pending > SMALL_FRONTIER + self._turn

    def _leap(self, node: Node) -> tuple[Origin, Task] | None:
        random = self._random
        if random.random() < 0.5:
            some = random.sample(self._nodes, min(len(self._nodes), 12))
            if roomy := [node for _, _, node in some if node.has_room]:
                node = random.choices(roomy, [node.worth**2 for node in roomy])[0]
        for _ in range(3):
            move = node.leaps.draw(random)
            if move is not None and (task := self._task(node, move)):
                return (node, move), task
        return None

    def _best(self) -> tuple[Origin, Task] | None:
        nodes = self._nodes
        while nodes and self._patience > 0:
            _, serial, node = heapq.heappop(nodes)
            if urgency := node.urgency():
                priority = (
                    node.worth ** P["we"]
                    * (P["cs"] if node.schedule else 1)
                    * urgency
                    / (1 + node.tries / (P["nt"] if node.schedule else P["rt"]))
                )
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

    def _near_failure(self) -> tuple[Origin, Task] | None:
        """With --all: how far does a failure reach, and what else fails beside it?"""
        while self._failing:
            node, moves = self._failing[0]
            for move in moves:
                if task := self._task(node, move):
                    self._failing.rotate(-1)
                    return (node, move), task
            self._failing.popleft()
        return None

    def _task(self, node: Node, move: Move) -> Task | None:
        first = min((tick for _, tick in move.strikes), default=node.ticks[-1] if node.ticks else 0)
        pairs = zip(node.schedule, node.ticks, strict=True)
        kept = [pair for position, pair in enumerate(pairs) if position != move.replaces]
        struck = {hit.target for hit, _ in kept}
        if any(hit.target in struck for hit, _ in move.strikes):
            return None
        if len(move.strikes) > 1 and move.strikes[0][0].target in node.unretried:
            if move.strikes[0][0].target[:-1] == move.strikes[1][0].target[:-1]:
                return None
        # What came after the change may now come at another time, but no sooner than it.
        schedule, ticks = zip(
            *((hit, min(tick, first)) for hit, tick in (*kept, *move.strikes)), strict=True
        )
        sweep = self.cover.sweep
        if sweep.has_run(schedule):
            return None
        if self.cover.foresees(schedule):
            self._foreseen += 1
            self._patience -= 1
            return None
        sweep.claim(schedule)
        return self.cover.issue(Task(schedule, ticks, self._detail(node, move), guess=True))

    def _detail(self, node: Node, move: Move) -> int:
        """Tracing costs several plain runs. It pays for a world that the guide may go on from."""
        spends = len(move.strikes) - (move.replaces is not None)
        if "edge" in move.classes:
            return STORY
        if self._turn < 40 or self._failing or not move.strikes or spends < node.leads.room[-1]:
            return STORY
        return OPENINGS

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        origin = self._origins.popleft()
        fresh = self.cover.absorb(task, outcome)
        if outcome.site_counts:
            self._sampler.note(outcome.site_counts)
        self._repeats += not fresh
        if not fresh or outcome.story is None:
            return fresh
        world = outcome.world(task)
        story = retold(outcome.story, origin[0].story if origin else None)
        node = Node(self._space_for(world[0]), world, story, self._random)
        if origin is None:
            self._root, self._novelty = node, Novelty(node.leads.lineage)
            weights = node.leads.lineage.weight
            self._dense = sum(weight >= MATTERS for weight in weights) > 0.7 * len(weights)
        else:
            self._appraise(node, *origin)
        if outcome.failed:
            self._failing.append((node, node.neighbours()))
        else:
            self._push(node)
        most = min(MAX_NODES, 10 + MAX_ACTS // (1 + len(story.acts)))
        if len(self._nodes) > most:
            self._nodes = heapq.nsmallest(most // 2, self._nodes)
        return fresh

    def _push(self, node: Node) -> None:
        """Until it is analysed, its best move is taken to be a good one."""
        hope = 0.9 if node.has_room else 0.4
        heapq.heappush(self._nodes, (-hope * node.worth, -next(self._serial), node))

    def _appraise(self, node: Node, parent: Node, move: Move) -> None:
        strangeness, node.unusual = self._novelty.appraise(node.story, parent.unusual)
        node.before = (parent.story, parent.schedule)
        parent.note_outcome(move, node.story, strangeness)
        if not move.strikes:  # It is its parent, with a fault to spare.
            strangeness = max(strangeness, parent.worth)
            assert self._root is not None
            node.before = (self._root.story, ())
        node.worth = max(strangeness, 0.25 * parent.worth * min(1.0, move.weight), 0.01)

    def progress(self) -> dict[str, Any]:
        return self.cover.progress()
