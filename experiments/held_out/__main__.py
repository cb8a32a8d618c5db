"""The search benchmark, on every scenario of this folder."""

import json

from experiments.common import OUT
from experiments.held_out import specs
from worldline.report.benchmark import write_benchmark
from worldline.workflows.benchmark import benchmark

if __name__ == "__main__":
    data = benchmark(specs(), print, seeds=20, branches=1000, all_branches=100, workers=2)
    write_benchmark(data, str(OUT / "held_out"))
    print(json.dumps(data["summary"], indent=1))
