"""What a message would cross if it came later, or came again."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from worldline.memory.fingerprint import WHOLE
from worldline.search.guided.lineage import MATTERS, Lineage

LOOKAHEAD = 24  # Acts of the same role.
KEPT = 8


class Race(NamedTuple):
    ticks: int  # How much later is enough.
    weight: float
    rival: int  # Names the kind of thing that it crosses.
    needs: int = 0  # A bit for each act without which the rival would not have come.


class Races:
    def __init__(self, lineage: Lineage) -> None:
        self.lineage, self.acts = lineage, lineage.acts
        self._later: dict[int, list[int]] = {}
        self._children: dict[int, list[int]] = defaultdict(list)
        self._own: dict[int, list[Race]] = {}
        self._all: dict[int, list[Race]] = {}
        by_role: dict[str, list[int]] = defaultdict(list)
        for at, act in enumerate(self.acts):
            if lineage.weight[at] >= MATTERS or act.forgot:
                by_role[act.role].append(at)
                self._children[lineage.parent[at]].append(at)
        for own in by_role.values():
            for position, at in enumerate(own):
                self._later[at] = own[position + 1 : position + 1 + LOOKAHEAD]
        self._usual = Counter(act.path for act in self.acts)
        deciding = [at for at, decides in enumerate(lineage.deciding) if decides]
        self._next_decisions = {at: deciding[n + 1 : n + 5] for n, at in enumerate(deciding)}
        for at in sorted(self._later, reverse=True):
            self._all[at] = self._inherit(at)

    def own(self, at: int) -> list[Race]:
        """With later acts of its own role."""
        if at not in self._own:
            act = self.acts[at]
            races = [
                Race(due - act.tick + 1, 0.7, -1)
                for kind, _, due in act.outputs
                if kind == "cancel" and due >= act.tick
            ]
            crowd = 0.0
            for other in self._later.get(at, ()):
                if weight := self._conflict(at, other):
                    rival = self.acts[other]
                    if weight <= 0.15:  # Enough of these may fill a cache.
                        weight = crowd = min(0.55, crowd + 0.08)
                    elif weight > 0.55:
                        weight *= 0.85 + 0.2 / self._usual[rival.path]
                    ticks = rival.tick - act.tick + 1
                    sort = rival.path if weight > 0.55 else 0
                    races.append(Race(ticks, weight, sort, self._needs(other)))
            for other in self._next_decisions.get(at, ()):  # Invariants may judge their order.
                if (rival := self.acts[other]).role != act.role:
                    races.append(
                        Race(rival.tick - act.tick + 1, 0.6, rival.path, self._needs(other))
                    )
            self._own[at] = races
        return self._own[at]

    def _needs(self, at: int) -> int:
        """The messages and timers that lead to an act. State may only change what it does."""
        needs, parent = 0, self.lineage.parent
        for _ in range(LOOKAHEAD):
            if (at := parent[at]) < 0:
                break
            needs |= 1 << at
        return needs

    def _conflict(self, at: int, other: int) -> float:
        lineage, act, rival = self.lineage, self.acts[at], self.acts[other]
        if act.subject is not None and repr(act.subject) in rival.forgot:
            return 1.0
        shared = {*act.changed} & {*rival.changed, *lineage.reads[other]}
        shared |= lineage.reads[at].intersection(rival.changed)
        wants = lineage.wanted[act.role]
        names = [name for name in shared if name in wants or WHOLE in wants]
        decide = lineage.deciding[at] and lineage.deciding[other]
        if not (names or decide):
            return 0.0
        apart = act.subject != rival.subject and None not in (act.subject, rival.subject)
        if apart and all((act.role, name) in lineage.keyed for name in names):
            return 0.15
        same = act.subject is not None and act.subject == rival.subject
        if act.content == rival.content or (WHOLE in shared and not same):
            return 0.35
        return (0.95 if same else 0.75) * math.pow(lineage.weight[other], 0.3)

    def _inherit(self, at: int) -> list[Race]:
        """An act that comes late makes all that it causes late."""
        races = list(self.own(at))
        for child in self._children[at]:
            share = 0.85 if self.acts[child].kind == "receive" else 0.6
            races += [race._replace(weight=share * race.weight) for race in self._all[child]]
        # Keep those that no sooner race outweighs, and then the weightiest.
        races.sort(key=lambda race: (race.ticks, -race.weight))
        kept: list[Race] = []
        rest: list[Race] = []
        best = 0.0
        for race in races:
            (kept if race.weight > best else rest).append(race)
            best = max(best, race.weight)
        return kept + sorted(rest, key=lambda race: -race.weight)[: max(0, KEPT - len(kept))]

    def of(self, at: int) -> list[Race]:
        return self._all.get(at, [])

    def is_timed(self, at: int) -> bool:
        """Whether any delay at all changes what it, or an act that it causes, leaves behind."""
        act = self.acts[at]
        return (
            act.reads_clock
            or any(output[0] == "set" for output in act.outputs)
            or any(self.acts[child].reads_clock for child in self._children.get(at, ()))
        )


def independent(races: list[Race], at: int) -> list[Race]:
    """Those whose rival would still come on time, though this act came late."""
    return [race for race in races if not race.needs >> at & 1]


def best_within(races: list[Race], reach: int, beyond: int = 0) -> Race:
    within = (race for race in races if beyond < race.ticks <= reach)
    return max(within, key=lambda race: race.weight, default=Race(0, 0.0, 0))
