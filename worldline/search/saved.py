"""Store failing schedules by file, function and case, so that later searches try them first."""

from __future__ import annotations

import hashlib
from pathlib import Path

from worldline.api.scenario import Scenario
from worldline.model.errors import InputError
from worldline.model.files import check_version, read_json, write_json
from worldline.model.interventions import Schedule
from worldline.run.schedules import parse_schedule
from worldline.search.results import Json

VERSION = 1
MAX_SAVED = 50


class Saved:
    def __init__(self, out: Path, scenario: Scenario, case: str) -> None:
        function = scenario.spec.rpartition(":")[2] if scenario.spec else scenario.name
        self.key = {"file": scenario.file_from(out), "function": function, "case": case}
        name = hashlib.sha256(ascii(self.key).encode()).hexdigest()[:16]
        self.path = out / "saved" / f"{name}.json"

    def _entries(self) -> list[list[Json]]:
        if not self.path.exists():
            return []
        data = read_json(self.path, "list of saved failures")
        check_version(data, "list of saved failures", VERSION, str(self.path))
        if not isinstance(data.get("schedules"), list):
            raise InputError(f'{self.path} has no list of "schedules". Delete it.')
        return list(data["schedules"])

    def load(self) -> list[Schedule]:
        return [parse_schedule(entry, str(self.path)) for entry in self._entries()]

    def add(self, schedules: list[list[Json]]) -> None:
        """Save schedules, ahead of those already saved."""
        try:
            kept = [entry for entry in self._entries() if entry not in schedules]
        except InputError:
            return  # Only --fresh gets here. Do not replace a file that cannot be read.
        write_json(
            self.path, {"version": VERSION, **self.key, "schedules": (schedules + kept)[:MAX_SAVED]}
        )
