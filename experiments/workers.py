"""Two workers against one, on searches that run to their cap."""

from functools import partial

from experiments.common import fastest, record, search
from experiments.scale import wide
from worldline.api.scenario import Scenario

SEARCHES: dict[str, tuple[Scenario | str, int]] = {
    "rally": (wide, 60_000),
    "raft:fixed": ("raft:fixed", 20_000),
}


def long_search(scenario: Scenario | str, branches: int, workers: int) -> None:
    assert search(scenario, branches=branches, workers=workers).branches == branches


def measure(scenario: Scenario | str, branches: int) -> dict[str, float]:
    times = fastest({str(n): partial(long_search, scenario, branches, n) for n in (1, 2)}, 1)
    return {
        "branches": branches,
        "seconds_on_one": round(times["1"], 1),
        "seconds_on_two": round(times["2"], 1),
        "speedup": round(times["1"] / times["2"], 2),
    }


if __name__ == "__main__":
    record("workers", {name: measure(*settings) for name, settings in SEARCHES.items()})
