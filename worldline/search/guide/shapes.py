"""The shapes of move that are worth trying from a world: one fault, or several that add up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from random import Random
from typing import Any

from worldline.model.interventions import LASTING_KINDS
from worldline.search.guide.leads import Lead, Leads
from worldline.search.guide.lineage import MATTERS
from worldline.search.guide.moves import Move, Strike, strike
from worldline.search.guide.races import Race, best_within, independent

MAX_GOALS = 12


def _classes(shape: str, lead: Lead, sort: Any = None) -> tuple[Any, ...]:
    kind, target = lead.kind, lead.target
    form = target[0]
    place = target[1:3] if form == "message" else target[3] if form == "tick" else target[1]
    sort = (shape, kind, lead.sort, sort)
    return (
        kind,
        shape,
        (kind, target[3] if form == "message" else place),
        lead.subject,
        sort,
        (sort, place),
    )


def _amounts(leads: Leads, lead: Lead, random: Random) -> Iterator[Any]:
    telling = leads.amounts(lead)
    yield from telling[1:]
    if len(lead.options) > len(telling):
        yield from random.sample(lead.options, min(len(lead.options), 40))


def _first_amount(leads: Leads, lead: Lead) -> Any:
    timed = lead.kind in LASTING_KINDS and lead.kind != "crash"
    return leads.longest(lead) if timed else leads.amounts(lead)[0]


def moves_from(leads: Leads, random: Random) -> Iterator[Move]:
    for lead in leads.best:
        amount, score = _first_amount(leads, lead), lead.score
        matters = lead.act >= 0 and leads.weight[lead.act] >= MATTERS
        if matters and lead.target[0] == "message" and leads.room[-1] > 1:
            pushes = list(_Pushes(leads, lead))
            yield from pushes
            score *= 0.75 if any(move.classes[1] == "burst" for move in pushes) else 1.0
        rest = _amounts(leads, lead, random) if len(lead.options) > 1 else None
        yield Move(score, (strike(lead, amount),), _classes("one", lead), None, rest, lead.options)
        if matters and lead.kind in ("delay", "duplicate", "pause"):
            yield from _inside(leads, lead, amount)
    if leads.room[-1] > 1:
        yield from _cuts(leads)


def _inside(leads: Leads, lead: Lead, longest: int) -> Iterator[Move]:
    """Some failures need an amount inside a window, which the longest overshoots."""
    low, options = lead.options[0], lead.options
    races = [race for race in leads.races.of(lead.act) if race.rival > 0]
    race = best_within(races, longest - 1, low - 1)
    if race.weight > 0.55:
        weight = 0.9 * race.weight * leads.weight[lead.act]
        yield Move(weight, (strike(lead, race.ticks),), _classes("cross", lead), options=options)
    if longest - low > 4:
        weight = lead.score * (0.95 if leads.room[-1] == 1 else 0.6)
        middle = strike(lead, (low + longest + 1) // 2)
        yield Move(weight, (middle,), _classes("middle", lead), options=options)


class _Pushes:
    """Ways to spend the whole budget on making one message, or its repeat, as late as it can be."""

    def __init__(self, leads: Leads, lead: Lead) -> None:
        self.leads, self.lead, self.at = leads, lead, lead.act
        self.room, self.amount = leads.room_for(lead), _first_amount(leads, lead)
        self.weight = leads.weight[lead.act] * 1.15 ** lead.sort[-1]
        self.effect = leads.lineage.answers.get(lead.act, lead.act)
        races = independent(leads.races.of(self.effect), lead.act)
        self.races = [race for race in races if race.rival >= 0]
        request, self.patience = leads.retry(lead.act) or (-1, 0)
        self.on_request = leads.on_message.get(request, {})

    def __iter__(self) -> Iterator[Move]:
        kind = self.lead.kind
        if kind == "drop" or (kind == "delay" and "drop" not in self.leads.on_message[self.at]):
            yield from self._burst()
            yield from self._late_retry()
        if kind == "delay":
            yield from self._slow_path()
            yield from self._silence()

    def _repeated(self, count: int) -> tuple[Strike, ...]:
        return tuple(self._again(self.lead, self.amount, n) for n in range(count))

    def _again(self, lead: Lead, amount: Any, retry: int) -> Strike:
        return strike(lead, amount, retry + self.leads.skipped(lead, retry * self.patience))

    def _move(self, shape: str, share: float, race: Race, *strikes: Strike) -> Move:
        return Move(self.weight * share, strikes, _classes(shape, self.lead, race.rival))

    def _burst(self) -> Iterator[Move]:
        """One retry masks a fault, so strike them all at once. If none comes, it is free."""
        if self.room > 1:
            race = best_within(self.races, self.room * self.patience)
            share = (1.05 if self.effect != self.at else 0.95) + 0.2 * race.weight
            if not self.patience:
                share = self.lead.score / self.weight
            yield self._move("burst", share, race, *self._repeated(self.room))

    def _late_retry(self) -> Iterator[Move]:
        """Cause a retry, and hold that up."""
        leads, spare = self.leads, self.leads.room[-1] - 1
        timed = leads.races.is_timed(self.effect)
        late = self.on_request.get("delay") or self.on_request.get("duplicate")
        if late is not None:
            count, extra = min(self.room, spare), leads.longest(late)
            reach = count * self.patience + extra
            race = best_within(self.races, reach, max(extra, self.patience))
            share = max(0.3, 0.6 * timed, race.weight) * (0.9 if extra < self.patience else 1.2)
            strikes = (*self._repeated(count), self._again(late, extra, count))
            yield self._move("late retry", share, race, *strikes)
        lost = self.on_request.get("drop")
        if lost is not None and self.effect != self.at and self.room > 1:
            race = best_within(self.races, self.room * self.patience, self.patience)
            retries = (self._again(lost, None, n) for n in range(1, self.room))
            share = 1.1 * max(0.3, 0.8 * timed, race.weight)
            yield self._move("lost retry", share, race, *self._repeated(1), *retries)

    def _slow_path(self) -> Iterator[Move]:
        """Delay each hop that leads to it."""
        leads = self.leads
        hops = (leads.on_message.get(hop, {}).get("delay") for hop in leads.lineage.chain(self.at))
        chain = [hop for hop in hops if hop is not None][: self.room]
        if len(chain) > 1:
            reach = sum(map(leads.longest, chain))
            races = independent(leads.races.own(self.at), self.at)
            race = best_within(races, reach, self.amount)
            share = max(0.5 * leads.races.is_timed(self.at), 0.1, race.weight)
            strikes = (strike(hop, leads.longest(hop)) for hop in reversed(chain))
            yield self._move("slow path", share * (0.6 if race.rival < 0 else 1.0), race, *strikes)

    def _silence(self) -> Iterator[Move]:
        """Delay it, and lose the retries or renewals that would make up for that."""
        lost = self.on_request.get("drop")
        if lost is not None:
            count = min(self.leads.room_for(lost), self.leads.room[-1] - 1)
            retries = (self._again(lost, None, n + 1) for n in range(count))
            share = 0.9 if self.leads.acts[self.at].reads_clock else 0.5
            yield self._move("silence", share, Race(0, 0.0, 0), *self._repeated(1), *retries)


def _cuts(leads: Leads) -> Iterator[Move]:
    """Copies mask a fault too: strike together those that one decision rests on."""
    lineage, acts = leads.lineage, leads.acts
    copies: dict[Any, list[Lead]] = defaultdict(list)
    for at, kinds in reversed(leads.on_message.items()):
        if (lead := kinds.get("drop") or kinds.get("delay")) and lineage.weight[at] >= MATTERS:
            began = acts[lineage.origin[at]].tick
            copies[acts[at].schema, acts[at].subject, began, len(lineage.chain(at))].append(lead)
    goals = [at for at, decides in enumerate(lineage.deciding) if decides]
    for group in (group for group in copies.values() if len(group) > 1):
        room = leads.room_for(group[0])
        # For each cut: its share of the weight, and whether it takes data from a decision.
        cuts = {
            tuple(range(size)): (0.65, False)
            for size in (min(room, len(group)), min(room, len(group)) - 1)
        }
        for goal in goals[:2] + goals[2:][-MAX_GOALS:]:
            cut = tuple(n for n, lead in enumerate(group) if lineage.support[goal] >> lead.act & 1)
            # What another chain of messages left behind is data. Without it the decision is
            # still made, but on something else.
            data = bool(cut) and lineage.origin[group[cut[0]].act] != lineage.origin[goal]
            share = (1.4 if data else 0.9) if len(cut) <= room else 0.6
            for part, value in ((cut[:room], (share, data)), (cut[:room][:-1], (0.6, False))):
                cuts[part] = max(cuts.get(part, value), value)
        for cut, (share, data) in cuts.items():
            if len(cut) > 1:
                strikes = tuple(strike(group[n], _first_amount(leads, group[n])) for n in cut)
                weight = share * max(leads.weight[group[n].act] for n in cut)
                yield Move(weight, strikes, _classes("cut", group[0], (data, len(cut))))
