"""Ten times as many files or synced writes must take about ten times as long.

Usage: `python -m experiments.file_speed [COMMIT]`, in a clone. COMMIT is the baseline. Each figure
is the CPU time of a replay with one power cut, less that of the same with no work.
"""

import compileall
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from experiments.common import record
from experiments.file_work import cpu_seconds

WORK = Path(__file__).with_name("file_work.py")
SIZES = {"files": 500, "replaced_files": 200, "synced_appends": 3_000, "commits": 50}
RELEASE = "9436abd"
MAX_SECONDS = 15


def seconds(package: str, name: str, count: int, host: str) -> float | None:
    """None if it takes more than `MAX_SECONDS`."""
    words = [sys.executable, "-P", str(WORK), name, str(count), host]
    env = os.environ | {"PYTHONPATH": package}
    with subprocess.Popen(words, env=env, stdout=subprocess.PIPE, process_group=0) as child:
        while cpu_seconds(str(child.pid)) < MAX_SECONDS:
            with suppress(subprocess.TimeoutExpired):
                return float(child.communicate(timeout=1)[0])
        os.killpg(child.pid, signal.SIGKILL)
    return None


def least(package: str, name: str, count: int, host: str, rounds: int) -> float | None:
    found = []
    for _ in range(rounds):
        if (taken := seconds(package, name, count, host)) is None:
            return None
        found.append(taken)
    return min(found)


def growth(package: str, host: str) -> dict[str, Any]:
    idle = least(package, "files", 0, host, rounds=3) or 0
    found = {}
    for name, size in SIZES.items():
        small, large = least(package, name, size, host, 2), least(package, name, 10 * size, host, 1)
        taken = {str(size): small, str(10 * size): large}
        found[name] = {count: each and round(each - idle, 2) for count, each in taken.items()}
    return found


def main(commit: str) -> None:
    here = str(WORK.parents[1])
    with tempfile.TemporaryDirectory() as earlier, ThreadPoolExecutor() as pool:
        archive = subprocess.check_output(["git", "archive", commit, "worldline"], cwd=here)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        compileall.compile_dir(earlier, quiet=1)
        found = pool.map(growth, (here, here, earlier), ("process", "command", "process"))
        figures = dict(zip(("process", "command", f"process at {commit}"), found, strict=True))
    record("file_speed", {"max_seconds": MAX_SECONDS, "cpu_seconds": figures})


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else RELEASE)
