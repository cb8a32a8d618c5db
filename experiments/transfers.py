"""Every genome against every bundled scenario, beside the branches that random search needs."""

import statistics
from typing import Any

from experiments.common import record, search
from worldline.genome.format import library, load_genome
from worldline.genome.transfer import Target
from worldline.run.loader import catalogue, load
from worldline.workflows.transfer import AUDIT_BINDINGS

SEEDS, CAP = 5, 1000


def main() -> None:
    genomes = {name: load_genome(path) for name, path in library().items()}
    matrix: dict[str, Any] = {}
    for entry in catalogue():
        name = str(entry["name"])
        scenario = load(name)
        firsts = [
            search(scenario, strategy="random", seed=s, branches=CAP).branches_to_first_failure
            for s in range(SEEDS)
        ]
        matrix[name] = {"random_median": statistics.median(first or CAP for first in firsts)}
        for genome in genomes:
            result = Target(scenario, audited=False).transfer(genomes[genome], AUDIT_BINDINGS)
            matrix[name][genome] = f"{result.outcome} {result.branches}"
    outcomes = [row[genome].split()[0] for row in matrix.values() for genome in genomes]
    record(
        "transfers",
        {
            "random_cap": CAP,
            "totals": {o: outcomes.count(o) for o in sorted(set(outcomes))},
            "matrix": matrix,
        },
    )


if __name__ == "__main__":
    main()
