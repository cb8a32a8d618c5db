"""Reading a schedule: a JSON list of interventions."""

from __future__ import annotations

import os
from typing import Any

from worldline.faults import every_kind
from worldline.model.entries import Entry
from worldline.model.errors import InputError, suggest
from worldline.model.faults import KINDS
from worldline.model.files import read_json
from worldline.model.interventions import Intervention, Schedule
from worldline.model.targets import Target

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
        intervention = _parse(Entry(item, where))
        if intervention.target in struck:
            raise InputError(
                f"{where} has the same target as an earlier one, and a target takes at most "
                "one intervention. Remove one of them."
            )
        struck[intervention.target] = intervention
    return tuple(struck.values())


def _parse(entry: Entry) -> Intervention:
    kind = entry.text("kind")
    if kind not in every_kind():
        raise InputError(f"{entry.where}: unknown kind {kind!r}. {suggest(kind.lower(), KINDS)}")
    target = KINDS[kind].read_target(entry)
    intervention = Intervention(kind, target, KINDS[kind].read_amount(entry, target))
    entry.refuse_other_keys(kind)
    return intervention
