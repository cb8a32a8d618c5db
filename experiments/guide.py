"""Guided search beside each random baseline, on scenarios of real size.

    python -m experiments.guide NAME SEEDS CAP [SCENARIO ...]

NAME is `protocols` or `services` for the blind sets, `tuning`, or a name for the scenarios that
follow. A search that finds nothing in CAP branches counts as the cap.
"""

import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from experiments.blind import PROTOCOLS, SERVICES
from experiments.common import record, until_failure
from experiments.family_clock import FamilyClock
from experiments.protocols import TUNING
from worldline.workflows.benchmark import BASELINES

SETS = {"protocols": PROTOCOLS, "services": SERVICES, "tuning": TUNING}
STRATEGIES = ("guided", "random-overdraw", *BASELINES)
RIVALS = {"over_best_random": STRATEGIES[1:], "over_within_budget": BASELINES}
METRICS = ("branches", "cpu_seconds")
BASELINE_MISSES = 2  # A baseline within the budget stops if it misses on all of its first seeds.


def measure(spec: str, strategy: str, seeds: int, cap: int) -> dict[str, Any]:
    trials: list[tuple[bool, int, float]] = []
    clock = FamilyClock()
    for seed in range(seeds):
        started, branches = clock.seconds(), until_failure(spec, strategy, seed, cap)
        trials.append((branches is not None, branches or cap, clock.seconds() - started))
        misses = sum(not found for found, _, _ in trials)
        if strategy in BASELINES and (
            misses == len(trials) == BASELINE_MISSES or misses > seeds / 2
        ):
            break
    found, counts, seconds = zip(*trials, strict=True)
    return {
        "found": sum(found),
        "seeds": len(trials),
        "branches": statistics.median(counts),
        "cpu_seconds": round(statistics.median(seconds), 2),
    }


def advantage(rows: dict[str, Any], rivals: tuple[str, ...], cap: int) -> dict[str, float]:
    """Geometric means. Each is a bound if a median of the rivals' or of the guide's is the cap."""
    best = [{m: min(row[r][m] for r in rivals) for m in METRICS} for row in rows.values()]
    guided = [row["guided"] for row in rows.values()]
    ratios = {m: [b[m] / g[m] for b, g in zip(best, guided, strict=True)] for m in METRICS}
    return {m: round(statistics.geometric_mean(ratios[m]), 1) for m in METRICS} | {
        "rivals_at_cap": sum(row["branches"] == cap for row in best),
        "guided_at_cap": sum(row["branches"] == cap for row in guided),
    }


if __name__ == "__main__":
    name, seeds, cap = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    rows: dict[str, Any] = {}
    with ProcessPoolExecutor(2) as pool:
        specs = sys.argv[4:] or SETS[name]
        jobs = {(x, s): pool.submit(measure, x, s, seeds, cap) for s in STRATEGIES for x in specs}
        for (spec, strategy), job in jobs.items():
            rows.setdefault(spec.rpartition("/")[2], {})[strategy] = job.result()
            print(spec.rpartition("/")[2], strategy, job.result(), file=sys.stderr)
    summary = {key: advantage(rows, rivals, cap) for key, rivals in RIVALS.items()}
    record(f"guide_{name}", {"cap": cap, "seeds": seeds, **summary, "scenarios": rows})
