"""Choosing the few steps that tell a failure: walk back from what it rests on."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

from worldline.kernel.frames import frame_of
from worldline.model import events
from worldline.model.segments import Abort
from worldline.model.values import show
from worldline.run.steps import Step, Steps

MAX_ANCHORS = 5
MAX_TURNS = 2
MAX_MISSING = 2
MAX_WALKED = 4_000


def _content(steps: Steps, step: Step) -> Any:
    """What a step was, whenever it was."""
    records = (step.record, *(steps.log[n] for n in step.outputs))
    return tuple([(r.kind, r.role, r.peer, frame_of(r.body) or show(r.body)) for r in records])


def last_writes(
    steps: Steps, roles: Sequence[str], subjects: set[Any], words: set[str]
) -> list[Step]:
    """For the roles whose state was read: the last steps that changed it.

    Those on one of `subjects` go first, and on a server, those that write one of `words`.
    """
    own = [s for s in steps.all if s.record.role in roles and s.record.kind in events.STEPS]
    writes = [step for step in own if steps.changes_state(step)] or own
    frames = ((step, frame_of(step.record.body)) for step in writes)
    if named := [s for s, f in frames if f and words.intersection(map(str.lower, f.writes))]:
        return named[-3:]
    last = {s.record.role: s for s in [s for s in writes if s.subject in subjects] or writes}
    return sorted(last.values(), key=lambda step: step.position)[-3:]


def missing(steps: Steps, baseline: Steps) -> list[Step]:
    """The baseline's first steps with a lasting effect that this world has nothing like."""

    def effects(world: Steps, step: Step) -> set[Any]:
        records = (step.record, *(world.log[n] for n in step.outputs))
        found = {(r.role, frame[:2]) for r in records[:1] if (frame := frame_of(r.body))}
        return found | {(r.role, show(r.body)) for r in records if r.kind == "decide"}

    own = set().union(*(effects(steps, s) for s in steps.all if steps.changes_state(s)))
    lasting = (step for step in baseline.all if baseline.changes_state(step))
    return [*islice((step for step in lasting if effects(baseline, step) - own), MAX_MISSING)]


def _distances(steps: Steps, anchors: Iterable[Step]) -> dict[int, float]:
    """From the anchors to each step in their causal past, by position."""
    heap = sorted((0.0, step.position) for step in anchors)
    found: dict[int, float] = {}
    while heap and len(found) < MAX_WALKED:
        distance, position = heapq.heappop(heap)
        if position not in found:
            found[position], step = distance, steps.of[position]
            is_free = steps.is_dull(step) or steps.is_aside(step.record)
            for other, cost in ((step.cause, 1.0), (step.earlier, 1.3)):
                if other is not None:
                    heapq.heappush(
                        heap, (distance + cost * (0.1 if is_free else 1), other.position)
                    )
    return found


def turning_points(
    steps: Steps, anchors: Sequence[Step], strangeness: Mapping[int, float]
) -> list[Step]:
    """The strange steps that bear most on the anchors, the likeliest first."""
    distances = _distances(steps, anchors)
    ranked = []
    for position, strange in strangeness.items():
        step = steps.of[position]
        acts = any(type(steps.log[n].body) is not Abort for n in steps.said(step))
        if acts and not steps.is_dull(step) and (position in distances or not anchors):
            score = strange + 0.5 * (steps.changes_state(step) + (steps.lateness(step) > 0))
            ranked.append((-score + 0.02 * distances.get(position, 0), position))
    best = sorted(ranked)[:MAX_TURNS]
    return [steps.of[position] for score, position in best if score < best[0][0] + 1]


def select(
    steps: Steps, baseline: Steps, anchors: Sequence[Step], turns: Sequence[Step], most: int
) -> list[Step]:
    """Every fault, anchor and turning point; and the best of their causes, up to `most` in all."""
    faults = [step for step in steps.all if step.record.kind == "fault"]
    chosen = {step.position: step for step in (*faults, *anchors[-MAX_ANCHORS:], *turns)}
    distances = _distances(steps, (*anchors[-MAX_ANCHORS:], *turns))
    struck = {step.record.cause for step in faults if step.record.body is not None}
    subjects = {step.subject for step in (*anchors, *turns)}
    walked = [steps.of[position] for position in distances]
    # What a span lost has no effect to walk back from, but its sender may be among the causes.
    walked += [s for s in steps.all if s.record.kind == "lost" and s.cause is not None][:MAX_WALKED]
    walked += [s for s in steps.all if s.record.kind == "receive" and s.record.cause in struck]
    walked += [s for s in steps.all if s.record.kind == "restart"]
    usual = {_content(baseline, step) for step in baseline.all[:MAX_WALKED]}
    scored = []
    for step in walked:
        kind, source = step.record.kind, step.cause or step
        if kind == "lost":
            is_near = source.position in distances and source.subject in subjects
            score = 1.5 - 0.3 * distances[source.position] if is_near else -9.0
        else:
            score = 2 - 0.5 * distances.get(step.position, 6) + steps.changes_state(step)
            score += _content(steps, step) not in usual
            score += 3 * (step.record.cause in struck and kind == "receive")
            score += 2 * (kind in ("restart", "resume") or steps.lateness(step) > 0)
            score -= 99 if steps.is_dull(step) else not steps.said(step)
            score += 2 * any(step is turn.earlier or step is turn.cause for turn in turns)
        scored.append((-score, -step.position))
    for score, position in sorted(scored):
        if len(chosen) < most and -score > -2:
            chosen[-position] = steps.of[-position]
    return sorted(chosen.values(), key=lambda step: step.position)
