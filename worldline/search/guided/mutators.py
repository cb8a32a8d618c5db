"""Generate the moves worth trying from a world: one fault, or several that work together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from random import Random
from typing import Any

from worldline.model.faults import KINDS, Impact
from worldline.model.targets import MessageTarget, TickTarget
from worldline.search.guided.candidates import Candidate, Candidates
from worldline.search.guided.lineage import MATTERS
from worldline.search.guided.moves import Move, inject_at
from worldline.search.guided.races import Race, best_within, independent
from worldline.search.substitutes import Placed

MAX_GOALS = 12
_WINDOWED = (Impact.DELAYS, Impact.REPEATS, Impact.STALLS)


def _classes(mutator: str, candidate: Candidate, detail: Hashable = None) -> tuple[Hashable, ...]:
    """List a move's classes, from the coarsest to the finest."""
    kind, target = candidate.kind, candidate.target
    where: Hashable
    what: Hashable
    if type(target) is MessageTarget:
        where, what = target.link, target.schema
    else:
        where = what = target.who if type(target) is TickTarget else getattr(target, "role", target)
    group = (mutator, kind, candidate.group, detail)
    return kind, mutator, (kind, what), candidate.subject, group, (group, where)


def _amounts(candidates: Candidates, candidate: Candidate, random: Random) -> Iterator[Any]:
    preferred = candidates.amounts(candidate)
    yield from preferred[1:]
    if len(candidate.options) > len(preferred):
        yield from random.sample(candidate.options, min(len(candidate.options), 40))


def _first_amount(candidates: Candidates, candidate: Candidate) -> Any:
    timed = KINDS[candidate.kind].lasting and candidate.impact is not Impact.KILLS
    return candidates.longest(candidate) if timed else candidates.amounts(candidate)[0]


def moves_from(candidates: Candidates, random: Random) -> Iterator[Move]:
    for candidate in candidates.best:
        amount, score = _first_amount(candidates, candidate), candidate.score
        matters = candidate.call >= 0 and candidates.weight[candidate.call] >= MATTERS
        if matters and candidate.is_on_message and candidates.room[-1] > 1:
            retry_moves = list(_RetryMoves(candidates, candidate))
            yield from retry_moves
            score *= 0.75 if any(move.classes[1] == "burst" for move in retry_moves) else 1.0
        rest = _amounts(candidates, candidate, random) if len(candidate.options) > 1 else None
        yield Move(score, (inject_at(candidate, amount),), _classes("one", candidate), rest=rest)
        if matters and candidate.impact in _WINDOWED and isinstance(candidate.options, range):
            yield from _inside_window(candidates, candidate, amount)
    if candidates.room[-1] > 1:
        yield from _cuts(candidates)


