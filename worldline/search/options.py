"""The settings of an exploration, and their validation."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from worldline.model.errors import InputError, whole_number
from worldline.model.interventions import Schedule
from worldline.run import inputs
from worldline.search.engine import Search
from worldline.search.results import Progress

DEFAULT_BRANCHES = 100_000
MAX_WORKERS = 256

# Yields schedules to try before searching, each with where it came from. It may run worlds itself.
Opener = Callable[[Search], Iterable[tuple[str, Schedule]]]
# Takes the name of the current phase, and a function that returns the progress so far.
Display = Callable[[str, Callable[[], Progress]], None]


@dataclass
class Options:
    strategy: str = "guided"
    seed: int = 0
    branches: int = DEFAULT_BRANCHES
    budget: int | None = None
    workers: int = 1
    cluster: str | None = None
    all: bool = False
    case: str | None = None
    journals: Path | None = None  # The folder for journals. With None, none is kept.
    resume: bool = False
    time: float | None = None  # Seconds, for the whole command.
    audit: bool = True  # Whether to check determinism before and after the search.
    fresh_process: bool = True  # Whether that check may replay in other processes.
    opener: Opener | None = None
    progress: Callable[[int, int], None] | None = None  # Takes branches and failing worlds.
    display: Display | None = None
    files: inputs.Files = ()  # What the scenario read as it was imported.

    def check(self) -> None:
        whole_number(self.branches, "branches", 1)
        if type(self.seed) is not int or abs(self.seed) >= 1 << 63:
            raise InputError(f"the seed must be a whole number below 2^63, not {self.seed!r}.")
        if self.time is not None and not (isinstance(self.time, int | float) and self.time > 0):
            raise InputError(f"time must be a number of seconds above 0, not {self.time!r}.")
        if self.budget is not None:
            whole_number(self.budget, "the budget")
        if whole_number(self.workers, "workers", 1) > MAX_WORKERS:
            raise InputError(f"at most {MAX_WORKERS} local workers. For more, use a cluster.")
