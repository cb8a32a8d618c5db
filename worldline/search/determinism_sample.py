"""Choose which worlds of a search get the determinism check."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from worldline.model.interventions import Schedule
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.search import determinism

FIRST_WORLDS = 8  # These come first in the sample.
MAX_FOR_NEW_CODE = 24  # Once the sample is this large, running new code does not get a world in.
WORLDS_FOR_ONE_WITH_PROCESSES = 8  # Each is run again here, and in every fresh process.
SAMPLES_FOR_ONE_FROM_START = 4  # Starting its programs costs as much as searching twenty worlds.
MAX_EVENTS = 30_000  # In all the sampled worlds of one case.
PROCESS_EVENTS = 3_000  # Starting a world's processes costs about as much as this many events.
NATIVE_EVENTS = 8_000  # And this many more, to run native programs from their start.


def _is_power_of_two(count: int) -> bool:
    return count.bit_count() == 1


class DeterminismSample:
    """The sample of one case: its first worlds, those that run new code, and ever fewer others."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._schedules: list[Schedule] = []
        self._worlds = 0
        self._ambient_reads: Counter[tuple[str, str]] = Counter()

    def offer(self, schedule: Schedule, number: int, runs_new_code: bool) -> None:
        """Consider a world for the sample. `number` counts the search's worlds from 1."""
        self._worlds = number
        is_novel = runs_new_code and len(self._schedules) < MAX_FOR_NEW_CODE
        if schedule and (is_novel or number <= FIRST_WORLDS or _is_power_of_two(number)):
            self._schedules.append(schedule)

    def note_ambient_read(self, schedule: Schedule, read: tuple[str, str]) -> None:
        """Check at once the 1st, 2nd, 4th... world that reads the real clock or randomness."""
        self._ambient_reads[read] += 1
        if _is_power_of_two(self._ambient_reads[read]):
            determinism.check_here(self._runner, schedule)

    def replay(self, has_time: Callable[[], bool], numbers: Iterator[int]) -> Iterator[Run]:
        """Replay the sampled worlds, and check each against its fork, while that is affordable.

        `numbers` counts the sampled worlds of all cases.
        """
        events = 0
        schedules = self._schedules
        if self._runner.plan().has_processes:
            schedules = schedules[: 1 + self._worlds // WORLDS_FOR_ONE_WITH_PROCESSES]
        for schedule in schedules:
            if events > MAX_EVENTS or not has_time():
                return
            run = self._runner.replay(schedule)
            determinism.check_fork(run)
            if next(numbers) % SAMPLES_FOR_ONE_FROM_START == 0:
                determinism.check_from_start(run)
                events += NATIVE_EVENTS if self._runner.template(schedule).supervised else 0
            yield run
            events += len(run.log) + (PROCESS_EVENTS if run.plan.has_processes else 0)