def _inside_window(candidates: Candidates, candidate: Candidate, longest: int) -> Iterator[Move]:
    """Try shorter amounts: some failures need one inside a window that the longest overshoots."""
    low = candidate.options[0]
    races = [race for race in candidates.races.of(candidate.call) if race.rival > 0]
    race = best_within(races, longest - 1, low - 1)
    if race.weight > 0.55:
        weight = 0.9 * race.weight * candidates.weight[candidate.call]
        yield Move(weight, (inject_at(candidate, race.ticks),), _classes("cross", candidate))
    if longest - low > 4:
        weight = candidate.score * (0.95 if candidates.room[-1] == 1 else 0.6)
        middle = inject_at(candidate, (low + longest + 1) // 2)
        yield Move(weight, (middle,), _classes("middle", candidate))


class _RetryMoves:
    """Moves that spend the budget on making one message, or its retry, as late as it can be."""

    def __init__(self, candidates: Candidates, candidate: Candidate) -> None:
        self.candidates, self.candidate, self.at = candidates, candidate, candidate.call
        self.room = candidates.room_for(candidate)
        self.amount = _first_amount(candidates, candidate)
        self.weight = candidates.weight[candidate.call]
        self.effect = candidates.lineage.answers.get(candidate.call, candidate.call)
        races = independent(candidates.races.of(self.effect), candidate.call)
        self.races = [race for race in races if race.rival >= 0]
        request, self.retry_ticks = candidates.retry(candidate.call) or (-1, 0)
        self.on_request = candidates.on_message.get(request, {})

    def __iter__(self) -> Iterator[Move]:
        impact = self.candidate.impact
        if impact is Impact.LOSES or (
            impact is Impact.DELAYS and Impact.LOSES not in self.candidates.on_message[self.at]
        ):
            yield from self._burst()
            yield from self._late_retry()

    def _repeated(self, count: int) -> tuple[Placed, ...]:
        return tuple(inject_at(self.candidate, self.amount, n) for n in range(count))

    def _move(self, mutator: str, share: float, race: Race, *added: Placed) -> Move:
        return Move(self.weight * share, added, _classes(mutator, self.candidate, race.rival))

    def _burst(self) -> Iterator[Move]:
        """Inject into a message and all its retries, since one retry would mask the fault."""
        if self.room > 1:
            race = best_within(self.races, self.room * self.retry_ticks)
            share = (1.05 if self.effect != self.at else 0.95) + 0.2 * race.weight
            if not self.retry_ticks:
                share = self.candidate.score / self.weight
            yield self._move("burst", share, race, *self._repeated(self.room))

    def _late_retry(self) -> Iterator[Move]:
        """Cause a retry, and then delay or drop the retry."""
        candidates, spare = self.candidates, self.candidates.room[-1] - 1
        timed = candidates.races.is_timed(self.effect)
        late = self.on_request.get(Impact.DELAYS) or self.on_request.get(Impact.REPEATS)
        if late is not None:
            count, extra = min(self.room, spare), candidates.longest(late)
            reach = count * self.retry_ticks + extra
            race = best_within(self.races, reach, max(extra, self.retry_ticks))
            share = max(0.6 if timed else 0.3, race.weight) * (
                0.9 if extra < self.retry_ticks else 1.2
            )
            added = (*self._repeated(count), inject_at(late, extra, count))
            yield self._move("late retry", share, race, *added)
        lost = self.on_request.get(Impact.LOSES)
        if lost is not None and self.effect != self.at and self.room > 1:
            race = best_within(self.races, self.room * self.retry_ticks, self.retry_ticks)
            retries = (inject_at(lost, None, n) for n in range(1, self.room))
            share = 1.1 * max(0.8 if timed else 0.3, race.weight)
            yield self._move("lost retry", share, race, *self._repeated(1), *retries)


def _cuts(candidates: Candidates) -> Iterator[Move]:
    """Inject into all the copies that one decision rests on, since one copy would mask a fault."""
    lineage, calls = candidates.lineage, candidates.calls
    copies: dict[Any, list[Candidate]] = defaultdict(list)
    for at, kinds in reversed(candidates.on_message.items()):
        candidate = kinds.get(Impact.LOSES) or kinds.get(Impact.DELAYS)
        if candidate and lineage.weight[at] >= MATTERS:
            began, hops = calls[lineage.origin[at]].tick, len(lineage.chain(at))
            copies[calls[at].schema, calls[at].subject, began, hops].append(candidate)
    goals = [at for at, decides in enumerate(lineage.deciding) if decides]
    for group in (group for group in copies.values() if len(group) > 1):
        room = candidates.room_for(group[0])
        # For each cut: its share of the weight, and whether it takes data from a decision.
        cuts = {
            tuple(range(size)): (0.65, False)
            for size in (min(room, len(group)), min(room, len(group)) - 1)
        }
        for goal in goals[:2] + goals[2:][-MAX_GOALS:]:
            cut = tuple(
                n
                for n, candidate in enumerate(group)
                if lineage.support[goal] >> candidate.call & 1
            )
            # What another chain of messages left behind is data. Without it the decision is
            # still made, but on something else.
            data = bool(cut) and lineage.origin[group[cut[0]].call] != lineage.origin[goal]
            share = (1.4 if data else 0.9) if len(cut) <= room else 0.6
            for part, value in ((cut[:room], (share, data)), (cut[:room][:-1], (0.6, False))):
                cuts[part] = max(cuts.get(part, value), value)
        for cut, (share, data) in cuts.items():
            if len(cut) > 1:
                added = tuple(inject_at(group[n], _first_amount(candidates, group[n])) for n in cut)
                weight = share * max(candidates.weight[group[n].call] for n in cut)
                yield Move(weight, added, _classes("cut", group[0], (data, len(cut))))
