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

BRANCHES = 2_000
PROGRAM = f"""
import sys, time
import worldline as wl
started = time.process_time()
result = wl.explore(sys.argv[1], branches={BRANCHES})
print(result.branches / (time.process_time() - started))
"""


def rate(python: str, spec: str) -> int:
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | ({} if python == sys.executable else {"PYTHONPATH": ""})
        words = [python, "-c", PROGRAM, spec]
        return round(float(subprocess.check_output(words, cwd=folder, env=env)))


if __name__ == "__main__":
    specs = sys.argv[2:] or [spec.replace(":broken", ":fixed") for spec in PROTOCOLS]
    pythons = (sys.executable, sys.argv[1])
    rows = {spec.rpartition("/")[2]: [rate(python, spec) for python in pythons] for spec in specs}
    ratio = statistics.geometric_mean(ours / theirs for ours, theirs in rows.values())
    record("search_speed", {"ratio": round(ratio, 2), "ours_and_theirs": rows})
