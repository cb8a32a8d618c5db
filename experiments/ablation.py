"""What each idea of the guide is worth: branches to the first failure, with it turned off."""

import contextlib
import statistics
from concurrent.futures import ProcessPoolExecutor
from typing import Any
from unittest.mock import patch

from experiments.common import record, until_failure
from experiments.protocols import SETS
from worldline.search import into_budget, over_budget, shrink
from worldline.search.guided import corpus, mutators, strategy

SMALL = """price_feed relay_retries quorum_read shard_lease dedup_cache three_phase_commit
kafka_replication raft""".split()
# The scenarios, how many seeds, and the cap.
GROUPS = {"small": (SMALL, 10, 500), "protocols": (SETS["tuning"], 3, 400)}
OVER_BUDGET_ONLY = ((1 << 62, [strategy.Turn.OVER]),)
WITHOUT: dict[str, Any] = {
    "nothing": contextlib.nullcontext(),
    "aimed moves": patch.multiple(strategy, _TURNS=OVER_BUDGET_ONLY, LARGE=0),
    "bursts": patch.object(mutators._RetryMoves, "__iter__", lambda _: iter(())),
    "cuts": patch.object(mutators, "_cuts", lambda _: ()),
    "even samples": patch.multiple(strategy, EVEN_FIRST=0, EVEN_LAST=0),
    "uneven samples": patch.multiple(strategy, EVEN_FIRST=9, EVEN_LAST=9),
    "rare behaviours": patch.object(corpus, "FROM_BASELINE", 1),
    "swarms": patch.object(
        over_budget.OverBudgetInjector, "_swarm", lambda self: [*self.space.open_faults(())]
    ),
    "substitutes": patch.object(into_budget, "MAX_SUBSTITUTES", 0),
}
ONLY_SMALL = ("aimed moves", "bursts", "cuts")  # A long world gets only a few aimed moves.


def branches(without: str, spec: str, seed: int, cap: int) -> int:
    with WITHOUT[without], patch.object(shrink.Shrinker, "shrink", lambda self: self.best):
        return until_failure(spec, "guided", seed, cap)[1]


if __name__ == "__main__":
    rows: dict[str, Any] = {without: {} for without in WITHOUT}
    with ProcessPoolExecutor(2) as pool:
        for without, row in rows.items():
            for group, (specs, seeds, cap) in GROUPS.items():
                if group == "small" or without not in ONLY_SMALL:
                    trials = [(without, s, seed, cap) for s in specs for seed in range(seeds)]
                    counts = list(pool.map(branches, *zip(*trials, strict=True)))
                    mean = round(statistics.geometric_mean(counts), 1)
                    row[group] = {"branches": mean, "missed": counts.count(cap), "of": len(counts)}
    record("ablation", {"without": rows})
