"""Guided search beside each random baseline, on protocols of real size.

    python -m experiments.protocols NAME SEEDS [SCENARIO ...]

NAME is `tuning`, `held_out`, or a name for the scenarios that follow. With ONLY=guided in the
environment, the baselines' figures are kept from the last run.
"""

import json
import os
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from experiments.common import OUT, record, until_failure
from experiments.protocols import SETS
from worldline.workflows.benchmark import BASELINES

BRANCHES = 3_000
OVERDRAWING = "random-overdraw"
STRATEGIES = ("guided", OVERDRAWING, *BASELINES)
METRICS = ("branches", "cpu_seconds")


def measure(spec: str, strategy: str, seeds: int) -> dict[str, Any]:
    """A baseline stops once it has missed on most seeds, since its median is then the cap."""
    trials: list[tuple[bool, int, float]] = []
    for seed in range(seeds):
        trials.append(until_failure(spec, strategy, seed, BRANCHES))
        if strategy != "guided" and sum(not found for found, _, _ in trials) > seeds / 2:
            break
    found, branches, seconds = zip(*trials, strict=True)
    rest = seeds - len(trials)
    missed = [trial[2] for trial in trials if not trial[0]] or [0.0]
    return {
        "found": sum(found),
        "seeds": len(trials),
        "branches": statistics.median([*branches, *[BRANCHES] * rest]),
        "cpu_seconds": round(statistics.median([*seconds, *[min(missed)] * rest]), 2),
    }


def advantage(rows: dict[str, Any], rivals: tuple[str, ...], metric: str) -> float:
    ratios = [min(row[r][metric] for r in rivals) / row["guided"][metric] for row in rows.values()]
    return round(statistics.geometric_mean(ratios), 1)


if __name__ == "__main__":
    name, seeds, specs = sys.argv[1], int(sys.argv[2]), sys.argv[3:] or SETS[sys.argv[1]]
    only, rows = os.environ.get("ONLY", "").split(), {}
    if only:
        rows = json.loads((OUT / f"protocols_{name}.json").read_text())["scenarios"]
    with ProcessPoolExecutor(2) as pool:
        jobs = {
            (x, s): pool.submit(measure, x, s, seeds) for x in specs for s in only or STRATEGIES
        }
        for (spec, strategy), job in jobs.items():
            rows.setdefault(spec.rpartition("/")[2], {})[strategy] = job.result()
    rivals = {"over_released": BASELINES, "over_overdrawing": (OVERDRAWING,)}
    summary = {key: {m: advantage(rows, who, m) for m in METRICS} for key, who in rivals.items()}
    record(f"protocols_{name}", {"cap": BRANCHES, "seeds": seeds, **summary, "scenarios": rows})
