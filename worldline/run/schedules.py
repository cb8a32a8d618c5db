"""Reads a schedule: a JSON list of interventions."""

from __future__ import annotations

import os
from typing import Any

from worldline.faults import every_kind
from worldline.model.entries import Entry
from worldline.model.errors import InputError, suggest
from worldline.model.faults import KINDS, Impact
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
    by_target: dict[Target, Intervention] = {}
    for number, item in enumerate(data, 1):
        where = f"{source}: entry {number}"
        for intervention in _parse(Entry(item, where)):
            intervention = _after_a_delay(intervention, by_target)
            if intervention.target in by_target:
                raise InputError(
                    f"{where} has the same target as an earlier one, and a target takes at most "
                    "one intervention. Remove one of them."
                )
            by_target[intervention.target] = intervention
    return tuple(by_target.values())


def _after_a_delay(
    intervention: Intervention, by_target: dict[Target, Intervention]
) -> Intervention:
    earlier, target = by_target.get(intervention.target), intervention.target
    if (
        earlier
        and earlier.impact is Impact.DELAYS
        and getattr(intervention.fault, "strikes_late", False)
    ):
        return intervention._replace(target=target._replace(form=LATE_FORM))
    return intervention


def _parse(entry: Entry) -> list[Intervention]:
    kind = entry.text("kind")
    if kind not in every_kind():
        raise InputError(f"{entry.where}: unknown kind {kind!r}. {suggest(kind.lower(), KINDS)}")
    fault = KINDS[kind]
    target = fault.read_target(entry)
    found = [Intervention(kind, target, fault.read_amount(entry, target))]
    if fault.detail_key is not None and fault.detail_key in entry:
        detail = fault.detail_of(target)
        assert detail is not None
        found.append(
            Intervention(detail.kind, detail, KINDS[detail.kind].read_amount(entry, detail))
        )
    entry.refuse_other_keys(kind)
    return found
