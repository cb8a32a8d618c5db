"""Reading a schedule: a JSON list of interventions."""

from __future__ import annotations

import os
from typing import Any

from worldline.faults import every_kind
from worldline.model.entries import Entry
from worldline.model.errors import InputError, suggest
from worldline.model.faults import KINDS, Effect
from worldline.model.files import read_json
from worldline.model.interventions import Intervention, Schedule
from worldline.model.targets import LATE_FORM, Target

MAX_INTERVENTIONS = 100_000


def read_schedule(path: str | os.PathLike[str]) -> Schedule:
    return parse_schedule(read_json(path, "schedule"), os.fspath(path))


def parse_schedule(data: Any, source: str = "schedule") -> Schedule:
    if not isinstance(data, list | tuple):
        raise InputError(f"{source}: a schedule is a JSON list of interventions. Wrap it in [ ].")
    if len(data) > MAX_INTERVENTIONS:
        raise InputError(f"{source}: more than {MAX_INTERVENTIONS:,} interventions. Use fewer.")
    struck: dict[Target, Intervention] = {}
    for number, item in enumerate(data, 1):
        where = f"{source}: entry {number}"
        for hit in _parse(Entry(item, where)):
            hit = _after_a_delay(hit, struck)
            if hit.target in struck:
                raise InputError(
                    f"{where} has the same target as an earlier one, and a target takes at most "
                    "one intervention. Remove one of them."
                )
            struck[hit.target] = hit
    return tuple(struck.values())


def _after_a_delay(hit: Intervention, struck: dict[Target, Intervention]) -> Intervention:
    earlier, target = struck.get(hit.target), hit.target
    if earlier and earlier.effect is Effect.DELAYS and getattr(hit.fault, "strikes_late", False):
        return hit._replace(target=target._replace(form=LATE_FORM))
    return hit


def _parse(entry: Entry) -> list[Intervention]:
    kind = entry.text("kind")
    if kind not in every_kind():
        raise InputError(f"{entry.where}: unknown kind {kind!r}. {suggest(kind.lower(), KINDS)}")
    fault = KINDS[kind]
    target = fault.read_target(entry)
    found = [Intervention(kind, target, fault.read_amount(entry, target))]
    if fault.detail_key is not None and fault.detail_key in entry:
        detail = fault.detail_of(target)
        found.append(
            Intervention(detail.kind, detail, KINDS[detail.kind].read_amount(entry, detail))
        )
    entry.refuse_other_keys(kind)
    return found
