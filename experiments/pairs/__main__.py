"""Each pair in both directions, and its immune twin, beside the branches of random search."""

import statistics
from typing import Any

from experiments.common import record, search, until_failure
from experiments.library import MECHANISMS
from experiments.pairs import SETS, target
from worldline.genome.extract import extract
from worldline.genome.format import Genome, library, load_genome
from worldline.genome.transfer import transfer
from worldline.run.loader import load

SEEDS, CAP = 5, 1000


def carry(genome: Genome, spec: str) -> str:
    result = transfer(genome, load(spec), audited=False)
    return f"{result.outcome} {result.branches}"


def measure(group: str, mechanism: str) -> dict[str, Any]:
    genome, path = load_genome(library()[mechanism]), target(group, mechanism)
    failures = search(f"{path}:broken").failures
    if failures[0].invariant == "prompt":  # That is the check on latency, and not the mechanism.
        failures = search(f"{path}:broken", all=True, branches=CAP).failures
    own = extract(next(failure for failure in failures if failure.invariant != "prompt"))
    randoms = (until_failure(f"{path}:broken", "random", seed, CAP) or CAP for seed in range(SEEDS))
    row = {
        "broken": carry(genome, f"{path}:broken"),
        "immune": carry(genome, f"{path}:immune"),
        "random_median": statistics.median(randoms),
        "back_to_source": carry(own, MECHANISMS[mechanism].source),
    }
    for other in SETS:
        if other != group and mechanism in SETS[other]:
            row["to_other_set"] = carry(own, f"{target(other, mechanism)}:broken")
    return row


if __name__ == "__main__":
    record("pairs", {group: {name: measure(group, name) for name in SETS[group]} for group in SETS})
