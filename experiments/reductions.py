"""The worlds that it takes to cover each safe protocol, with reductions and without."""

import statistics
from functools import partial

from experiments.common import fastest, record, search
from worldline.run.loader import load
from worldline.search.results import Exploration

SIDES = ("plain", "reduced")
SAFE = (
    "retry_delivery:safe", "classic_delivery:safe", "redundant_delivery", "ack_delivery",
    "two_phase_commit:safe", "three_phase_commit:safe", "kafka_replication:safe",
)  # fmt: skip


def cover(name: str, case: str, strategy: str) -> Exploration:
    result = search(name, case=case, strategy=strategy, branches=10**6)
    assert result.evidence == "PROVED_WITHIN_MODEL"
    return result


def measure(name: str, case: str) -> dict[str, float]:
    plain, reduced = (partial(cover, name, case, strategy) for strategy in ("exhaustive", "guided"))
    seconds, result = fastest({"plain": plain, "reduced": reduced}, 3), reduced()
    return {
        "plain": plain().branches,
        "reduced": result.branches,
        "states": result.cases[0]["states"],
        **{f"{side}_seconds": round(value, 3) for side, value in seconds.items()},
    }


def main() -> None:
    rows = {f"{name} {case}": measure(name, case) for name in SAFE for case in load(name).cases}
    ratios = {}
    for what, end in (("worlds", ""), ("time", "_seconds")):
        plain, reduced = ([row[side + end] for row in rows.values()] for side in SIDES)
        mean = statistics.geometric_mean(a / b for a, b in zip(plain, reduced, strict=True))
        ratios[what] = {
            "total": round(sum(plain) / sum(reduced), 1),
            "geometric_mean": round(mean, 1),
        }
    record("reductions", {"settings": rows, "ratios": ratios})


if __name__ == "__main__":
    main()
