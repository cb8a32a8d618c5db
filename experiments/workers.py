"""Two workers against one, on a search that runs to its cap."""

from functools import partial

from experiments.common import fastest, record, search
from experiments.scale import wide

BRANCHES = 20_000


def long_search(workers: int) -> None:
    result = search(wide, branches=BRANCHES, workers=workers)
    assert result.branches == BRANCHES


if __name__ == "__main__":
    times = fastest({"one": partial(long_search, 1), "two": partial(long_search, 2)}, 1)
    seconds = {name: round(value, 1) for name, value in times.items()}
    record("workers", {"seconds": seconds, "speedup": round(times["one"] / times["two"], 2)})
