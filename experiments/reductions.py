"""The worlds that it takes to cover each safe protocol, with reductions and without."""

import statistics

from experiments.common import record, search
from worldline.loader import load

SAFE = (
    "retry_delivery:safe", "classic_delivery:safe", "redundant_delivery", "ack_delivery",
    "two_phase_commit:safe", "three_phase_commit:safe", "kafka_replication:safe",
)  # fmt: skip


def main() -> None:
    rows = {}
    for name in SAFE:
        for case in load(name).cases:
            results = [
                search(name, case=case, strategy=s, branches=10**6)
                for s in ("exhaustive", "guided")
            ]
            assert all(result.evidence == "PROVED_WITHIN_MODEL" for result in results)
            rows[f"{name} {case}"] = {"plain": results[0].branches, "reduced": results[1].branches}
    plain, reduced = (sum(row[key] for row in rows.values()) for key in ("plain", "reduced"))
    mean = statistics.geometric_mean(row["plain"] / row["reduced"] for row in rows.values())
    record(
        "reductions",
        {
            "worlds": rows,
            "ratio_of_totals": round(plain / reduced, 1),
            "geometric_mean": round(mean, 1),
        },
    )


if __name__ == "__main__":
    main()
