"""The search benchmark, on every scenario of this folder."""

import json
from pathlib import Path

from experiments.common import OUT
from worldline.api.scenario import Scenario
from worldline.report.benchmark import write_benchmark
from worldline.run.loader import import_file
from worldline.workflows.benchmark import benchmark

if __name__ == "__main__":
    specs = [
        f"{path}:{name}"
        for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))
        for name, value in vars(import_file(path)).items()
        if isinstance(value, Scenario)
    ]
    data = benchmark(specs, print, seeds=20, branches=1000, all_branches=100, workers=2)
    write_benchmark(data, str(OUT / "held_out"))
    print(json.dumps(data["summary"], indent=1))
