"""Worlds a second in a search of each stack, beside starting its programs afresh for each world.

The search's own determinism check compares a sample of the two.
Give the names of stacks to run only those.
"""

import sys
import time
from typing import Any

from experiments.common import record
from experiments.stacks.scenarios import STACKS, stack
from worldline.run.runner import Runner
from worldline.search.explore import Explorer, Options

WARM_UP, WORLDS, FRESH_RUNS = 20, 60, 3


def row(name: str) -> dict[str, Any]:
    times: dict[int, float] = {}

    def progress(branches: int, failing: int) -> None:
        times.setdefault(branches, time.perf_counter())

    options = Options(branches=WORLDS, case=name, fresh_process=False, progress=progress)
    result = Explorer(stack, options).explore()
    assert result.verdict == "PASS", (result.failures, result.unknown)
    searched = (WORLDS - WARM_UP) / (times[WORLDS] - times[WARM_UP])
    (runner := Runner(stack, name)).replay(())
    started = time.perf_counter()
    for _ in range(FRESH_RUNS):
        runner.replay_afresh(())
    afresh = FRESH_RUNS / (time.perf_counter() - started)
    figures = {"searched": searched, "afresh": afresh, "ratio": searched / afresh}
    return {key: round(value, 2) for key, value in figures.items()}


if __name__ == "__main__":
    record("stack_speed", {name: row(name) for name in sys.argv[1:] or STACKS})
