"""Worlds per CPU second, and memory, for three httpx requests to FastAPI under uvicorn, on Linux.

A world spans several processes, so both are summed over all that this one has started.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from experiments.common import record, search
from experiments.libraries import SCENARIOS
from worldline.hosts import children

WARM_UP, SOME, MANY = 50, 1_000, 10_000


def family(pid: int) -> list[Path]:
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(word) for task in tasks for word in task.read_text().split()]
    return [Path(f"/proc/{pid}"), *(each for child in children for each in family(child))]


def usage() -> tuple[float, int]:
    """CPU seconds, those of ended children too; and megabytes, with shared pages split."""
    ticks = kilobytes = 0
    for process in family(os.getpid()):
        with suppress(OSError):
            ticks += sum(
                map(int, (process / "stat").read_text().rpartition(") ")[2].split()[11:15])
            )
            shares = re.findall(r"^Pss: +(\d+)", (process / "smaps_rollup").read_text(), re.M)
            kilobytes += sum(map(int, shares))
    return ticks / os.sysconf("SC_CLK_TCK"), kilobytes // 1024


def main() -> None:
    children.adopt_orphans()
    marks: dict[int, tuple[float, int]] = {}

    def progress(branches: int, failing: int) -> None:
        if branches in (WARM_UP, SOME, MANY):
            marks[branches] = usage()

    result = search(f"{SCENARIOS}:fastapi_httpx", branches=MANY, budget=3, progress=progress)
    assert (result.verdict, result.branches) == ("PASS", MANY)
    rate = (MANY - WARM_UP) / (marks[MANY][0] - marks[WARM_UP][0])
    megabytes = {str(count): marks[count][1] for count in (SOME, MANY)}
    record("service_speed", {"worlds_per_cpu_second": round(rate, 1), "megabytes": megabytes})


if __name__ == "__main__":
    main()
