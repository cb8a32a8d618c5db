"""Failures found earlier, kept by file, function and case, to be tried first."""

from __future__ import annotations

import hashlib
import os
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
        code = scenario.function.__code__
        file, _, function = (scenario.spec or f"{code.co_filename}:{code.co_qualname}").rpartition(
            ":"
        )
        # Relative, so that a project keeps its failures when it is moved or cloned.
        self.key = {
            "file": Path(os.path.relpath(file, out.resolve())).as_posix(),
            "function": function if scenario.spec else scenario.name,
            "case": case,
        }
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
        """The newest go first."""
        try:
            kept = [entry for entry in self._entries() if entry not in schedules]
        except InputError:
            return  # Only a fresh search gets here. It must not replace a file that it cannot read.
        write_json(
            self.path, {"version": VERSION, **self.key, "schedules": (schedules + kept)[:MAX_SAVED]}
        )
