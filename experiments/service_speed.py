"""Worlds a CPU second on real services, and the time to a first verdict, beside an earlier release.

Usage: `python -m experiments.service_speed PYTHON`, where PYTHON has that release installed.
The two sides take turns, so that both meet the same noise. A world spans many processes, so time
and memory are summed over all.
"""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from experiments.common import record
from experiments.family_clock import FamilyClock
from experiments.libraries import SCENARIOS

SIDE = Path(__file__).with_name("service_speed_side.py")
FASTAPI = f"{SCENARIOS}:fastapi_httpx"
SHOP = Path(__file__).parents[1] / "examples" / "shop" / "scenario.py"
VERDICT_ROUNDS = 3

Pythons = dict[str, str]  # By side.


class Setting(NamedTuple):
    spec: str
    strategy: str
    budget: int
    worlds_in_round: int
    rounds: int  # The first has the start-up, and does not count.


SETTINGS = {
    "fastapi": Setting(FASTAPI, "guided", 3, 50, 10),
    "fastapi, over-budget samples": Setting(FASTAPI, "random-overdraw", 3, 50, 6),
    **{
        f"shop, {name}": Setting(f"{SHOP}:{name}_fixed", "guided", 1, 20, 5)
        for name in ("double_charge", "oversold", "lost_job")
    },
}


def family(pid: int) -> list[int]:
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(word) for task in tasks for word in task.read_text().split()]
    return [pid, *(each for child in children for each in family(child))]


def megabytes(pid: int) -> int:
    """Of a process and its descendants, with shared pages split."""
    kilobytes = 0
    for each in family(pid):
        with suppress(OSError):
            text = Path(f"/proc/{each}/smaps_rollup").read_text()
            kilobytes += sum(map(int, re.findall(r"^Pss: +(\d+)", text, re.M)))
    return kilobytes // 1024


def search_speed(clock: FamilyClock, pythons: Pythons, setting: Setting) -> dict[str, object]:
    seconds, pipe = dict.fromkeys(pythons, 0.0), subprocess.PIPE
    with ExitStack() as cleanup:
        searches = {}
        for side, python in pythons.items():
            words = [python, "-P", str(SIDE), *map(str, setting)]
            search = cleanup.enter_context(subprocess.Popen(words, 0, stdin=pipe, stdout=pipe))
            assert search.stdout is not None and search.stdout.readline()
            searches[side] = search
        for _ in range(1, setting.rounds):
            for side, search in searches.items():
                assert search.stdin is not None and search.stdout is not None
                started = clock.seconds()
                search.stdin.write(b"\n")
                assert search.stdout.readline()
                seconds[side] += clock.seconds() - started
        memory = {side: megabytes(search.pid) for side, search in searches.items()}
        for search in searches.values():
            search.communicate(b"\n")
            assert search.returncode == 0
    worlds = setting.worlds_in_round * (setting.rounds - 1)
    return {
        "worlds_per_cpu_second": {side: round(worlds / seconds[side], 1) for side in pythons},
        "ratio": round(seconds["earlier"] / seconds["now"], 2),
        "megabytes": memory,
    }


def first_verdict(clock: FamilyClock, pythons: Pythons) -> dict[str, object]:
    """The best of a few runs of the whole command."""
    cpu, wall = (dict.fromkeys(pythons, float("inf")) for _ in range(2))
    for _ in range(VERDICT_ROUNDS):
        for side, python in pythons.items():
            with tempfile.TemporaryDirectory() as folder:
                words = [python, "-m", "worldline", "explore", FASTAPI, "--branches=10"]
                cpu_before, wall_before = clock.seconds(), time.perf_counter()
                subprocess.run(words, cwd=folder, check=True, capture_output=True)
                cpu[side] = min(cpu[side], round(clock.seconds() - cpu_before, 1))
                wall[side] = min(wall[side], round(time.perf_counter() - wall_before, 1))
    return {"cpu_seconds": cpu, "seconds": wall, "ratio": round(cpu["earlier"] / cpu["now"], 2)}


def main(earlier: str) -> None:
    clock, pythons = FamilyClock(), {"earlier": earlier, "now": sys.executable}
    figures = {name: search_speed(clock, pythons, setting) for name, setting in SETTINGS.items()}
    record("service_speed", {"searches": figures, "first_verdict": first_verdict(clock, pythons)})


if __name__ == "__main__":
    main(*sys.argv[1:])
