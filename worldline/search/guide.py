"""Guided search: the complete sweep, with most turns given to the likeliest next world.

The guide only changes the order. It may forget any lead, because every world that it runs
leaves its children with the sweep.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, deque
from collections.abc import Iterator
from random import Random
from typing import Any

from worldline.model.interventions import Intervention, count_faults
from worldline.search.cover import Cover
from worldline.search.family import struck_roles
from worldline.search.moves import Move, Node, leap, moves_from, neighbours
from worldline.search.sampler import RandomSearch
from worldline.search.space import SpaceFor
from worldline.search.tasks import LEADS, OPENINGS, Lead, Leads, Outcome, Task

MAX_NODES = 1_000
MAX_FEATURES = 500_000
SMALL_FRONTIER = 150  # Below this the sweep is nearly done, and a jump may only repeat its work.

# Whose turn it is. The longer that guidance has found nothing, the more turns go to the sweep.
# "root" tries one fault alone; "random" is there for failures that the heuristics miss.
_TURNS = (
    (24, "root root root random best leap root best leap best root leap".split()),
    (600, "best leap best leap root best leap random best leap sweep".split()),
    (5_000, "best leap sweep leap sweep random sweep".split()),
    (1 << 62, ["best", "leap", "random", *["sweep"] * 60]),
)

Origin = tuple[Node, Move]


class Guided:
    def __init__(self, seed: int, space_for: SpaceFor) -> None:
        self.cover = Cover(space_for)
        self.sweep = self.cover.sweep
        self._random = Random(seed)
        self._sampler = RandomSearch(seed)
        self._serial = itertools.count()
        self._nodes: list[tuple[float, int, Node]] = []
        self._root: Node | None = None
        self._origins: deque[Origin | None] = deque()  # Of the tasks in flight.
        self._usual: set[tuple[int, int]] = set()  # The baseline's features.
        self._features: Counter[tuple[int, int]] = Counter()
        self._variety: Counter[int] = Counter()
        self._tries: Counter[Any] = Counter()
        self._rewards: dict[Any, float] = {}
        self._failing: deque[tuple[Node, Iterator[Move]]] = deque(maxlen=MAX_NODES)
        self._turn = self._repeats = 0
        self._deep = False

    def propose(self) -> Task | None:
        if self._root is not None and self.cover.is_complete():
            return None
        found = self._guided() if self._root is not None else None
        origin, task = found or (None, self.cover.propose())
        if task is None:
            return None
        self._turn += 1
        self._origins.append(origin)
        return task._replace(detail=LEADS) if self._turn == 1 else task

    def _guided(self) -> tuple[Origin | None, Task] | None:
        assert self._root is not None
        turn = self._turn
        if self._failing:
            if turn % 2 and (found := self._near_failure()):
                return found
            turn //= 2
        pattern = next(pattern for until, pattern in _TURNS if turn < until)
        who = pattern[turn % len(pattern)]
        if who == "sweep":
            return None
        # In a space that is running out, a draw at random mostly repeats a world.
        draws = self._roomy() and (
            self._repeats < 8 or self.sweep.pending > 100 * turn or self._repeats * 200 < turn
        )
        if who == "random" and draws:
            sample = Task((), (), OPENINGS, self._sampler.sample())
            return None, self.cover.issue(sample)
        if who in ("leap", "random") and draws and (found := self._leap()):
            return found
        return (self._next_from(self._root) if who == "root" else None) or self._best()

    def _roomy(self) -> bool:
        return (self._deep and self._turn < 30) or self.sweep.pending > SMALL_FRONTIER + self._turn

    def _leap(self) -> tuple[Origin, Task] | None:
        node, random = self._root, self._random
        assert node is not None
        if random.random() < 0.5:
            some = [
                n for _, _, n in random.sample(self._nodes, min(len(self._nodes), 12)) if n.leads
            ]
            node = random.choices(some, [n.worth**2 for n in some])[0] if some else node
        for _ in range(3):
            move = leap(node, random, self._promise)
            if move is not None and (task := self._task(node, move, OPENINGS)):
                return (node, move), task
        return None

    def _best(self) -> tuple[Origin, Task] | None:
        nodes = self._nodes
        while nodes:
            _, serial, node = heapq.heappop(nodes)
            move = self._peek(node)
            if move is None:
                continue
            priority = (
                node.worth
                * self._value(move)
                / (1 + node.tries / (3 if node.schedule else 10)) ** 0.8
            )
            outranked = bool(nodes) and priority < -nodes[0][0]
            heapq.heappush(nodes, (-priority, serial, node))
            if not outranked and (found := self._next_from(node)):
                return found
        return None

    def _promise(self, group: Any) -> float:
        """Less for a group whose moves have changed nothing that matters."""
        return max(0.3, (3 + self._rewards.get(group, 0.0)) / (3 + self._tries[group]))

    def _value(self, move: Move) -> float:
        return move.weight * self._promise(move.group)

    def _peek(self, node: Node) -> Move | None:
        if node.moves is None:
            node.moves = [
                (-m.weight, next(self._serial), m) for m in moves_from(node, self._random)
            ]
            heapq.heapify(node.moves)
        moves = node.moves
        while moves:
            stated, serial, move = moves[0]
            value = self._value(move)
            if value >= -stated * 0.9:
                return move
            heapq.heapreplace(moves, (-value, serial, move))
        return None

    def _next_from(self, node: Node) -> tuple[Origin, Task] | None:
        while (move := self._peek(node)) is not None:
            assert node.moves is not None
            heapq.heappop(node.moves)
            if not self._roomy() and not node.has_child(move):
                continue
            if (following := move.following()) is not None:
                heapq.heappush(node.moves, (-following.weight, next(self._serial), following))
            # A world with no budget left has no leads, and is read only while that may retune it.
            spent = count_faults(hit for hit, _ in move.strikes[:1]) >= node.report.room[-1] > 0
            fresh_look = self._turn < 60 and not move.turn
            detail = (
                OPENINGS
                if move.strikes and (spent or move.replaces is not None) and not fresh_look
                else LEADS
            )
            if task := self._task(node, move, detail):
                node.tries += 1
                return (node, move), task
        return None

    def _near_failure(self) -> tuple[Origin, Task] | None:
        """With --all: how far does a failure reach, and what else fails beside it?"""
        while self._failing:
            node, moves = self._failing[0]
            for move in moves:
                if task := self._task(node, move, LEADS):
                    self._failing.rotate(-1)
                    return (node, move), task
            self._failing.popleft()
        return None

    def _task(self, node: Node, move: Move, detail: int) -> Task | None:
        first = min((tick for _, tick in move.strikes), default=node.ticks[-1] if node.ticks else 0)
        pairs = zip(node.schedule, node.ticks, strict=True)
        kept = [pair for position, pair in enumerate(pairs) if position != move.replaces]
        struck = {hit.target for hit, _ in kept}
        if any(hit.target in struck for hit, _ in move.strikes):
            return None
        # What came after the change may now come at another time, but no sooner than it.
        schedule, ticks = zip(
            *((hit, min(t, first)) for hit, t in (*kept, *move.strikes)), strict=True
        )
        if (
            len(move.strikes) > 1
            and move.group is not None
            and self.sweep.has_run(schedule[: len(kept) + 1])
        ):
            if move.strikes[0][0].target[:-1] == move.strikes[1][0].target[:-1]:
                return None  # Its first strike has been tried alone, and led to any retry.
        if not self.sweep.claim(schedule):
            return None
        return self.cover.issue(Task(schedule, ticks, detail, guess=True))

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        origin = self._origins.popleft()
        fresh = self.cover.absorb(task, outcome)
        openings = outcome.family and outcome.family[0]
        if outcome.site_counts:
            self._sampler.note(outcome.site_counts)
        self._repeats += not fresh
        if not fresh or outcome.leads is None:
            return fresh
        report = Leads(*outcome.leads)
        node = Node(*outcome.world(task), report, [Lead(*lead) for lead in report.leads], openings)
        if origin is None:
            self._usual = {(kind, which) for kind, which, _ in report.features}
            self._root = node
            self._deep = max(1, self.sweep.pending) ** min(report.room[-1], 4) > 500
        else:
            self._appraise(node, *origin)
        if outcome.failed:
            self._failing.append((node, neighbours(node)))
        else:
            heapq.heappush(self._nodes, (-node.worth * 1.5, -next(self._serial), node))
        if len(self._nodes) > MAX_NODES:
            self._nodes = heapq.nsmallest(MAX_NODES // 2, self._nodes)
        return fresh

    def _appraise(self, node: Node, parent: Node, move: Move) -> None:
        """Score a world by how strangely it behaved, and its leads by what its fault changed."""
        report, strangeness = node.report, self._strangeness(node.report, parent.report)
        self._tries[move.group] += 1
        self._rewards[move.group] = self._rewards.get(move.group, 0.0) + min(1.0, 2 * strangeness)
        if not move.strikes:  # It is its parent, with a fault to spare.
            strangeness = max(strangeness, parent.worth)
        hit = move.strikes[0][0] if move.strikes else parent.schedule[-1]
        assert self._root is not None
        before = parent.leads or self._root.leads  # A world with no budget left has none.
        effects = {lead.effect for lead in before}
        known = {(lead.kind, lead.target): lead.effect for lead in before}
        leads, followed = [], 0.0
        for lead in node.leads:
            timed = lead.target[0] == "tick"
            if (
                lead.effect in effects
                if timed
                else known.get((lead.kind, lead.target)) == lead.effect
            ):
                score = lead.score * _kinship(hit, lead)
            else:  # The retry or the fallback that masked the last fault.
                akin = lead.effect not in effects or _kinship(hit, lead) > 0.3
                score = max(lead.score, 0.6 * akin * min(1.0, move.weight))
                score, followed = 1.5 * score, max(followed, score)
            leads.append(lead._replace(score=score))
        if report.since > 0:
            for lead in before:
                if lead.tick < report.since and (lead.fault < 0 or report.room[lead.fault]):
                    leads.append(
                        lead._replace(score=0.8 * min(lead.score, 1.0) * _kinship(hit, lead))
                    )
        node.leads = leads
        node.worth = max(
            0.75 * strangeness,
            0.45 * followed * parent.worth**0.5,
            0.15 * parent.worth * min(1.0, move.weight),
            0.01,
        )
        node.retuned = bool(move.strikes) and (move.replaces is not None or move.turn > 0)

    def _strangeness(self, report: Leads, parent: Leads) -> float:
        """Rare features count most; but not those of a kind, like a timestamp, that always vary."""
        inherited = {(kind, which) for kind, which, _ in parent.features}
        scores = []
        for kind, which, weight in report.features:
            key = (kind, which)
            if key not in self._usual and (
                key in self._features or len(self._features) < MAX_FEATURES
            ):
                self._variety[kind] += key not in self._features
                self._features[key] += 1
                score = weight / self._features[key] ** 0.5 / self._variety[kind] ** 0.25
                scores.append(0.5 * score if key in inherited else score)
        return min(1.0, sum(s / 2**n for n, s in enumerate(heapq.nlargest(3, scores))))

    def progress(self) -> dict[str, Any]:
        return self.cover.progress()


def _kinship(hit: Intervention, lead: Lead) -> float:
    """For a lead that `hit` left as it was: two faults with nothing in common seldom add up."""
    if lead.kind == "choose" or hit.kind in ("choose", "skew"):
        return 1.0
    if lead.target[0] == hit.target[0] == "message":
        same_subject = lead.target[4] == hit.target[4]
        if same_subject and lead.target[3] == hit.target[3]:
            return 0.9  # A copy of it, on another link.
        return 0.4 if same_subject else 0.2
    # A crash or a pause matters most to the traffic of the role that it strikes.
    return 1.1 if _roles(hit) & _roles(Intervention(lead.kind, lead.target)) else 0.3


def _roles(hit: Intervention) -> set[str | None]:
    form = hit.target[0]
    if form == "tick":
        return set(struck_roles(hit.kind, hit.target[3]))
    return {
        hit.role,
        hit.target[1] if form == "message" else hit.target[3] if form == "output" else hit.role,
    } - {None}
