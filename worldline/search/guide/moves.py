"""The worlds that guided search might try next from one that it has run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from worldline.model.interventions import Intervention
from worldline.search.guide.leads import Lead, Leads
from worldline.search.guide.lineage import MATTERS
from worldline.search.guide.races import best_within

Strike = tuple[Intervention, int]  # And the earliest tick at which it can apply.

MAX_LEADS = 200
MAX_GOALS = 12


@dataclass(slots=True)
class Move:
    weight: float
    strikes: tuple[Strike, ...]
    # Ever finer classes that it belongs to. Each move tried makes its classmates less urgent.
    classes: tuple[Any, ...] = ()
    replaces: int | None = None  # The position of the intervention that it retunes or leaves out.
    rest: Iterator[Any] | None = None  # The amounts to try after this one.
    turn: int = 0

    def following(self) -> Move | None:
        """The same place, with the next amount."""
        for amount in self.rest or ():
            (hit, tick), turn = self.strikes[0], self.turn + 1
            strikes = ((hit._replace(amount=amount), tick),)
            weight = self.weight * (1.0 if hit.kind == "choose" else 0.9)
            return Move(weight, strikes, self.classes, self.replaces, self.rest, turn)
        return None


def strike(lead: Lead, amount: Any, retries: int = 0) -> Strike:
    """With `retries`, a later message at the same address. One never sent finds no target."""
    target = (*lead.target[:-1], lead.target[-1] + retries) if retries else lead.target
    return Intervention(lead.kind, target, amount), lead.tick


def _classes(shape: str, lead: Lead, sort: Any = None) -> tuple[Any, ...]:
    kind, target = (shape, lead.kind), lead.target
    form = target[0]
    place = target[1:3] if form == "message" else target[3] if form == "tick" else target[1]
    sort = (kind, lead.sort, sort)
    return kind, (kind, target[3] if form == "message" else None), sort, (sort, place)


def _amounts(leads: Leads, lead: Lead, random: Random) -> Iterator[Any]:
    telling = leads.amounts(lead)
    yield from telling[1:]
    if len(lead.options) > len(telling):
        yield from random.sample(lead.options, min(len(lead.options), 40))


def _first_amount(leads: Leads, lead: Lead) -> Any:
    timed = lead.kind in ("delay", "duplicate", "pause", "hold", "partition")
    return leads.longest(lead) if timed else leads.amounts(lead)[0]


def moves_from(leads: Leads, random: Random) -> Iterator[Move]:
    best = sorted(leads.all, key=lambda lead: (-lead.score, lead.tick))[:MAX_LEADS]
    for lead in best:
        first = strike(lead, _first_amount(leads, lead))
        rest = _amounts(leads, lead, random) if len(lead.options) > 1 else None
        yield Move(lead.score, (first,), _classes("one", lead), None, rest)
        if lead.target[0] == "message" and lead.act >= 0 and leads.room[-1] > 1:
            if leads.weight[lead.act] >= MATTERS:
                yield from _pushes(leads, lead)
    if leads.room[-1] > 1:
        yield from _cuts(leads)


def _pushes(leads: Leads, lead: Lead) -> Iterator[Move]:
    """Spend the whole budget on making one message, or its repeat, as late as it can be."""
    lineage, at, room = leads.lineage, lead.act, leads.room_for(lead)
    weight, retry = leads.weight[at], leads.retry(at)
    effect = lineage.answers.get(at, at)
    races = [race for race in leads.races.of(effect) if race.rival >= 0]
    omits = lead.kind == "drop" or (lead.kind == "delay" and "drop" not in leads.on_message[at])
    amount, base = _first_amount(leads, lead), 1.0 if effect != at else 0.8
    if omits and room > 1:
        # One retry masks a fault, so strike them all at once. If none comes, it is free.
        race = best_within(races, room * retry[1] if retry else 0)
        burst = tuple(strike(lead, amount, n) for n in range(room))
        score = weight * (base + 0.3 * race.weight) if retry else 1.05 * lead.score
        yield Move(score, burst, _classes("burst", lead, race.rival))
    if omits and retry is not None:
        others = leads.on_message.get(retry[0], {})
        late = others.get("delay") or others.get("duplicate")
        if late is not None:
            count, extra = min(room, leads.room[-1] - 1), leads.longest(late)
            race = best_within(races, count * retry[1] + extra, max(extra, retry[1]))
            timed = 0.5 * leads.races.is_timed(effect)
            strikes = (*(strike(lead, amount, n) for n in range(count)), strike(late, extra, count))
            score = weight * max(0.2, timed, race.weight) * (0.8 if extra < retry[1] else 1.1)
            yield Move(score, strikes, _classes("late retry", lead, race.rival))
    if lead.kind == "delay" and room > 1:
        hops = (leads.on_message.get(hop, {}).get("delay") for hop in lineage.chain(at))
        chain = [hop for hop in hops if hop is not None][:room]
        if len(chain) > 1:
            reach = sum(map(leads.longest, chain))
            race = best_within(leads.races.own(at), reach, amount)
            score = weight * max(0.35 * leads.races.is_timed(at), 0.1, race.weight)
            strikes = tuple(strike(hop, leads.longest(hop)) for hop in reversed(chain))
            yield Move(score, strikes, _classes("slow path", lead, race.rival))


def _cuts(leads: Leads) -> Iterator[Move]:
    """Copies mask a fault too: strike together those that one decision rests on."""
    lineage, acts = leads.lineage, leads.acts
    omissions = {
        at: lead
        for at, kinds in reversed(leads.on_message.items())
        if (lead := kinds.get("drop") or kinds.get("delay")) and lineage.weight[at] >= MATTERS
    }
    goals = [at for at, decides in enumerate(lineage.deciding) if decides]
    supports = [(at, lineage.support[at]) for at in goals[:2] + goals[2:][-MAX_GOALS:]]
    seen = set()
    for goal, support in (*supports, (-1, -1)):
        copies: dict[Any, list[Lead]] = defaultdict(list)
        for at, lead in omissions.items():
            if support >> at & 1:
                act = acts[at]
                copies[act.schema, act.subject, acts[lineage.origin[at]].tick].append(lead)
        for group in copies.values():
            count = min(len(group), leads.room_for(group[0]))
            whole = count == len(group) and goal >= 0
            for size in (count, count - 1):
                cut = tuple(strike(lead, _first_amount(leads, lead)) for lead in group[:size])
                if size > 1 and cut not in seen:
                    seen.add(cut)
                    # What another chain of messages left behind is data. Without it the
                    # decision is still made, but on something else.
                    data = goal >= 0 and lineage.origin[group[0].act] != lineage.origin[goal]
                    share = (1.4 if data else 0.9) if whole and size == count else 0.6
                    weight = max(leads.weight[lead.act] for lead in group[:size])
                    yield Move(share * weight, cut, _classes("cut", group[0], (data, size)))
