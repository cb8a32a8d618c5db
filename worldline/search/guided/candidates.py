"""Where one more fault could strike a world, how hard, and how promising that is."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from worldline.model.faults import KINDS, Effect
from worldline.model.interventions import CHOOSE, Intervention, Schedule
from worldline.model.targets import (
    BEFORE_START,
    ChoiceTarget,
    MessageTarget,
    OutputTarget,
    TickTarget,
)
from worldline.search.guided.lineage import Lineage
from worldline.search.guided.profile import Spot
from worldline.search.guided.races import Race, Races, best_within, independent
from worldline.search.space import Space
from worldline.search.tasks import unpack_amounts

MAX_CANDIDATES = 200  # Only the best of a world give rise to moves.
MAX_BURST = 8  # The most faults that one move adds.
_EFFECT_WEIGHT = {Effect.REORDERS: 0.8, Effect.INTERLEAVES: 0.6}


class Candidate(NamedTuple):
    kind: str
    target: Any
    tick: int
    fault: int  # -1 for a choice.
    score: float
    act: int  # Its place in the profile, or -1.
    sort: Any  # Candidates of one sort tend to fare alike.
    options: Sequence[Any]  # All of its amounts.
    subject: Any = None

    @property
    def effect(self) -> Effect:
        return KINDS[self.kind].effect

    @property
    def is_on_message(self) -> bool:
        return type(self.target) is MessageTarget


def address(target: Any) -> Any:
    """A message, an output or a point, whichever `nth` it is."""
    return target._replace(nth=0) if hasattr(target, "nth") else target


class Candidates:
    def __init__(self, space: Space, schedule: Schedule, lineage: Lineage) -> None:
        self.space, self.lineage, self.acts = space, lineage, lineage.acts
        self.races = Races(lineage)
        end = space.plan.stop or math.inf
        # A fault needs time to do harm.
        self.weight = [
            weight * (1.05 - 0.25 * (act.tick / end) ** 3)
            for weight, act in zip(lineage.weight, self.acts, strict=True)
        ]
        usage = lineage.profile.usage
        self.room = space.room(usage, MAX_BURST)
        self._faults, self._struck = space.open_faults(usage), {hit.target for hit in schedule}
        self.on_message: dict[int, dict[Effect, Candidate]] = {}  # By the act that it causes.
        self.all = [*self._at_spots(), *self._at_ticks(), *self._before_start()]

    @cached_property
    def best(self) -> list[Candidate]:
        return sorted(self.all, key=lambda candidate: (-candidate.score, candidate.tick))[
            :MAX_CANDIDATES
        ]

    def room_for(self, candidate: Candidate) -> int:
        return 1 if candidate.fault < 0 else min(self.room[candidate.fault], self.room[-1])

    def skipped(self, candidate: Candidate, ticks: int) -> int:
        """How many messages about other things take an `nth` at its address, within `ticks`."""
        if candidate.subject == candidate.target.subject:
            return 0
        others = self._by_address[candidate.kind, address(candidate.target)]
        start, end = (
            bisect_right(others, candidate.tick + t, key=lambda x: x.tick) for t in (0, ticks)
        )
        return sum(other.subject != candidate.subject for other in others[start:end])

    @cached_property
    def _by_address(self) -> dict[Any, list[Candidate]]:
        found = defaultdict(list)
        for kinds in reversed(self.on_message.values()):
            for candidate in kinds.values():
                found[candidate.kind, address(candidate.target)].append(candidate)
        return found

    def _at_spots(self) -> Iterator[Candidate]:
        following: dict[Any, int] = {}  # For each link, the tick of its next message.
        for spot in reversed(self.lineage.profile.spots):
            at, target = self.lineage.index.get(spot.act, -1), spot.target
            link = target.link if type(target) is MessageTarget else None
            gap = following.get(link, -1) - spot.tick + 1
            following[link] = spot.tick
            for position, index in enumerate(spot.faults):
                if index in self._faults:
                    if options := unpack_amounts(spot.amounts[position]):
                        yield self._candidate(spot, at, index, options, gap)

    def _candidate(
        self, spot: Spot, at: int, index: int, options: Sequence[Any], gap: int
    ) -> Candidate:
        target: Any = spot.target
        kind, effect = self.space.faults[index].kind, self.space.faults[index].effect
        if at < 0:
            return Candidate(kind, target, spot.tick, index, 0.05, at, address(target), options)
        gain, rival = spot.fit * _EFFECT_WEIGHT.get(effect, 1.0), 0
        gain *= self.space.faults[index].appeal(target)
        if type(target) is MessageTarget and self.weight[at] >= 0.05:
            reach = gap if effect is Effect.REORDERS else options[-1]
            more, rival = self._gain(effect, at, reach)
            gain *= more
        elif effect is Effect.STALLS:
            gain *= 0.8
        if type(target) is OutputTarget:
            place: Any = (target.output, target.schema)
        else:
            place = target.schema if type(target) is MessageTarget else target.name.split("#")[0]
        sort, score = (self.acts[at].path, place, rival), self.weight[at] * gain
        candidate = Candidate(
            kind, target, spot.tick, index, score, at, sort, options, self.acts[at].subject
        )
        if type(target) is MessageTarget:
            self.on_message.setdefault(at, {})[effect] = candidate
        return candidate

    def _gain(self, effect: Effect, at: int, reach: Any) -> tuple[float, int]:
        """How much this kind of fault could change, and the sort of act that it would cross."""
        races, lineage = self.races, self.lineage
        if effect in (Effect.DELAYS, Effect.REORDERS):
            if reach <= 0:
                return 0.02, 0
            race = best_within(independent(races.of(at), at), reach)
            least = 0.5 if races.is_timed(at) else 0.4 if lineage.deciding[at] else 0.2
            return max(least, 1.15 * race.weight), race.rival
        if effect is Effect.REPEATS:
            race = best_within(races.of(at), reach)
            act = self.acts[at]
            counts = any(name in lineage.paths[act.path].loads for name in act.changed)
            least = 0.65 if lineage.deciding[at] or counts else 0.4 if act.outputs else 0.15
            return max(least, race.weight if race.rival >= 0 else 0.0), max(0, race.rival)
        if effect is Effect.LOSES and (retry := self.retry(at)):
            # A lost request only puts an effect off. A lost answer repeats it.
            race = best_within(independent(races.own(lineage.answers.get(at, at)), at), retry[1])
            race = race if race.rival >= 0 else Race(0, 0.0, 0)
            return (0.9 if at in lineage.answers else 0.6) + 0.5 * race.weight, race.rival
        return 0.8, 0

    def retry(self, at: int) -> tuple[int, int] | None:
        """If a timer guards this message: the act that the timer would repeat, and how soon."""
        chain = self.lineage.chain(at)
        for request in chain[:6]:
            sender = self.lineage.parent[request]
            if sender >= 0:
                act = self.acts[sender]
                for kind, _, due in act.outputs:
                    if kind == "set":
                        return request, due - act.tick
        return None

    def _at_ticks(self) -> Iterator[Candidate]:
        space = self.space
        for index in self._faults:
            kind, window = space.faults[index].kind, space.windows[index]
            options = space.faults[index].amounts() if space.spots[index] else ()
            for who in space.spots[index]:
                found: dict[int, tuple[float, int, int]] = {}
                for at, offset, share in self._moments(kind, who, options[-1]):
                    tick = max(window.start, min(self.acts[at].tick + offset, window.stop - 1))
                    weight = share * self.weight[at]
                    if tick in window and weight > found.get(tick, (0.0,))[0]:
                        found[tick] = (weight, at, offset)
                for tick, (weight, at, offset) in found.items():
                    target, sort = TickTarget(tick, kind, who), (self.acts[at].path, offset)
                    if target not in self._struck:
                        yield Candidate(kind, target, tick, index, weight, at, sort, options)

    def _moments(self, kind: str, who: Any, longest: Any) -> Iterator[tuple[int, int, float]]:
        """An act, how many ticks after it to strike, and how well that suits the fault."""
        hit = Intervention(kind, TickTarget(0, kind, who))
        effect, links = hit.effect, hit.fault.struck_links(hit.target)
        roles = {to for _, to in links} or {hit.role or ""}
        for at, act in enumerate(self.acts):
            own = act.role in roles
            if effect is Effect.INFORMS:
                yield at, 0, 0.9 if own else 0.7
                yield at, 1, 0.8 if own else 0.3
            elif links:
                if (act.peer, act.role) in links:
                    yield at, 0, 1.0
            elif own:
                if effect is Effect.STALLS:
                    share = 0.5 + 0.7 * best_within(self.races.of(at), longest).weight
                else:
                    share = 1.0 if longest is None else 0.7
                yield at, 0, 0.3 if act.kind == "start" else share
                if effect is Effect.KILLS and act.changed:  # Just after it learned something.
                    yield at, 1, 0.7 if longest is None else 0.9

    def _before_start(self) -> Iterator[Candidate]:
        space = self.space
        for role, site in zip([*space.plan.roles] * 2, space.clocks, strict=True):
            for index in space.covering(site):
                if index in self._faults and site.target not in self._struck:
                    clocked = [
                        self.weight[at]
                        for at, act in enumerate(self.acts)
                        if act.reads_clock and act.role == role
                    ]
                    score, options = 0.8 * max(clocked, default=0.02), space.faults[index].amounts()
                    yield Candidate(
                        space.faults[index].kind,
                        site.target,
                        BEFORE_START,
                        index,
                        score,
                        -1,
                        0,
                        options,
                    )
        for name, values in space.plan.choices.items():
            if name not in space.plan.chosen and len(values) > 1:
                yield Candidate(
                    CHOOSE, ChoiceTarget(name), BEFORE_START, -1, 1.0, -1, name, values[1:]
                )

    def amounts(self, candidate: Candidate) -> list[Any]:
        """The most telling first: the longest, as it crosses the most; then just past each race."""
        options = candidate.options
        if not isinstance(options, range) or len(options) < 2:
            return list(
                reversed(options[-4:]) if candidate.effect is Effect.SHIFTS_CLOCK else options[:8]
            )
        low, high = options[0], options[-1]
        if candidate.effect is Effect.INTERLEAVES:
            return list(dict.fromkeys((low, (low + high) // 2, high)))
        longest = self.longest(candidate)
        chosen = [low, longest] if candidate.effect is Effect.KILLS else [longest]
        races = self.races.of(candidate.act) if candidate.act >= 0 else []
        return spread(chosen, {r.ticks: r.weight for r in reversed(races)}, options)

    def longest(self, candidate: Candidate) -> Any:
        """Leave time before the stop for a late arrival to do harm."""
        options, stop = candidate.options, self.space.plan.stop
        if stop is None or not isinstance(options, range):
            return options[-1]
        return max(options[0], min(options[-1], (stop - candidate.tick) * 3 // 4))


def spread(chosen: list[int], marks: dict[int, float], options: range) -> list[int]:
    """Add the weightiest amounts, far apart, so that a window between two races is met early."""
    low, high = options[0], options[-1]
    rest = {(low + high) // 2: 0.45, low: 0.2, high: 0.5}
    rest |= {a: max(w, rest.get(a, 0.0)) for a, w in marks.items() if low <= a <= high}
    chosen = list(dict.fromkeys(chosen))
    while len(chosen) < 7 and (rest := {a: w for a, w in rest.items() if a not in chosen}):
        ends = (*chosen, low - 1)
        chosen.append(max(rest, key=lambda a: rest[a] * min(abs(a - c) for c in ends) ** 0.5))
    return chosen
