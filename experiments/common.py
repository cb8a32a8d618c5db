"""What the experiments share."""

import json
import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from worldline.api.scenario import Scenario
from worldline.model.files import write_json
from worldline.run.loader import load
from worldline.search.explore import Explorer, Options
from worldline.search.results import Exploration

OUT = Path(os.environ.get("EXPERIMENTS_OUT", Path(__file__).with_name("out")))


def record(name: str, figures: dict[str, Any]) -> None:
    machine = {
        "python": platform.python_version(),
        "cpu": platform.machine(),
        "cores": os.cpu_count(),
    }
    write_json(OUT / f"{name}.json", {"version": 1, "machine": machine, **figures})
    print(json.dumps(figures, indent=1))


def fastest(rivals: dict[str, Callable[[], object]], rounds: int = 5) -> dict[str, float]:
    """Each rival's best time in seconds. They take turns, so that all meet the same noise."""
    best = dict.fromkeys(rivals, float("inf"))
    for _ in range(rounds):
        for name, work in rivals.items():
            started = time.perf_counter()
            work()
            best[name] = min(best[name], time.perf_counter() - started)
    return best


def search(scenario: Scenario | str, **options: Any) -> Exploration:
    """The search alone, without the determinism check."""
    return Explorer(load(scenario), Options(audit=False, **options)).explore()


def until_failure(spec: str, strategy: str, seed: int, cap: int) -> int | None:
    """The branches to the first failure, if it finds one."""
    scenario = load(spec)
    result = search(scenario, strategy=strategy, seed=seed, branches=cap, case=scenario.case(None))
    return result.branches_to_first_failure


def peak_megabytes() -> int:
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
