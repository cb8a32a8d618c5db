"""Guided search beside random search, on the examples that run real programs.

Put redis 4.5.1 and httpcore 1.0.2 on PYTHONPATH: two of the bugs are in those releases.
"""

import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from experiments.common import record, until_failure

EXAMPLES = Path(__file__).parents[1] / "examples"
SEEDS, BRANCHES = 5, 200
SPECS = (
    "double_charge.py:double_charge",
    "redis_cancel.py:redis_cancel",
    "pool_cancel.py:pool_cancel",
    "shop/scenario.py:double_charge",
    "shop/scenario.py:oversold",
    "shop/scenario.py:lost_job",
)


def median(spec: str, strategy: str) -> float:
    trials = (until_failure(str(EXAMPLES / spec), strategy, s, BRANCHES) for s in range(SEEDS))
    return statistics.median(branches or BRANCHES for branches in trials)


if __name__ == "__main__":
    with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
        jobs = {x: {s: pool.submit(median, x, s) for s in ("guided", "random")} for x in SPECS}
        rows = {x: {s: job.result() for s, job in row.items()} for x, row in jobs.items()}
    record("examples", {"seeds": SEEDS, "cap": BRANCHES, "branches": rows})
