"""Each failing scenario against its own genome; and the library against each protocol of real size.

    python -m experiments.own_genomes [FILE ...]

Each FILE is one more protocol. Its failure is replayed from the `.schedule.json` beside it.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import worldline as wl
from experiments import pairs, protocols
from experiments.common import record, search
from worldline.api.scenario import Scenario
from worldline.genome.extract import extract
from worldline.genome.format import library, load_genome
from worldline.genome.transfer import REPRODUCED, Target, transfer
from worldline.run.loader import catalogue, import_file, load
from worldline.workflow import AUDIT_BINDINGS

HERE, BRANCHES, SEEDS = Path(__file__).parent, 3_000, 4


def small() -> list[str]:
    files = sorted(x for name in ("tuning", "held_out") for x in (HERE / name).glob("[a-z]*.py"))
    return [
        *(str(entry["name"]) for entry in catalogue()),
        *(f"raft:{bug}" for bug in ("duplicate_vote", "old_term_commit")),
        *(f"{pairs.target(g, name)}:broken" for g in pairs.SETS for name in pairs.SETS[g]),
        *(
            f"{path}:{name}"
            for path in files
            for name, value in vars(import_file(path)).items()
            if isinstance(value, Scenario)
        ),
    ]


def own(spec: str) -> dict[str, Any]:
    if (known := Path(spec).with_suffix(".schedule.json")).is_file():
        failures = wl.replay(spec, known).failures
    else:
        searches = (search(spec, branches=BRANCHES, seed=seed).failures for seed in range(SEEDS))
        failures = next(filter(None, searches), [])
    if not failures:
        return {"outcome": "no failure found"}
    genome = extract(failures[0])
    result = transfer(genome, load(spec), audited=False)
    return {
        "outcome": result.outcome,
        "branches": result.branches,
        "selectors": len(genome["selectors"]),
        "pinned": "pins" in genome,
    }


def audit(spec: str) -> dict[str, int]:
    """The genomes that reproduce, each with the bindings that it took."""
    target = Target(load(spec), audited=False)
    results = {n: target.transfer(load_genome(p), AUDIT_BINDINGS) for n, p in library().items()}
    return {
        name: len(each.bindings) for name, each in results.items() if each.outcome == REPRODUCED
    }


if __name__ == "__main__":
    large = [*(spec for specs in protocols.SETS.values() for spec in specs), *sys.argv[1:]]
    parts = {"small": (own, small()), "large": (own, large), "library_on_large": (audit, large)}
    figures: dict[str, Any] = {}
    with ProcessPoolExecutor(2) as pool:
        for part, (measure, specs) in parts.items():
            names = (spec.removeprefix(f"{HERE}/").split("../")[-1] for spec in specs)
            figures[part] = dict(zip(names, pool.map(measure, specs), strict=True))
    record("own_genomes", figures)
