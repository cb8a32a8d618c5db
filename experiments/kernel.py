"""The kernel against an idiomatic SimPy model, on a ring of five; and how it scales."""

import time
from concurrent.futures import ProcessPoolExecutor

from experiments.common import fastest, peak_megabytes, record
from experiments.release_side import with_simpy, with_worldline


def cost(events: int) -> dict[str, float]:
    before, started = peak_megabytes(), time.perf_counter()
    count = len(with_worldline(events // 2).log)
    return {
        "events": count,
        "seconds": round(time.perf_counter() - started, 3),
        "megabytes": peak_megabytes() - before,
    }


def main() -> None:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # A fresh heap for each size.
        scaling = list(pool.map(cost, (100_000, 300_000, 1_000_000)))
    messages = 100_000
    times = fastest(
        {"worldline": lambda: with_worldline(messages), "simpy": lambda: with_simpy(messages)}, 7
    )
    rates = {name: round(messages / seconds) for name, seconds in times.items()}
    record(
        "kernel",
        {
            "messages_per_second": rates,
            "ratio": round(times["simpy"] / times["worldline"], 2),
            "scaling": scaling,
        },
    )


if __name__ == "__main__":
    main()
