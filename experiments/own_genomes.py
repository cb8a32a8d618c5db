"""Each failing scenario against its own genome; and other genomes on each protocol of real size.

    python -m experiments.own_genomes [FILE ...]

Each FILE is one more protocol. Its failure is replayed from the `.schedule.json` beside it.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import worldline as wl
from experiments import pairs, protocols
from experiments.common import record, search
from worldline.api.scenario import Scenario
from worldline.genome.extract import extract
from worldline.genome.format import Genome, library, load_genome
from worldline.genome.transfer import REPRODUCED, Target, transfer
from worldline.run.loader import catalogue, import_file, load
from worldline.workflows.transfer import AUDIT_BINDINGS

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
        "genome": genome,
    }


def audit(genomes: dict[str, Genome], spec: str) -> dict[str, int]:
    """The genomes of other sources that reproduce, each with the bindings that it took."""
    target, others = Target(load(spec), audited=False), sorted(genomes.keys() - {short(spec)})
    results = {name: target.transfer(genomes[name], AUDIT_BINDINGS) for name in others}
    return {name: len(x.bindings) for name, x in results.items() if x.outcome == REPRODUCED}


def short(spec: str) -> str:
    return spec.removeprefix(f"{HERE}/") if spec.startswith(str(HERE)) else Path(spec).name


if __name__ == "__main__":
    large = [*protocols.TUNING, *sys.argv[1:]]
    with ProcessPoolExecutor(2) as pool:

        def table(measure: Any, specs: list[str]) -> dict[str, Any]:
            return dict(zip(map(short, specs), pool.map(measure, specs), strict=True))

        figures = {"small": table(own, small()), "large": table(own, large)}
        found = {n: row.pop("genome", None) for rows in figures.values() for n, row in rows.items()}
        siblings = {name: found[name] for name in figures["large"] if found[name]}
        bundled = {name: load_genome(path) for name, path in library().items()}
        figures["library_on_large"] = table(partial(audit, bundled), large)
        figures["large_on_large"] = table(partial(audit, siblings), large)
    record("own_genomes", figures)
