"""Walk the whole tree of worlds, fewest faults first."""

from __future__ import annotations

import heapq
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any

from worldline.model.interventions import Schedule, count_faults
from worldline.search.tasks import (
    OPENINGS,
    Opening,
    Outcome,
    Successors,
    Task,
    key_of,
    pack,
    unpack,
)

FRONTIER_BYTES = 256 << 20
_NODE_OVERHEAD_BYTES = 600


def _level(task: Task) -> int:
    """Count a task's faults. A sample has no schedule yet, so it holds back no level."""
    return count_faults(task.schedule) + task.is_rerun if task.sample is None else 1 << 30


class Enumeration:
    """The exhaustive strategy, and the frontier that guided search falls back on.

    Every world that runs leaves its children here, whichever strategy chose it.
    """

    def __init__(self, reducing: bool = False, frontier_bytes: int = FRONTIER_BYTES) -> None:
        self.reducing, self.frontier_bytes = reducing, frontier_bytes
        # Whether a world lists its children only once their level is reached. That takes a rerun,
        # but listing costs more than running, and in a vast space few levels are ever reached.
        self.defers = False
        self.seen: set[int] = set()
        self._adopted: set[int] = set()  # The children that descendants found for their ancestors.
        self.pending = 0  # Children in the frontier. Some may have run already.
        self._pruned = self._bytes = 0
        self._in_flight: Counter[int] = Counter()  # By their number of faults.
        self._levels: dict[int, deque[tuple[Schedule, tuple[int, ...], bytes]]] = {}
        self._walks: list[tuple[int, Iterator[Task]]] = []

    def claim(self, schedule: Schedule, key: int | None = None) -> bool:
        """Reserve a world for a task. False if it has run, or is about to."""
        key = key_of(*schedule) if key is None else key
        if key in self.seen:
            return False
        self.seen.add(key)
        return True

    def issue(self, task: Task) -> Task:
        self._in_flight[_level(task)] += 1
        return task._replace(reducing=True) if self.reducing and not task.reducing else task

    def propose(self) -> Task | None:
        if not self.seen and self.claim(()):
            return self.issue(Task(detail=OPENINGS))
        while self._walks or self._levels:
            self._pick()
            task = next(self._walks[-1][1], None)
            if task is not None:
                return self.issue(task)
            self._walks.pop()
        return None

    def _pick(self) -> None:
        """Choose the walk to continue. Past the memory bound, go deep to drain the frontier."""
        if not self._levels:
            return
        deep = self._bytes > self.frontier_bytes
        level = max(self._levels) if deep else min(self._levels)
        if self._walks and (level <= self._walks[-1][0] if deep else level >= self._walks[-1][0]):
            return
        queue = self._levels[level]
        node = queue.popleft()
        if not queue:
            del self._levels[level]
        self._walks.append((level, self._children(*node)))

    def _children(
        self, schedule: Schedule, ticks: tuple[int, ...], packed: bytes
    ) -> Iterator[Task]:
        if not packed:
            yield Task(schedule, ticks, OPENINGS, reducing=self.reducing, is_rerun=True)
        parent = key_of(*schedule)
        openings = [Opening(*opening) for opening in unpack(packed)] if packed else []
        if any(opening.first != opening.last for opening in openings):
            # In order of time, each child forks from the snapshot that the last one left.
            children = heapq.merge(*(o.children() for o in openings), key=lambda child: child[1])
        else:
            children = (child for opening in openings for child in opening.children())
        for intervention, tick in children:
            self.pending -= 1
            if self.claim((), parent + key_of(intervention)):
                world = (*schedule, intervention), (*ticks, tick)
                yield Task(*world, OPENINGS, reducing=self.reducing, may_defer=self.defers)
        self._bytes -= len(packed) + _NODE_OVERHEAD_BYTES

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        self._in_flight[_level(task)] -= 1
        if outcome.unwatched or not outcome.admitted:
            return False
        schedule, ticks = outcome.world(task)
        if outcome.actual is not None:
            asked, key = key_of(*task.schedule), key_of(*schedule)
            if (task.sample is not None or asked != key) and not self.claim((), key):
                return False
        if outcome.successors is not None:
            self._queue(schedule, ticks, Successors(*outcome.successors))
        elif outcome.deferred:
            self._push(count_faults(schedule) + 1, schedule, ticks, b"")
        return not task.is_rerun

    def _queue(self, schedule: Schedule, ticks: tuple[int, ...], successors: Successors) -> None:
        packed, size, pruned, follow_ups, of_ancestors = successors
        for length, opening in of_ancestors:
            self._adopt(schedule[:length], ticks[:length], Opening(*opening))
        if not size:
            return None
        self.pending += size
        self._pruned += pruned
        faults = count_faults(schedule)
        if faults and not follow_ups:
            return self._push(faults + 1, schedule, ticks, packed)
        # A free child has no more faults than its parent, so it belongs to an earlier level.
        for level, is_free in ((faults, True), (faults + 1, False)):
            if part := [o for o in unpack(packed) if Opening(*o).is_free == is_free]:
                self._push(level, schedule, ticks, pack(part))

    def _adopt(self, schedule: Schedule, ticks: tuple[int, ...], opening: Opening) -> None:
        keys = {key_of(*schedule, child) for child, _ in opening.children()}
        if not all(key in self.seen or key in self._adopted for key in keys):
            self._adopted |= keys
            self.pending += len(keys)
            self._push(count_faults(schedule) + 1, schedule, ticks, pack([opening]))

    def _push(self, level: int, schedule: Schedule, ticks: tuple[int, ...], packed: bytes) -> None:
        self._bytes += len(packed) + _NODE_OVERHEAD_BYTES
        self._levels.setdefault(level, deque()).append((schedule, ticks, packed))

    def progress(self, final: bool = True) -> dict[str, Any]:
        """Report coverage. The final call may take a task, to see whether one is left."""
        report: dict[str, Any] = {"pruned": self._pruned, "merged": 0}
        if final and not self._in_flight.total() and self.propose() is None:
            return {"complete": True, **report}
        if levels := [*self._levels, *(walk[0] for walk in self._walks), *+self._in_flight]:
            report["faults_covered"] = min(levels) - 1
        return {"complete": False, "frontier": self.pending + self._in_flight.total(), **report}
