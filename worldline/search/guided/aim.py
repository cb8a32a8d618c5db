"""Choose aimed moves: a few faults, injected where a traced world suggests that they matter."""

from __future__ import annotations

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from random import Random

from worldline.model.interventions import Schedule
from worldline.search.guided.moves import Move
from worldline.search.guided.neighbours import alternatives, neighbours
from worldline.search.guided.node import Node
from worldline.search.guided.profile import whole_profile
from worldline.search.space import SpaceFor
from worldline.search.tasks import Outcome, Task

MAX_NODES = 1_000
MAX_CALLS = 200_000  # In the profiles of all nodes together.

Origin = tuple[Node, Move]
Aimed = tuple[Origin, Task]
# Makes a move's task, or returns None if the move is pointless. Raises GiveUp to end the turn.
TaskMaker = Callable[[Node, Move], Task | None]


class GiveUp(Exception):
    """Too many moves in a row would show nothing new."""


class AimedMoves:
    """Keeps the traced worlds, and picks the most promising move from any of them."""

    def __init__(self, space_for: SpaceFor, random: Random, task_for: TaskMaker) -> None:
        self._space_for, self._random, self._task_for = space_for, random, task_for
        self._serial = itertools.count()
        self._nodes: list[tuple[float, int, Node]] = []
        self.root: Node | None = None
        self.failing: deque[tuple[Node, Iterator[Move]]] = deque(maxlen=MAX_NODES // 10)
        self.traced = 0  # How many calls have been traced.

    def best(self) -> Aimed | None:
        nodes = self._nodes
        while nodes:
            _, serial, node = heapq.heappop(nodes)
            if priority := node.priority():
                outranked = bool(nodes) and priority < -nodes[0][0]
                heapq.heappush(nodes, (-priority, serial, node))
                if not outranked and (found := self.next_from(node)):
                    return found
        return None

    def next_from(self, node: Node) -> Aimed | None:
        while (move := node.next_move()) is not None:
            if task := self._task_for(node, move):
                node.note_tried(move)
                return (node, move), task
        return None

    def near_failure(self) -> Aimed | None:
        while self.failing:
            node, moves = self.failing[0]
            for move in moves:
                if task := self._task_for(node, move):
                    self.failing.rotate(-1)
                    return (node, move), task
            self.failing.popleft()
        return None

    def absorb(self, origin: Origin | None, task: Task, outcome: Outcome, novelty: float) -> None:
        """Learn from an outcome. `novelty` is how rare the world's behaviours were, from 0 to 1."""
        if origin is not None:
            origin[0].note_outcome(origin[1], outcome, novelty)
        if outcome.profile is None:
            return
        world: tuple[Schedule, tuple[int, ...]] = outcome.world(task)
        profile = whole_profile(outcome.profile, origin[0].profile if origin else None)
        node = Node(self._space_for(world[0]), world, profile, self._random)
        self.traced += len(profile.calls)
        self.root = self.root or node
        if origin is not None:
            parent, move = origin
            node.worth = max(novelty, 0.25 * parent.worth * min(1.0, move.weight), 0.01)
        if outcome.failed:
            self.failing.append((node, neighbours(node)))
            if origin is not None and origin[1].replaces is None:
                self.failing.append((origin[0], alternatives(*origin)))
        elif node.has_room:
            # Until the node is analysed, assume that its best move is a good one.
            heapq.heappush(self._nodes, (-0.9 * node.worth, -next(self._serial), node))
        most = min(MAX_NODES, 10 + MAX_CALLS // (1 + len(profile.calls)))
        if len(self._nodes) > most:
            self._nodes = heapq.nsmallest(most // 2, self._nodes)
