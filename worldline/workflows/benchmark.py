"""Benchmark guided search against random baselines, in the same space and with the same cap."""

from __future__ import annotations

import os
import platform
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from worldline.run.loader import load
from worldline.search.explore import Explorer, Options
from worldline.search.results import Json
from worldline.search.sampling import STYLES

VERSION = 1
BASELINES = tuple(f"random-{style}" for style in STYLES)
HARD = 20  # A scenario counts towards the headline if the best baseline needs this many branches.

# Every bundled scenario that fails under faults. Those that fail on an input alone are left out.
SCENARIOS = (
    "port_alert", "convoy_lostlink", "checkout", "price_feed", "mailer", "relay_retries",
    "quorum_read", "shard_lease", "dedup_cache", "forgetful_meter", "simple_delivery",
    "retry_delivery", "classic_delivery", "two_phase_commit", "two_phase_timeout",
    "two_phase_cooperative", "three_phase_commit", "kafka_replication", "raft",
    "raft:duplicate_vote", "raft:old_term_commit", "blind_retry", "expired_grant",
    "idempotency_crash", "lock_aba", "replayed_request", "tool_poisoning", "ordered_router",
)  # fmt: skip


def _trial(spec: str, strategy: str, seed: int, branches: int, all_branches: int) -> Json:
    """Measure one strategy on one seed. Only the first case is searched: the others have no bug."""
    scenario = load(spec)
    case = scenario.case(None)
    started = time.process_time()
    options = Options(strategy, seed, branches, case=case, audit=False)
    first = Explorer(scenario, options).explore()
    total = time.process_time() - started
    options = Options(strategy, seed, all_branches, all=True, case=case, audit=False)
    every = Explorer(scenario, options).explore()
    return {
        "found": bool(first.failures),
        "branches_to_first_failure": first.branches_to_first_failure or branches,
        "cpu_seconds": total,
        "oracle_calls_to_one_minimal": (
            first.failures[0].calls_to_one_minimal if first.failures else None
        ),
        "failing_per_100": 100 * every.failing_worlds / all_branches,
        "distinct_failures": len(every.failures),
    }


def _spread(values: Sequence[float]) -> Json | None:
    if not values:
        return None
    quartiles = statistics.quantiles(values, method="inclusive") if len(values) > 1 else values
    low, high = quartiles[0], quartiles[-1]
    figures = {
        "median": statistics.median(values),
        "q1": low,
        "q3": high,
        "min": min(values),
        "max": max(values),
    }
    return {name: round(value, 5) for name, value in figures.items()}


def _compare(strategies: Json, metric: str, best: Callable[..., Any], floor: float = 0.0) -> Json:
    """Compare guided search with the baseline that does best on this scenario and metric."""
    name = best(BASELINES, key=lambda baseline: strategies[baseline][metric]["median"])
    ours, theirs = (max(floor, strategies[s][metric]["median"]) for s in ("guided", name))
    advantage = round(theirs / ours if best is min else ours / theirs, 3)
    return {"best_baseline": name, "guided": ours, "baseline": theirs, "advantage": advantage}


def _geometric_mean(ratios: Sequence[float]) -> float | None:
    return round(statistics.geometric_mean(ratios), 2) if ratios else None


def benchmark(
    specs: Sequence[str],
    announce: Callable[[str], None],
    seeds: int,
    branches: int,
    all_branches: int,
    workers: int,
) -> Json:
    rows = []
    names = [load(spec).name for spec in specs or SCENARIOS]
    with ProcessPoolExecutor(workers) as pool:
        for spec, name in zip(specs or SCENARIOS, names, strict=True):
            announce(name)
            strategies = {}
            for strategy in ("guided", *BASELINES):
                jobs = [
                    pool.submit(_trial, spec, strategy, seed, branches, all_branches)
                    for seed in range(seeds)
                ]
                trials = [job.result() for job in jobs]
                metrics = [metric for metric in trials[0] if metric != "found"]
                strategies[strategy] = {
                    "seeds_that_found_it": sum(trial["found"] for trial in trials),
                    **{m: _spread([t[m] for t in trials if t[m] is not None]) for m in metrics},
                }
            rows.append(
                {
                    "scenario": name,
                    "strategies": strategies,
                    "branches": _compare(strategies, "branches_to_first_failure", min),
                    "cpu": _compare(strategies, "cpu_seconds", min, 1e-4),
                    # A search that found none counts as if it had found half of one.
                    "failing": _compare(strategies, "failing_per_100", max, 50 / all_branches),
                    "distinct": _compare(strategies, "distinct_failures", max, 0.5),
                }
            )
    return {
        "version": VERSION,
        "settings": {"seeds": seeds, "branches": branches, "all_branches": all_branches},
        "machine": {
            "python": platform.python_version(),
            "cpu": platform.machine(),
            "cores": os.cpu_count(),
        },
        "summary": _summary(rows),
        "scenarios": rows,
    }


def _summary(rows: Sequence[Json]) -> Json:
    hard = [row for row in rows if row["branches"]["baseline"] >= HARD]
    return {
        "hard_scenarios": [row["scenario"] for row in hard],
        "branches_advantage_on_hard": _geometric_mean(
            [row["branches"]["advantage"] for row in hard]
        ),
        "cpu_advantage_on_hard": _geometric_mean([row["cpu"]["advantage"] for row in hard]),
        "worst_branches_advantage": min(row["branches"]["advantage"] for row in rows),
        "failing_advantage": _geometric_mean([row["failing"]["advantage"] for row in rows]),
        "losses": {
            metric: [
                row["scenario"]
                for row in (hard if metric == "cpu" else rows)
                if row[metric]["advantage"] < 1
            ]
            for metric in ("branches", "cpu", "failing", "distinct")
        },
    }
