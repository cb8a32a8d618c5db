"""This checkout beside an earlier release: the same results, and no slower.

Usage: `python -m experiments.release PYTHON`, where PYTHON has that release installed. Both sides
run `release_side.py`, in turns, and times are CPU seconds.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from experiments.common import record
from experiments.reductions import SAFE

SIDE = Path(__file__).with_name("release_side.py")
ROUNDS = 5
SCHEDULES = 1_000


def ask(python: str, *question: Any) -> Any:
    return json.loads(subprocess.check_output([python, "-P", SIDE, *map(str, question)]))


def best(pythons: dict[str, str], *question: Any) -> dict[str, dict[str, float]]:
    """For each side, the least of each figure over several rounds."""
    found: dict[str, dict[str, float]] = {side: {} for side in pythons}
    for _ in range(ROUNDS):
        for side, python in pythons.items():
            for name, value in ask(python, *question).items():
                found[side][name] = min(value, found[side].get(name, value))
    return found


def command(python: str, scenario: str) -> float:
    """The whole of `worldline explore`, with the fresh processes that it starts."""
    with tempfile.TemporaryDirectory() as out:
        words = [python, "-P", "-m", "worldline", "explore", scenario, "--out", out]
        _, status, usage = os.wait4(subprocess.Popen(words, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


def compared(pythons: dict[str, str], kind: str) -> dict[str, Any]:
    before, now = (ask(python, "schedules", kind, SCHEDULES) for python in pythons.values())
    pairs = enumerate(zip(before, now, strict=True))
    return {
        "replayed": len(now),
        "with_a_fault_applied": sum(world["applied"] > 0 for world in now),
        "failing": sum(world["verdict"] == "FAIL" for world in now),
        "differing": [number for number, (earlier, later) in pairs if earlier != later],
    }


def main(earlier: str) -> None:
    pythons = {"earlier": earlier, "now": sys.executable}
    messages = 100_000
    kernel = best(pythons, "kernel", messages)
    seconds = {side: times["worldline"] for side, times in kernel.items()}
    seconds["simpy"] = min(times["simpy"] for times in kernel.values())
    proofs = best(pythons, "proofs", *SAFE)
    figures = {
        "schedules": {kind: compared(pythons, kind) for kind in ("roles", "processes")},
        "messages_per_second": {side: round(messages / value) for side, value in seconds.items()},
        "explore_seconds": {
            name: {
                side: round(min(command(python, name) for _ in range(3)), 2)
                for side, python in pythons.items()
            }
            for name in SAFE
        },
        "proof_seconds": {
            name: {side: round(times[name], 3) for side, times in proofs.items()}
            for name in proofs["now"]
        },
    }
    record("release", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
