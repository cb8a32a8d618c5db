"""Turning one run into leads: where to strike next, how hard, and what the run did."""

from __future__ import annotations

import bisect
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from worldline.model import events
from worldline.model.interventions import BEFORE_START, Target
from worldline.run import Run
from worldline.search.family import struck_roles
from worldline.search.lineage import Lineage, stable_hash
from worldline.search.observer import Observer, Seen, Step
from worldline.search.space import Space
from worldline.search.tasks import Lead, Leads, pack_amounts
from worldline.sim.fingerprint import WHOLE, body_print

MAX_LEADS = 120
MAX_LEAP = 8  # The most faults that one move adds.
MATTERS = 0.25  # A step with less weight than this is background.
_KIND_WEIGHT = {"duplicate": 0.8, "reorder": 0.7, "split": 0.5, "wake": 0.7, "skew": 0.6}


class _Reader:
    def __init__(self, run: Run, space: Space, observer: Observer) -> None:
        self.run, self.space, self.observer, self.log = run, space, observer, run.log
        self.lineage = Lineage(run, observer)
        self.faults = space.open_faults(space.usage(run.kernel.applied))
        self.goals: dict[Target, int] = {}
        # For each role, the ticks worth crossing: its steps, and its deadlines even if cancelled.
        marks: dict[str | None, dict[int, float]] = defaultdict(dict)
        for step in self.lineage.steps:
            weight = self.lineage.of(step)
            own = marks[step.role]
            own[step.tick] = max(own.get(step.tick, 0.0), weight)
            for record in self.log[step.first : step.end]:
                if record[0] == "cancel":
                    own[record[6][1]] = max(own.get(record[6][1], 0.0), weight)
        for own in list(marks.values()):
            for tick, weight in own.items():
                marks[None][tick] = max(marks[None].get(tick, 0.0), 0.6 * weight)
        self.marks = {role: sorted(own.items()) for role, own in marks.items()}

    def amounts(
        self, kind: str, options: Sequence[Any], role: str | None, tick: int
    ) -> tuple[Any, ...]:
        """The largest first, as it crosses every deadline; then just past each one."""
        if not isinstance(options, range) or len(options) < 2:
            return tuple(reversed(options[-4:])) if kind == "skew" else tuple(options[:8])
        low, high = options[0], options[-1]
        if kind in ("split", "wake"):
            return tuple(dict.fromkeys((low, (low + high) // 2, high)))
        stop = self.run.plan.stop
        # Leave time before the stop for a late arrival to do harm.
        longest = high if stop is None else max(low, min(high, (stop - tick) * 3 // 4))
        crossings: dict[int, float] = {}
        for who in dict.fromkeys((role, None)):
            marks = self.marks.get(who, [])
            start = bisect.bisect_left(marks, (tick + low - 1, 0.0))
            for when, weight in marks[start : start + 60]:
                if when + 1 - tick <= high:
                    crossings[when + 1 - tick] = max(weight, crossings.get(when + 1 - tick, 0.0))
        chosen = [low, longest] if kind == "crash" else [longest]
        # Then the weightiest, spread out, so that a window between two deadlines is met early.
        rest = dict(heapq.nlargest(8, crossings.items(), key=lambda item: item[1]))
        rest |= {(low + longest) // 2: 0.5, low: max(0.2, 0.5 * rest.get(low, 0.0)), high: 0.5}
        while len(chosen) < 7 and (rest := {a: w for a, w in rest.items() if a not in chosen}):
            chosen.append(
                max(
                    rest, key=lambda a: rest[a] * min(abs(a - c) for c in (*chosen, low - 1)) ** 0.5
                )
            )
        return tuple(dict.fromkeys(chosen))

    def lead(
        self,
        index: int,
        target: Target,
        tick: int,
        score: float,
        effect: int,
        role: Any,
        body: Any = None,
    ) -> tuple[Any, ...]:
        kind = self.space.faults[index].kind
        return (score * _KIND_WEIGHT.get(kind, 1.0), index, target, tick, effect, role, body)

    def at_sites(self) -> Iterator[tuple[Any, ...]]:
        last_send = {(r[2], r[3]): i for i, r in enumerate(self.log) if r[0] == "send"}
        for seen in self.observer.sites:
            target, tick = seen.site.target, seen.site.tick
            weight = self.lineage.of(seen.step)
            effect = self._effect(seen.step)
            role = target[2] if target[0] == "message" else target[1]
            if seen.step is not None:
                self.goals[target] = self.lineage.goal.get(seen.step.first, -1)
            for index in seen.faults:
                if index in self.faults:
                    score = weight * self._fit(self.space.faults[index].kind, seen, last_send)
                    yield self.lead(index, target, tick, score, effect, role, seen.site.body)

    def _effect(self, step: Step | None) -> int:
        path = step and self.lineage.path.get(step.first)
        return path.name if path else 0

    def _fit(self, kind: str, seen: Seen, last_send: dict[Any, int]) -> float:
        target, step = seen.site.target, seen.step
        if target[0] == "output" and step is not None:
            rest = {r[0] for r in self.log[seen.position : step.end]} & events.OUTPUTS
            # Between two outputs is where a handler's work is half done.
            return 1.2 if rest - {target[2]} else 0.9 if rest else 0.4
        if kind == "reorder" and step is not None and step.first < len(self.log):
            return 1.0 if last_send.get(target[1:3], 0) > self.log[step.first][5] else 0.05
        if kind in ("drop", "delay") and step is not None and step.first in self.lineage.confirming:
            return 1.25  # A lost request only puts an effect off. A lost answer repeats it.
        return 1.0

    def at_ticks(self) -> Iterator[tuple[Any, ...]]:
        for index in self.faults:
            kind, window = self.space.faults[index].kind, self.space.windows[index]
            for who in self.space.spots[index]:
                roles = struck_roles(kind, who)
                found: dict[int, tuple[float, int]] = {}
                for tick, weight, effect in self._moments(kind, who, roles):
                    tick = max(window.start, min(tick, window.stop - 1))
                    if tick in window and weight > found.get(tick, (0.0, 0))[0]:
                        found[tick] = (weight, effect)
                for tick, (weight, effect) in found.items():
                    yield self.lead(
                        index, ("tick", tick, kind, who), tick, weight, effect, min(roles)
                    )

    def _moments(self, kind: str, who: Any, roles: set[str]) -> Iterator[tuple[int, float, int]]:
        for step in self.lineage.steps:
            weight, effect = self.lineage.of(step), self._effect(step)
            record = self.log[step.first]
            if kind == "revoke":
                yield step.tick, weight * (0.9 if step.role in roles else 0.7), effect
                yield step.tick + 1, weight * (0.8 if step.role in roles else 0.3), effect
            elif kind in ("hold", "partition"):
                if (record[3], step.role) in who[0] and record[0] != "send":
                    yield step.tick, weight, effect
            elif step.role in roles:
                yield step.tick, weight * (0.3 if record[0] == "start" else 0.7), effect
                if kind == "crash" and step.changed:  # Just after it learned something.
                    yield step.tick + 1, weight * 0.8, effect

    def before_start(self) -> Iterator[tuple[Any, ...]]:
        struck = {hit.target for hit in self.run.applied}
        clocked = self.lineage.wanted
        for index in self.faults:
            for site in self.space.clocks:
                if self.space.faults[index].covers(site) and site.target not in struck:
                    score = max(clocked[site.target[1]].get("now", 0.0), 0.1)
                    yield self.lead(index, site.target, BEFORE_START, score, 0, None)

    def leads(self, since: int) -> Iterator[Lead]:
        found = [*self.at_sites(), *(lead for lead in self.at_ticks() if lead[3] >= since)]
        if since <= 0:
            found += self.before_start()
            for name, values in self.run.plan.choices.items():
                if name not in self.run.plan.chosen and len(values) > 1:
                    rest = values[1:]
                    yield Lead(
                        "choose", ("choice", name), BEFORE_START, -1, 1.0, 0, rest[:8], (rest,)
                    )
        for score, index, target, tick, effect, role, body in heapq.nlargest(
            MAX_LEADS, found, key=lambda lead: lead[0]
        ):
            fault = self.space.faults[index]
            options = fault.amounts(body)
            if options:
                amounts = self.amounts(fault.kind, options, role, tick)
                yield Lead(
                    fault.kind,
                    target,
                    tick,
                    index,
                    score,
                    effect,
                    amounts,
                    pack_amounts(options),
                    self.goals.get(target, -1),
                )

    def features(self) -> tuple[tuple[int, int, float], ...]:
        """What the run did, weighted by how much that bears on the invariants."""
        lineage, log, bodies = self.lineage, self.log, self.observer.bodies
        found: dict[tuple[Any, Any], float] = {}

        def note(kind: Any, which: Any, weight: float) -> None:
            if weight > found.get((kind, which), 0.0):
                found[kind, which] = weight

        before: dict[str | None, int] = {}
        sending: dict[type, float] = {}
        for step in lineage.steps:
            path, weight = lineage.path[step.first].name, lineage.of(step)
            note("code", path, max(weight, 0.2))
            if weight < MATTERS:
                continue
            note(("code", step.role), path, 0.5 * weight)
            note(("order", step.role), (before.get(step.role), path), 0.3 * weight)
            before[step.role] = path
            for kind, _, role, peer, body, _, _ in log[step.first : step.end]:
                if kind == "send":
                    sending[type(body)] = max(weight, sending.get(type(body), 0.0))
                elif kind == "receive":
                    schema = type(body).__name__
                    note(("gets", role, schema), body_print(body, bodies), 0.8 * weight)
                    note(("acts on", role, schema), (peer, path), 0.4 * weight)
        sends = Counter((r[2], type(r[4])) for r in log if r[0] == "send" and type(r[4]) in sending)
        for (role, cls), count in sends.items():
            note(("sends", role, cls.__name__), count, 0.3 * sending[cls])
        decisions = [log[i] for i in self.run.decided[-200:] if lineage.is_read(log[i][4])]
        note("decides", tuple((r[2], body_print(r[4], bodies)) for r in decisions), 1.0)
        for role, prints in self.observer.prints.items():
            wants = lineage.wanted[role]
            for name, value in (prints or {}).items():
                if (weight := wants.get(name, wants.get(WHOLE, 0.0))) >= MATTERS:
                    note(("ends", role, name), value, 0.4 * weight)
        kinds = {kind: stable_hash(kind) for kind, _ in found}
        return tuple(
            (kinds[kind], stable_hash(which), weight) for (kind, which), weight in found.items()
        )


def read_leads(run: Run, space: Space, observer: Observer, since: int) -> Leads:
    reader = _Reader(run, space, observer)
    retunes, ranges = [], []
    for hit, site in run.kernel.applied:
        options = space.amounts(hit, site)
        ranges.append(pack_amounts(options))
        # This run shows what the struck role did meanwhile, which its parent could not.
        known = site.tick >= since and isinstance(options, range)
        retunes.append(reader.amounts(hit.kind, options, hit.role, site.tick) if known else ())
    room = space.room(space.usage(run.kernel.applied), MAX_LEAP)
    code = stable_hash(sorted({path.name for path in reader.lineage.path.values()}))
    leads = tuple(reader.leads(since))
    return Leads(leads, since, room, reader.features(), tuple(retunes), tuple(ranges), code)
