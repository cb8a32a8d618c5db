"""Mutators: the moves that are worth trying from a world: one fault, or several that add up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from random import Random
from typing import Any

from worldline.model.faults import KINDS, Effect
from worldline.model.targets import MessageTarget, TickTarget
from worldline.search.guided.candidates import Candidate, Candidates
from worldline.search.guided.lineage import MATTERS
from worldline.search.guided.moves import Move, Strike, strike
from worldline.search.guided.races import Race, best_within, independent

MAX_GOALS = 12
_WINDOWED = (Effect.DELAYS, Effect.REPEATS, Effect.STALLS)


def _classes(mutator: str, candidate: Candidate, sort: Any = None) -> tuple[Any, ...]:
    kind, target = candidate.kind, candidate.target
    if type(target) is MessageTarget:
        place: Any = target.link
        group: Any = target.schema
    else:
        place = group = (
            target.who if type(target) is TickTarget else getattr(target, "role", target)
        )
    sort = (mutator, kind, candidate.sort, sort)
    return (
        kind,
        mutator,
        (kind, group),
        candidate.subject,
        sort,
        (sort, place),
    )


def _amounts(candidates: Candidates, candidate: Candidate, random: Random) -> Iterator[Any]:
    telling = candidates.amounts(candidate)
    yield from telling[1:]
    if len(candidate.options) > len(telling):
        yield from random.sample(candidate.options, min(len(candidate.options), 40))


def _first_amount(candidates: Candidates, candidate: Candidate) -> Any:
    timed = KINDS[candidate.kind].lasting and candidate.effect is not Effect.KILLS
    return candidates.longest(candidate) if timed else candidates.amounts(candidate)[0]


def moves_from(candidates: Candidates, random: Random) -> Iterator[Move]:
    for candidate in candidates.best:
        amount, score = _first_amount(candidates, candidate), candidate.score
        matters = candidate.act >= 0 and candidates.weight[candidate.act] >= MATTERS
        if matters and candidate.is_on_message and candidates.room[-1] > 1:
            pushes = list(_Pushes(candidates, candidate))
            yield from pushes
            score *= 0.75 if any(move.classes[1] == "burst" for move in pushes) else 1.0
        rest = _amounts(candidates, candidate, random) if len(candidate.options) > 1 else None
        yield Move(
            score,
            (strike(candidate, amount),),
            _classes("one", candidate),
            None,
            rest,
        )
        if matters and candidate.effect in _WINDOWED and isinstance(candidate.options, range):
            yield from _inside(candidates, candidate, amount)
    if candidates.room[-1] > 1:
        yield from _cuts(candidates)


def _inside(candidates: Candidates, candidate: Candidate, longest: int) -> Iterator[Move]:
    """Some failures need an amount inside a window, which the longest overshoots."""
    low = candidate.options[0]
    races = [race for race in candidates.races.of(candidate.act) if race.rival > 0]
    race = best_within(races, longest - 1, low - 1)
    if race.weight > 0.55:
        weight = 0.9 * race.weight * candidates.weight[candidate.act]
        yield Move(weight, (strike(candidate, race.ticks),), _classes("cross", candidate))
    if longest - low > 4:
        weight = candidate.score * (0.95 if candidates.room[-1] == 1 else 0.6)
        middle = strike(candidate, (low + longest + 1) // 2)
        yield Move(weight, (middle,), _classes("middle", candidate))


class _Pushes:
    """Ways to spend the whole budget on making one message, or its repeat, as late as it can be."""

    def __init__(self, candidates: Candidates, candidate: Candidate) -> None:
        self.candidates, self.candidate, self.at = candidates, candidate, candidate.act
        self.room, self.amount = (
            candidates.room_for(candidate),
            _first_amount(candidates, candidate),
        )
        self.weight = candidates.weight[candidate.act]
        self.effect = candidates.lineage.answers.get(candidate.act, candidate.act)
        races = independent(candidates.races.of(self.effect), candidate.act)
        self.races = [race for race in races if race.rival >= 0]
        request, self.patience = candidates.retry(candidate.act) or (-1, 0)
        self.on_request = candidates.on_message.get(request, {})

    def __iter__(self) -> Iterator[Move]:
        effect = self.candidate.effect
        if effect is Effect.LOSES or (
            effect is Effect.DELAYS and Effect.LOSES not in self.candidates.on_message[self.at]
        ):
            yield from self._burst()
            yield from self._late_retry()

    def _repeated(self, count: int) -> tuple[Strike, ...]:
        return tuple(self._again(self.candidate, self.amount, n) for n in range(count))

    def _again(self, candidate: Candidate, amount: Any, retry: int) -> Strike:
        return strike(
            candidate, amount, retry + self.candidates.skipped(candidate, retry * self.patience)
        )

    def _move(self, mutator: str, share: float, race: Race, *strikes: Strike) -> Move:
        return Move(self.weight * share, strikes, _classes(mutator, self.candidate, race.rival))

    def _burst(self) -> Iterator[Move]:
        """One retry masks a fault, so strike them all at once. If none comes, it is free."""
        if self.room > 1:
            race = best_within(self.races, self.room * self.patience)
            share = (1.05 if self.effect != self.at else 0.95) + 0.2 * race.weight
            if not self.patience:
                share = self.candidate.score / self.weight
            yield self._move("burst", share, race, *self._repeated(self.room))

    def _late_retry(self) -> Iterator[Move]:
        """Cause a retry, and hold that up."""
        candidates, spare = self.candidates, self.candidates.room[-1] - 1
        timed = candidates.races.is_timed(self.effect)
        late = self.on_request.get(Effect.DELAYS) or self.on_request.get(Effect.REPEATS)
        if late is not None:
            count, extra = min(self.room, spare), candidates.longest(late)
            reach = count * self.patience + extra
            race = best_within(self.races, reach, max(extra, self.patience))
            share = max(0.3, 0.6 * timed, race.weight) * (0.9 if extra < self.patience else 1.2)
            strikes = (*self._repeated(count), self._again(late, extra, count))
            yield self._move("late retry", share, race, *strikes)
        lost = self.on_request.get(Effect.LOSES)
        if lost is not None and self.effect != self.at and self.room > 1:
            race = best_within(self.races, self.room * self.patience, self.patience)
            retries = (self._again(lost, None, n) for n in range(1, self.room))
            share = 1.1 * max(0.3, 0.8 * timed, race.weight)
            yield self._move("lost retry", share, race, *self._repeated(1), *retries)


def _cuts(candidates: Candidates) -> Iterator[Move]:
    """Copies mask a fault too: strike together those that one decision rests on."""
    lineage, acts = candidates.lineage, candidates.acts
    copies: dict[Any, list[Candidate]] = defaultdict(list)
    for at, kinds in reversed(candidates.on_message.items()):
        if (candidate := kinds.get(Effect.LOSES) or kinds.get(Effect.DELAYS)) and lineage.weight[
            at
        ] >= MATTERS:
            began = acts[lineage.origin[at]].tick
            copies[acts[at].schema, acts[at].subject, began, len(lineage.chain(at))].append(
                candidate
            )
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
                n for n, candidate in enumerate(group) if lineage.support[goal] >> candidate.act & 1
            )
            # What another chain of messages left behind is data. Without it the decision is
            # still made, but on something else.
            data = bool(cut) and lineage.origin[group[cut[0]].act] != lineage.origin[goal]
            share = (1.4 if data else 0.9) if len(cut) <= room else 0.6
            for part, value in ((cut[:room], (share, data)), (cut[:room][:-1], (0.6, False))):
                cuts[part] = max(cuts.get(part, value), value)
        for cut, (share, data) in cuts.items():
            if len(cut) > 1:
                strikes = tuple(strike(group[n], _first_amount(candidates, group[n])) for n in cut)
                weight = share * max(candidates.weight[group[n].act] for n in cut)
                yield Move(weight, strikes, _classes("cut", group[0], (data, len(cut))))
