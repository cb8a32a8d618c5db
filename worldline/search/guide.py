"""Guided search: the complete sweep, with most turns given to the likeliest next world.

The guide only changes the order. It may forget any lead, because every world that it runs
leaves its children with the sweep.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

from worldline.model.interventions import Intervention, Schedule
from worldline.search.sampler import RandomSearch
from worldline.search.sweep import FRONTIER_BYTES, Sweep
from worldline.search.tasks import (
    LEADS,
    Lead,
    Leads,
    Opening,
    Outcome,
    Task,
    unpack,
    unpack_amounts,
)

MAX_NODES = 1_500
MAX_FEATURES = 500_000
SMALL_FRONTIER = 150  # Below this the sweep is nearly done, and a jump may only repeat its work.
NOVELTY = (1.0, 0.5, 0.2)  # The worth of a world with a new striking, notable or slight feature.


@dataclass(slots=True)
class Move:
    weight: float
    hit: Intervention
    tick: int
    group: Any  # Moves of one group tend to fare alike.
    replaces: int | None = None  # The position of the intervention that it retunes.
    rest: Iterator[Any] | None = None  # The amounts to try after this one.
    turn: int = 0


@dataclass(slots=True)
class Node:
    schedule: Schedule
    ticks: tuple[int, ...]
    worth: float
    leads: list[Lead]
    known: dict[Any, int]  # The effect of each lead in the parent.
    report: Leads
    openings: bytes | None
    retuned: bool
    moves: list[tuple[float, int, Move]] | None = None
    tries: int = 0
    children: dict[Any, list[Opening]] = field(default_factory=dict)


class Guided:
    def __init__(self, seed: int, frontier_bytes: int = FRONTIER_BYTES) -> None:
        self.sweep = Sweep(reducing=True, frontier_bytes=frontier_bytes)
        self._random = Random(seed)
        self._sampler = RandomSearch(seed)
        self._serial = itertools.count()
        self._nodes: list[tuple[float, int, Node]] = []
        self._root: Node | None = None
        self._origins: deque[tuple[Node, Move] | None] = deque()  # Of the tasks in flight.
        self._features: set[tuple[int, int]] = set()
        self._tries: Counter[Any] = Counter()
        self._rewards: dict[Any, float] = {}
        self._failing: deque[Iterator[Task]] = deque(maxlen=MAX_NODES)
        self._turn = 0

    def propose(self) -> Task | None:
        turn = self._turn
        origin = task = None
        if turn == 0:
            task = self.sweep.propose()
            task = task and task._replace(detail=LEADS)
        elif self._failing and turn % 2:
            task = self._near_failure()
        if task is None and (who := self._whose_turn(turn)) != "sweep":
            if who == "random" and self._roomy():
                footprint, sample = self.sweep.footprint, self._sampler.sample()
                task = self.sweep.issue(Task((), (), LEADS, footprint, sample))
            elif found := (who == "root" and self._from_root()) or self._best():
                origin, task = found
        task = task or self.sweep.propose()
        if task is not None:
            self._turn += 1
            self._origins.append(origin)
        return task

    def _whose_turn(self, turn: int) -> str:
        """The longer that guidance has found nothing, the more turns go to the others."""
        if turn < 16:
            return "root" if turn % 6 == 5 else "random" if turn == 9 else "guide"
        if turn < 400:
            pattern = _EARLY
        elif turn < 5_000:
            pattern = _MIDDLE
        else:
            pattern = _LATE
        return pattern[turn // (2 if self._failing else 1) % len(pattern)]

    def _roomy(self) -> bool:
        return self.sweep.pending > SMALL_FRONTIER + self._turn

    def _from_root(self) -> tuple[tuple[Node, Move], Task] | None:
        return None if self._root is None else self._next_from(self._root)

    def _best(self) -> tuple[tuple[Node, Move], Task] | None:
        nodes = self._nodes
        while nodes:
            _, serial, node = heapq.heappop(nodes)
            priority = self._priority(node)
            if not priority:
                continue
            if nodes and priority < -nodes[0][0]:
                heapq.heappush(nodes, (-priority, serial, node))
                continue
            found = self._next_from(node)
            heapq.heappush(nodes, (-priority, serial, node))
            if found is not None:
                return found
        return None

    def _priority(self, node: Node) -> float:
        move = self._peek(node)
        if move is None:
            return 0.0
        return float(node.worth * self._value(move) / (1 + node.tries / 3) ** 0.8)

    def _value(self, move: Move) -> float:
        """A move's weight, less for a group whose moves have shown nothing new."""
        group = move.group
        return move.weight * max(
            0.2, (1.5 + self._rewards.get(group, 0.0)) / (1.5 + self._tries[group])
        )

    def _peek(self, node: Node) -> Move | None:
        if node.moves is None:
            node.moves = [(-m.weight, next(self._serial), m) for m in self._moves(node)]
            heapq.heapify(node.moves)
        moves = node.moves
        while moves:
            stated, serial, move = moves[0]
            value = self._value(move)
            if value >= -stated * 0.9:
                return move
            heapq.heapreplace(moves, (-value, serial, move))
        return None

    def _next_from(self, node: Node) -> tuple[tuple[Node, Move], Task] | None:
        while (move := self._peek(node)) is not None:
            assert node.moves is not None
            heapq.heappop(node.moves)
            if move.rest is not None and (amount := next(move.rest, self)) is not self:
                turn = move.turn + 1
                decay = (
                    0.8 if move.hit.kind == "choose" else 0.35 if turn == 1 else turn / (turn + 1.5)
                )
                hit = move.hit._replace(amount=amount)
                after = Move(
                    move.weight * decay, hit, move.tick, move.group, move.replaces, move.rest, turn
                )
                heapq.heappush(node.moves, (-after.weight, next(self._serial), after))
            if not self._roomy() and not _is_child(node, move):
                move.rest = None
                continue
            task = self._task(node.schedule, node.ticks, move.hit, move.tick, move.replaces, LEADS)
            if task is not None:
                node.tries += 1
                return (node, move), task
        return None

    def _task(
        self,
        schedule: Schedule,
        ticks: tuple[int, ...],
        hit: Intervention,
        tick: int,
        replaces: int | None,
        detail: int,
    ) -> Task | None:
        pairs = [pair for i, pair in enumerate(zip(schedule, ticks, strict=True)) if i != replaces]
        if any(other.target == hit.target for other, _ in pairs):
            return None
        # What came after the change may now come at another time, but no sooner than it.
        pairs = [(other, min(when, tick)) for other, when in pairs] + [(hit, tick)]
        changed, times = zip(*pairs, strict=True)
        if not self.sweep.claim(changed):
            return None
        return self.sweep.issue(Task(changed, times, detail, self.sweep.footprint))

    def _moves(self, node: Node) -> Iterator[Move]:
        last = node.schedule[-1] if node.schedule else None
        scored = []
        for lead in node.leads:
            score = lead.score * self._random.uniform(0.9, 1.1)
            if last is not None:
                if (
                    node.known.get((lead.kind, lead.target)) != lead.effect
                    and lead.tick >= node.report.since
                ):
                    score *= 3  # The retry or the fallback that masked the last fault.
                elif lead.tick < node.report.since:
                    score *= 0.6
                if _group(last.kind, last.target) == _group(lead.kind, lead.target):
                    score *= 1.5 if last.target[4:5] == lead.target[4:5] else 1.1
            scored.append((score, lead))
        scored.sort(key=lambda pair: -pair[0])
        top = max(1.0, scored[0][0] / 1.5) if scored else 1.0
        rank: Counter[Any] = Counter()
        for score, lead in scored:
            group = _group(lead.kind, lead.target)
            rank[group] += 1
            amounts = self._all(lead.amounts, lead.all_amounts)
            hit = Intervention(lead.kind, lead.target, next(amounts))
            yield Move(score / top / rank[group] ** 0.6, hit, lead.tick, group, None, amounts)
        for position, retunes in enumerate(() if node.retuned else node.report.retunes):
            if len(retunes) > 1:
                hit, amounts = node.schedule[position], iter(retunes)
                group = ("retune", _group(hit.kind, hit.target))
                yield Move(
                    0.35,
                    hit._replace(amount=next(amounts)),
                    node.ticks[position],
                    group,
                    position,
                    amounts,
                    1,
                )

    def _all(self, first: tuple[Any, ...], packed: Any) -> Iterator[Any]:
        yield from first
        options = unpack_amounts(packed)
        if len(options) > len(first):
            yield from self._random.sample(options, min(len(options), 40))

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        origin = self._origins.popleft()
        fresh, openings = self.sweep.take(task, outcome)
        if outcome.site_counts and (task.sample is not None or not task.schedule):
            self._sampler.note(outcome.site_counts)
        novelty = 0.0
        if fresh and outcome.leads is not None:
            report = Leads(*outcome.leads)
            novelty = self._novelty(report)
            node = self._node(task, outcome, report, origin, novelty, openings)
            if outcome.failed:
                self._failing.append(self._neighbours(node))
            else:
                self._root = self._root or node
                heapq.heappush(self._nodes, (-node.worth * 1.5, -next(self._serial), node))
            if len(self._nodes) > MAX_NODES:
                self._nodes = heapq.nsmallest(MAX_NODES // 2, self._nodes)
        if origin is not None:
            group = origin[1].group
            self._tries[group] += 1
            self._rewards[group] = self._rewards.get(group, 0.0) + min(1.0, 1.5 * novelty)
        return fresh

    def _novelty(self, report: Leads) -> float:
        novelty = 0.0
        for grade, features in enumerate(report.features):
            size = len(self._features)
            if size < MAX_FEATURES:
                self._features.update((grade, feature) for feature in features)
            if len(self._features) > size:
                novelty = max(novelty, NOVELTY[grade])
        return novelty

    def _node(
        self,
        task: Task,
        outcome: Outcome,
        report: Leads,
        origin: tuple[Node, Move] | None,
        novelty: float,
        openings: bytes | None,
    ) -> Node:
        leads = [Lead(*lead) for lead in report.leads]
        worth, known = max(novelty, 0.03), {}
        if origin is not None:
            parent, move = origin
            known = {(lead.kind, lead.target): lead.effect for lead in parent.leads}
            if any(
                lead.score > 0.4 and known.get((lead.kind, lead.target)) != lead.effect
                for lead in leads
                if lead.target[0] != "tick"
            ):
                worth = max(worth, 0.5 * parent.worth)  # Something took over: follow it.
            worth = max(worth, 0.2 * parent.worth * min(1.0, move.weight))
            usable = (*report.open_faults, -1)
            if report.since > 0:
                leads += [x for x in parent.leads if x.tick < report.since and x.fault in usable]
        elif task.sample is not None:
            worth *= 0.5
        retuned = (
            origin is not None
            and (origin[1].replaces is not None or origin[1].turn > 0)
            and not novelty
        )
        return Node(*outcome.world(task), worth, leads, known, report, openings, retuned)

    def _near_failure(self) -> Task | None:
        """With --all: how far does a failure reach, and what else fails beside it?"""
        while self._failing:
            if (task := next(self._failing[0], None)) is not None:
                self._failing.rotate(-1)
                return task
            self._failing.popleft()
        return None

    def _neighbours(self, node: Node) -> Iterator[Task]:
        moves: list[Iterator[tuple[Intervention, int, int | None]]] = []
        for position, (hit, tick) in enumerate(zip(node.schedule, node.ticks, strict=True)):
            options = unpack_amounts(node.report.ranges[position])
            if isinstance(options, range):
                moves.append(_nearby(hit, tick, position, options))
        if node.openings is not None:
            later = reversed(unpack(node.openings))
            moves.append((h, t, None) for opening in later for h, t in Opening(*opening).children())
        for lead in sorted(node.leads, key=lambda lead: lead.score)[:20]:
            if lead.tick < node.report.since and lead.kind != "choose":
                moves.append(
                    iter(
                        [(Intervention(lead.kind, lead.target, lead.amounts[-1]), lead.tick, None)]
                    )
                )
        for batch in itertools.zip_longest(*moves):
            for move in batch:
                if move is not None and (
                    task := self._task(node.schedule, node.ticks, *move, LEADS)
                ):
                    yield task

    def progress(self) -> dict[str, Any]:
        return self.sweep.progress()


_EARLY = ("guide",) * 3 + ("random",) + ("guide",) * 3 + ("root",) + ("guide",) * 3 + ("sweep",)
_MIDDLE = ("guide", "sweep", "guide", "random", "guide", "sweep")
_LATE = ("guide",) + ("sweep",) * 15 + ("random",) + ("sweep",) * 15


def _group(kind: str, target: Any) -> Any:
    match target[0]:
        case "message":
            return kind, target[3]
        case "output":
            return kind, target[2], target[4]
        case "point":
            return kind, target[3].partition("#")[0]
    return kind, target[-1]


def _nearby(
    hit: Intervention, tick: int, position: int, options: range
) -> Iterator[tuple[Intervention, int, int]]:
    for distance in range(1, 6):
        for amount in (hit.amount + distance, hit.amount - distance):
            if amount in options:
                yield hit._replace(amount=amount), tick, position


def _is_child(node: Node, move: Move) -> bool:
    """Whether the sweep would run this world anyway."""
    if move.replaces is not None or node.openings is None:
        return False
    if not node.children:
        for opening in map(Opening._make, unpack(node.openings)):
            node.children.setdefault((opening.kind, opening.target), []).append(opening)
    kind, target, amount = move.hit
    return any(
        opening.first <= move.tick <= opening.last and amount in unpack_amounts(opening.amounts)
        for opening in node.children.get((kind, target[3] if target[0] == "tick" else target), ())
    )
