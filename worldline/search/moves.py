"""The worlds that guided search might try next from one that it has run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

from worldline.model.interventions import Intervention, Schedule, Target
from worldline.search.tasks import Lead, Leads, Opening, unpack, unpack_amounts

Strike = tuple[Intervention, int]  # And the earliest tick at which it can apply.


@dataclass(slots=True)
class Move:
    weight: float
    strikes: tuple[Strike, ...]
    group: Any  # Moves of one group tend to fare alike.
    replaces: int | None = None  # The position of the intervention that it retunes.
    rest: Iterator[Any] | None = None  # The amounts to try after this one.
    turn: int = 0

    def following(self) -> Move | None:
        """The same place, with the next amount."""
        for amount in self.rest or ():
            (hit, tick), turn = self.strikes[0], self.turn + 1
            decay = 0.8 if hit.kind == "choose" else 0.45 if turn == 1 else turn / (turn + 1.5)
            strikes = ((hit._replace(amount=amount), tick),)
            return Move(self.weight * decay, strikes, self.group, self.replaces, self.rest, turn)
        return None


@dataclass(slots=True)
class Node:
    schedule: Schedule
    ticks: tuple[int, ...]
    report: Leads
    leads: list[Lead]  # Scored in the light of what its last fault changed.
    openings: bytes | None
    worth: float = 1.0
    retuned: bool = False
    moves: list[tuple[float, int, Move]] | None = None
    tries: int = 0
    _children: dict[Any, list[Opening]] = field(default_factory=dict)

    def has_child(self, move: Move) -> bool:
        """Whether the sweep would run this move's world anyway."""
        if move.replaces is not None or self.openings is None or len(move.strikes) != 1:
            return False
        if not self._children:
            for opening in map(Opening._make, unpack(self.openings)):
                self._children.setdefault((opening.kind, opening.target), []).append(opening)
        (kind, target, amount), tick = move.strikes[0]
        return any(
            opening.first <= tick <= opening.last and amount in unpack_amounts(opening.amounts)
            for opening in self._children.get(
                (kind, target[3] if target[0] == "tick" else target), ()
            )
        )


def group_of(kind: str, target: Target) -> Any:
    match target[0]:
        case "message":
            return kind, target[3]
        case "output":
            return kind, target[2], target[4]
        case "point":
            return kind, target[3].partition("#")[0]
    return kind, target[-1]


def _strike(lead: Lead, amount: Any) -> Strike:
    return Intervention(lead.kind, lead.target, amount), lead.tick


def _room(node: Node, lead: Lead) -> int:
    return 1 if lead.fault < 0 else min(node.report.room[lead.fault], node.report.room[-1])


def _with_retries(lead: Lead, amount: Any, count: int) -> tuple[Strike, ...]:
    """A message and the next ones at its address. Those that are never sent find no target."""
    *address, nth = lead.target
    return tuple(_strike(lead._replace(target=(*address, nth + n)), amount) for n in range(count))


def _can_repeat(lead: Lead) -> bool:
    return lead.target[0] == "message" and lead.kind in ("drop", "delay")


def _amounts(lead: Lead, random: Random, longest_first: bool) -> Iterator[Any]:
    yield from lead.amounts if longest_first else (*lead.amounts[1::-1], *lead.amounts[2:])
    options = unpack_amounts(lead.all_amounts)
    if len(options) > len(lead.amounts):
        yield from random.sample(options, min(len(options), 40))


