"""Worlds per CPU second on fixed protocols, beside another release.

    python -m experiments.search_speed PYTHON [SCENARIO ...]

PYTHON is an interpreter that has that release installed.
"""

import os
import statistics
import subprocess
import sys
import tempfile

from experiments.blind import PROTOCOLS
from experiments.common import record

BRANCHES = 1_000
PROGRAM = f"""
import sys, time
import worldline as wl
started = time.process_time()
result = wl.explore(sys.argv[1], strategy=sys.argv[2], branches={BRANCHES})
print(result.branches / (time.process_time() - started))
"""


def rate(python: str, spec: str, strategy: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | ({} if python == sys.executable else {"PYTHONPATH": ""})
        words = [python, "-c", PROGRAM, spec, strategy]
        return round(float(subprocess.check_output(words, cwd=folder, env=env)))


if __name__ == "__main__":
    specs = sys.argv[2:] or [spec.replace(":broken", ":fixed") for spec in PROTOCOLS]
    figures = {}
    for strategy in ("guided", "random"):
        rows = {
            spec.rpartition("/")[2]: [
                rate(p, spec, strategy) for p in (sys.executable, sys.argv[1])
            ]
            for spec in specs
        }
        ratio = statistics.geometric_mean(ours / theirs for ours, theirs in rows.values())
        figures[strategy] = {"ratio": round(ratio, 2), "ours_and_theirs": rows}
    record("search_speed", figures)
