"""Worlds per CPU second for three httpx requests to FastAPI under uvicorn. It needs an idle Linux.

The whole machine's busy time is counted, since a world spans several processes. A short search is
subtracted from a long one, which leaves out imports and the determinism check.
"""

import os
import sys
from pathlib import Path

from experiments.common import record
from experiments.libraries import explore

SHORT, LONG = 20, 220


def busy_seconds() -> float:
    """The user, nice and system columns of proc_stat(5)."""
    return sum(map(int, Path("/proc/stat").read_text().split()[1:4])) / os.sysconf("SC_CLK_TCK")


def cost(branches: int) -> float:
    before = busy_seconds()
    result = explore("fastapi_httpx", branches)
    if (result["verdict"], result["branches"]) != ("PASS", branches):
        sys.exit(f"the search did not run {branches} passing worlds: {result}")
    return busy_seconds() - before


if __name__ == "__main__":
    short, long = cost(SHORT), cost(LONG)
    figures = {"cpu_seconds": {str(SHORT): round(short, 1), str(LONG): round(long, 1)}}
    record(
        "service_speed", {**figures, "worlds_per_second": round((LONG - SHORT) / (long - short))}
    )
