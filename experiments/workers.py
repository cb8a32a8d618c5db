"""Two workers against one, on searches that run to their cap. Give names to run only those."""

import sys
from functools import partial
from typing import Any

from distributed import LocalCluster

from experiments.common import fastest, record, search

SEARCHES = {
    "raft": ("raft:fixed", 6_000),
    "shop": ("examples/shop/scenario.py:oversold_fixed", 160),
}


def long_search(spec: str, branches: int, **options: Any) -> None:
    assert search(spec, branches=branches, **options).branches == branches


def measure(spec: str, branches: int) -> dict[str, float]:
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        pools = {"one": {}, "two": {"workers": 2}, "dask": {"cluster": cluster.scheduler_address}}
        times = fastest({n: partial(long_search, spec, branches, **pools[n]) for n in pools}, 1)
    print(spec, times, file=sys.stderr)
    return {
        "branches": branches,
        "seconds_on_one": round(times["one"], 1),
        "speedup": round(times["one"] / times["two"], 2),
        "speedup_on_dask": round(times["one"] / times["dask"], 2),
    }


if __name__ == "__main__":
    record("workers", {name: measure(*SEARCHES[name]) for name in sys.argv[1:] or SEARCHES})
