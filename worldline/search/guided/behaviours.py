"""What roles did in a world, in terms that leave out names, times and values.

A behaviour is one step, with its input's schema and its outputs' schemas, and one of these:

- the step before it on the same subject, and whether a crash came between;
- how its fields compare with those of the last body, and of the last of its schema;
- for a late message, a step that overtook it.

Or it is how a decision compares with the one before it. All come from the log, with no tracing.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from worldline.api.world import is_process
from worldline.kernel.frames import frame_of
from worldline.model.events import OUTPUTS, STEPS, Fields
from worldline.model.segments import Segment
from worldline.model.values import field_names, subject_of
from worldline.run.run import Run
from worldline.search.guided.paths import stable_hash

MAX_STEPS = 5_000
MAX_OVERTAKERS = 12

Sighting = tuple[int, int, int]  # A behaviour, its tick, and the tick of what led up to it.

_name_of = functools.lru_cache(maxsize=1 << 16)(stable_hash)


@functools.lru_cache(maxsize=4096)
def _reader(old: type, new: type) -> Callable[[Any], tuple[Any, ...]] | None:
    """Reads the fields that two classes of body share."""
    shared = [n for n in field_names(new) if n != "subject" and n in field_names(old)]
    return attrgetter(*shared, shared[0]) if shared and not issubclass(new, Segment) else None


def _compare(old: Any, new: Any) -> str:
    if type(old) is type(new) is tuple and old and new and old != new:
        return next((_compare(a, b) for a, b in zip(old, new, strict=False) if a != b), "longer")
    if old == new:
        return "equal"
    if not old or not new:
        return "emptied" if old else "filled"
    if type(old) is type(new) and type(old) in (int, float):
        return "greater" if new > old else "less"
    return "other"


class _Reading:
    def __init__(self, run: Run, since: int) -> None:
        self.since, self.latency = since, run.plan.latency
        roles = run.plan.roles.items()
        self.kinds = {name: name if is_process(r) else type(r).__name__ for name, r in roles}
        self.found: dict[Any, tuple[int, int, int]] = {}
        self.steps: dict[str, list[tuple[int, Any, Any]]] = defaultdict(list)
        self.last: dict[Any, Any] = {}
        self.restarts: dict[str, int] = {}

    def step(self, position: int, given: Fields, outputs: list[Fields]) -> None:
        kind, tick, role, peer, body, _, sent_at = given
        if body is None:
            name, subject = kind, subject_of(outputs[0][4]) if outputs else None
            if kind == "restart":
                self.restarts[role] = tick
        elif (frame := frame_of(body)) is not None:
            name, subject = frame.schema, frame.subject
        else:
            name, subject = type(body).__name__, getattr(body, "subject", None)
        made = tuple({(out[0], type(out[4]).__name__): None for out in outputs}) if outputs else ()
        act, last, steps = (self.kinds[role], name, made), self.last, self.steps[role]
        restart, before = self.restarts.get(role, -1), last.get((role, subject))
        last[role, subject] = act, tick, body
        seen: list[Any] = [(act, before and before[0], before and restart > before[1])]
        if body is not None:
            other = last.get(key := (role, subject, name))
            last[key] = body, peer, tick
            if made and other is not None and tick >= self.since:
                seen.append((act, _changes(other[0], body), other[1] == peer, restart > other[2]))
            if (
                made
                and before
                and before[2] is not None
                and before[0][1] != name
                and tick >= self.since
            ):
                seen.append((act, before[0], _changes(before[2], body), restart > before[1]))
            if made and tick > (due := sent_at + self.latency.get((peer, role), 1)):
                for when, rival, about in reversed(steps[-MAX_OVERTAKERS:]):
                    if when >= due and rival[2]:
                        seen.append((act, "after", rival, about == subject))
        for output in outputs:
            if output[0] == "decide":
                other, last[type(output[4])] = last.get(type(output[4])), output
                if other is not None:
                    same = subject_of(other[4]) == subject_of(output[4]), other[2] == role
                    seen.append((type(output[4]).__name__, _changes(other[4], output[4]), *same))
        if tick >= self.since:
            lead = min(steps[-1][0] if steps else 0, tick if body is None else sent_at)
            for behaviour in seen:
                if behaviour not in self.found:
                    self.found[behaviour] = tick, lead, position
        steps.append((tick, act, subject))


def _changes(old: Any, new: Any) -> tuple[str, ...]:
    read = _reader(type(old), type(new))  # type: ignore[arg-type]
    return () if read is None else tuple(map(_compare, read(old)[:-1], read(new)))


def is_of_decisions(behaviour: Any) -> bool:
    """Whether it compares two decisions, and is not one role's step."""
    return type(behaviour[0]) is str


def first_shown(run: Run, since: int) -> dict[Any, tuple[int, int, int]]:
    """Each behaviour from tick `since` on, as in a Sighting, and where in the log it is."""
    reading, given, start, count = _Reading(run, since), None, 0, 0
    outputs: list[Fields] = []
    for position, record in enumerate(run.log.fields()):
        if record[0] in STEPS:
            if given is not None:
                reading.step(start, given, outputs)
            given, start, outputs = record, position, []
            if (count := count + (record[1] >= since)) > MAX_STEPS:
                break
        elif record[0] in OUTPUTS and given is not None and record[2] == given[2]:
            outputs.append(record)
    if given is not None:
        reading.step(start, given, outputs)
    return reading.found


def sightings(run: Run, since: int) -> tuple[Sighting, ...]:
    found = first_shown(run, since).items()
    return tuple([(_name_of(behaviour), tick, lead) for behaviour, (tick, lead, _) in found])
