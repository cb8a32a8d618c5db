"""The complete walk of the tree of worlds, fewest faults first."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Iterator
from typing import Any

from worldline.model.interventions import Schedule, count_faults
from worldline.search.space import Usage, spends_no_more
from worldline.search.tasks import (
    OPENINGS,
    REDUCED,
    Family,
    Opening,
    Outcome,
    Task,
    key_of,
    pack,
    unpack,
)

FRONTIER_BYTES = 256 << 20
MAX_STATES = 500_000
TRIAL_FAMILIES = 2_000
_NODE_OVERHEAD_BYTES = 600


class Sweep:
    """On its own this is the exhaustive strategy. Guided search adds reductions, and jumps ahead.

    Every world that runs, whoever chose it, leaves its children here; none is discarded.
    """

    def __init__(self, reducing: bool = False, frontier_bytes: int = FRONTIER_BYTES) -> None:
        self.detail = REDUCED if reducing else OPENINGS
        self.frontier_bytes = frontier_bytes
        self.seen: set[int] = set()
        self.footprint: tuple[str, ...] = ()
        self.pending = 0  # Children in the frontier. Some may have run already.
        self.pruned = self.merged = 0
        self._started = False
        self._in_levels = True  # Whether the levels still say which worlds are covered.
        self._in_flight = self._families = self._children_met = 0
        self._levels: dict[int, deque[tuple[Schedule, tuple[int, ...], bytes]]] = {}
        self._walks: list[tuple[int, Iterator[Task]]] = []
        self._bytes = 0
        self._states: dict[bytes, Usage] = {}
        self._reduced: list[tuple[int, Schedule, tuple[int, ...]]] = []
        self._reopened: deque[Task] = deque()
        self._again: set[int] = set()

    def claim(self, schedule: Schedule, key: int | None = None) -> bool:
        """Reserve a world for a task. False if it has run, or is about to."""
        key = key_of(*schedule) if key is None else key
        if key in self.seen:
            return False
        self.seen.add(key)
        return True

    def has_run(self, schedule: Schedule) -> bool:
        return key_of(*schedule) in self.seen

    def issue(self, task: Task) -> Task:
        self._in_flight += 1
        return task

    def propose(self) -> Task | None:
        if not self._started:
            self._started = self.claim(())
            return self.issue(Task(detail=self.detail))
        while self._walks or self._levels:
            self._pick()
            task = next(self._walks[-1][1], None)
            if task is not None:
                return self.issue(task)
            self._walks.pop()
        if not self._in_flight and not self._reopened:
            self._reopen()
        return self.issue(self._reopened.popleft()) if self._reopened else None

    def _pick(self) -> None:
        """Put the walk to continue on top. Past the memory bound, go deep: that drains it."""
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
        parent = key_of(*schedule)
        openings = [Opening(*opening) for opening in unpack(packed)]
        if any(opening.first != opening.last for opening in openings):
            # In order of time, each child forks from the snapshot that the last one left.
            children = heapq.merge(*(o.children() for o in openings), key=lambda child: child[1])
        else:
            children = (child for opening in openings for child in opening.children())
        for hit, tick in children:
            self.pending -= 1
            if self.claim((), parent + key_of(hit)):
                yield Task((*schedule, hit), (*ticks, tick), self.detail, self.footprint)
        self._bytes -= len(packed) + _NODE_OVERHEAD_BYTES

    def _reopen(self) -> None:
        """Run again each world that was reduced before all that invariants read was known."""
        stale = [entry for entry in self._reduced if entry[0] < len(self.footprint)]
        self._reduced = [entry for entry in self._reduced if entry[0] == len(self.footprint)]
        for _, schedule, ticks in stale:
            self._again.add(key_of(*schedule))
            self._reopened.append(Task(schedule, ticks, self.detail, self.footprint))

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        return self.take(task, outcome)[0]

    def take(self, task: Task, outcome: Outcome) -> tuple[bool, bytes | None]:
        """Whether the world is new, and the openings that were queued for it."""
        self._in_flight -= 1
        if outcome.reads:
            self.footprint = tuple(sorted({*self.footprint, *outcome.reads}))
        schedule, ticks = outcome.world(task)
        if outcome.unwatched:
            return False, None
        fresh = True
        if outcome.actual is not None:
            asked, key = key_of(*task.schedule), key_of(*schedule)
            if task.sample is not None or asked != key:
                fresh = outcome.admitted and self.claim((), key)
        if not fresh or not outcome.admitted:
            return False, None
        if self._again and (key := key_of(*schedule)) in self._again:
            self._again.remove(key)
            fresh = False
        if outcome.family is None:
            return fresh, None
        footprint = len(task.footprint) + len(outcome.reads)
        return fresh, self._queue(schedule, ticks, Family(*outcome.family), footprint)

    def _queue(
        self, schedule: Schedule, ticks: tuple[int, ...], family: Family, footprint: int
    ) -> bytes:
        packed, size = family.openings, family.size
        cut = self._merge(family)
        if cut is not None:
            openings = [Opening(*opening) for opening in unpack(packed) if opening[0] <= cut]
            openings = [opening._replace(last=min(opening.last, cut)) for opening in openings]
            packed, size = pack(openings), sum(opening.count() for opening in openings)
            self.merged += 1
            # Unlimited faults are not counted, so the world that stands in may have more of them.
            self._in_levels &= len(family.usage) == count_faults(schedule)
        if cut is not None or family.pruned:
            self.pruned += family.pruned + family.size - size
            self._reduced.append((footprint, schedule, ticks))
        self.pending += size
        self._families += 1
        self._children_met += family.size + family.pruned
        if self._families == TRIAL_FAMILIES and self.pruned * 20 < self._children_met:
            self.detail = OPENINGS  # Here, comparing states costs more than it saves.
        faults = count_faults(schedule)
        if size and faults:
            self._push(faults + 1, schedule, ticks, packed)
        elif size:  # A child by choice has no more faults than its parent, so it goes sooner.
            for level in (0, 1):
                part = [o for o in unpack(packed) if (o[2] != "choose") == level]
                self._push(level, schedule, ticks, pack(part))
        return packed

    def _push(self, level: int, schedule: Schedule, ticks: tuple[int, ...], packed: bytes) -> None:
        self._bytes += len(packed) + _NODE_OVERHEAD_BYTES
        self._levels.setdefault(level, deque()).append((schedule, ticks, packed))

    def _merge(self, family: Family) -> int | None:
        """The tick after which another world, with as much budget left, stands for this one."""
        for tick, state in family.states:
            owner = self._states.get(state)
            if owner is not None and spends_no_more(owner, family.usage):
                return tick
            if len(self._states) < MAX_STATES and (owner is None or len(family.usage) < len(owner)):
                self._states[state] = family.usage
        return None

    def progress(self) -> dict[str, Any]:
        """Call it once, at the end: it may take a task from the frontier to see if one is left."""
        report: dict[str, Any] = {"pruned": self.pruned, "merged": self.merged}
        settled = not self._in_flight
        if settled and self.propose() is None:
            return {"complete": True, **report}
        levels = [*self._levels, *(walk[0] for walk in self._walks)]
        if (
            settled
            and levels
            and self._in_levels
            and all(size == len(self.footprint) for size, *_ in self._reduced)
        ):
            report["faults_covered"] = min(levels) - 1
        return {"complete": False, "frontier": self.pending + 1, **report}