def moves_from(node: Node, random: Random) -> Iterator[Move]:
    groups: dict[Any, list[tuple[float, Lead]]] = defaultdict(list)
    for lead in node.leads:
        groups[group_of(lead.kind, lead.target)].append(
            (lead.score * random.uniform(0.9, 1.1), lead)
        )
    top = max([1.5, *(lead.score for lead in node.leads)]) / 1.5
    kinds: Counter[str] = Counter()
    for members in groups.values():
        members.sort(key=lambda pair: -pair[0])
    for group, members in sorted(groups.items(), key=lambda item: -item[1][0][0]):
        kinds[group[0]] += 1
        scale = top * kinds[group[0]] ** 0.2  # So that each kind of fault gets an early turn.
        links: Counter[Any] = Counter()
        for score, lead in members:
            link = lead.target[1:3] if lead.target[0] == "message" else None
            links[link] += 1
            weight = score / scale / links[link] ** 0.7 / (list(links).index(link) + 1) ** 0.3
            # Some failures need an amount inside a window, which the longest overshoots.
            amounts = _amounts(
                lead, random, longest_first=lead is members[0][1] or random.random() < 0.8
            )
            first = next(amounts)
            if _can_repeat(lead) and _room(node, lead) > 1:
                # One retry masks a fault, so strike them all at once. If none comes, it is free.
                yield Move(weight, _with_retries(lead, first, _room(node, lead)), group)
                weight *= 0.7
            yield Move(weight, (_strike(lead, first),), group, None, amounts)
        # Copies mask a fault too: strike together those that support one decision.
        copies: dict[Any, list[Lead]] = defaultdict(list)
        for _, lead in members:
            if lead.target[0] == "message":
                copies[lead.target[4:], lead.goal].append(lead)
        for rank, leads in enumerate((same for same in copies.values() if len(same) > 1), 1):
            most = min(len(leads), _room(node, leads[0]))
            for count in (n for n in (most, most - 1) if n > 1):
                boost = (1.25 if count == len(leads) else 0.7) * (0.5 if node.schedule else 1.0)
                weight = boost * leads[0].score / scale / rank**0.5
                yield Move(weight, tuple(_strike(x, x.amounts[0]) for x in leads[:count]), group)
    if len(node.schedule) > 1 and not node.report.room[-1] and not node.retuned:
        # It did something strange with its whole budget. Perhaps it can with less.
        yield Move(0.2, (), "fewer", len(node.schedule) - 1)
    for position, retunes in enumerate(() if node.retuned else node.report.retunes):
        if len(retunes) > 1:
            hit = node.schedule[position]
            strikes = ((hit._replace(amount=retunes[1]), node.ticks[position]),)
            yield Move(
                0.7,
                strikes,
                ("retune", group_of(hit.kind, hit.target)),
                position,
                iter(retunes[2:]),
                1,
            )


def leap(node: Node, random: Random, promise: Callable[[Any], float]) -> Move | None:
    """Spend the rest of the budget at once, at random, on what matters and lies close together.

    This is for faults that show nothing until they meet.
    """
    leads = node.leads
    sizes = Counter(group_of(lead.kind, lead.target) for lead in leads)
    groups = [group_of(lead.kind, lead.target) for lead in leads]
    weights = [
        x.score**2 * promise(g) / sizes[g] ** 0.5 for x, g in zip(leads, groups, strict=True)
    ]
    ticks = sorted({lead.tick for lead in leads})
    rank = {tick: position for position, tick in enumerate(ticks)}
    *room, total = node.report.room
    if total > 3:
        total = min(total, random.choice((2, 3, 3, 4, 5, total)))
    strikes: dict[Target, Strike] = {}
    for _ in range(total + sum(lead.fault < 0 for lead in leads)):
        for position, lead in enumerate(leads):
            if lead.target in strikes or (lead.fault >= 0 and not (total and room[lead.fault])):
                weights[position] = 0.0
        if not any(weights):
            break
        lead = random.choices(leads, weights)[0]
        amount, count = _some_amount(lead, random, node.report.room[-1] > 1), 1
        if lead.fault >= 0:
            if _can_repeat(lead) and random.random() < 0.3:
                count = random.randint(1, min(total, room[lead.fault]))
            room[lead.fault] -= count
            total -= count
        for strike in _with_retries(lead, amount, count) if count > 1 else [_strike(lead, amount)]:
            strikes[strike[0].target] = strike
        weights = [w * _closeness(lead, x, rank) for w, x in zip(weights, leads, strict=True)]
    return Move(0.5, tuple(strikes.values()), None) if strikes else None


def _some_amount(lead: Lead, random: Random, favours_longest: bool) -> Any:
    draw = random.uniform(0.0 if favours_longest else 0.4, 1.0)
    options: Sequence[Any] = lead.amounts if draw < 0.6 else unpack_amounts(lead.all_amounts)
    return lead.amounts[0] if draw < 0.4 and lead.fault >= 0 else random.choice(options)


def _closeness(a: Lead, b: Lead, rank: dict[int, int]) -> float:
    copies = a.target[0] == "message" and a.target[3:] == b.target[3:]
    return (4.0 if copies else 1.0) + 4.0 / (1 + abs(rank[a.tick] - rank[b.tick]) / 2)


def neighbours(node: Node) -> Iterator[Move]:
    """Of a failing world: nearby amounts, and one fault more."""
    for distance in range(1, 6):
        for position, (hit, tick) in enumerate(zip(node.schedule, node.ticks, strict=True)):
            options = unpack_amounts(node.report.ranges[position])
            for sign in (1, -1) if isinstance(options, range) else ():
                if (amount := hit.amount + sign * distance) in options:
                    yield Move(0.0, ((hit._replace(amount=amount), tick),), None, position)
    for lead in sorted(node.leads, key=lambda lead: (-lead.tick, lead.score)):
        for amount in lead.amounts if lead.fault >= 0 else ():
            yield Move(0.0, (_strike(lead, amount),), None)
