"""How long people wait: start-up, a first failure, the demo, a report, and verifying a bundle."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from nacl.signing import SigningKey
from playwright.sync_api import sync_playwright

import worldline as wl
from experiments.common import fastest, record
from experiments.scale import rally
from worldline.evidence import bundle

WORLDLINE = str(Path(sys.executable).with_name("worldline"))


def verifying(count: int) -> Callable[[], object]:
    key = SigningKey(bytes(32))
    records = [
        {
            "version": 1, "type": "evidence", "kind": "ATTESTED", "producer": "kernel", "time": n,
            "claim": "the commit repairs the scenario's failure",
            "subject": {"commit": f"{n:040x}", "tree": f"{n:064x}"},
            "bounds": {"branches": 5000, "budget": 2},
            "assumptions": ["the roles are deterministic"],
        }
        for n in range(count)
    ]  # fmt: skip
    data = bundle.seal(None, records, key, 0)
    return lambda: bundle.parse(data, key.verify_key)


@wl.scenario
def long_trace(world: wl.World) -> None:
    rally(world, 50_000)  # A send and a receipt on each tick.
    world.allow(wl.Drop(between=(49_990, 50_000)))
    world.check(wl.invariant("rally.goes_on")(lambda trace: len(trace.events) > 100_000))


def opening_a_report(folder: str) -> dict[str, float]:
    url = Path(str(wl.explore(long_trace, out=folder).run_dir), "report.html").as_uri()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        return fastest(
            {"open a report": lambda: (page.goto(url), page.wait_for_selector("svg"))}, 1
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:

        def command(status: int, *words: str) -> Callable[[], object]:
            def run() -> None:
                assert (
                    subprocess.run(words, cwd=folder, capture_output=True, check=False).returncode
                    == status
                )

            return run

        times = fastest(
            {
                "import click": command(0, sys.executable, "-c", "import click"),
                "--help": command(0, WORLDLINE, "--help"),
            },
            15,
        )
        times |= fastest(
            {"explore port_alert": command(1, WORLDLINE, "explore", "port_alert", "--fresh")}
        )
        times |= fastest({"demo": command(0, WORLDLINE, "demo")}, 1)
        times |= opening_a_report(folder)
    times |= fastest(
        {f"verify {count} records": verifying(count) for count in (10_000, 100_000)}, 3
    )
    record(
        "latency",
        {
            "seconds": {name: round(seconds, 3) for name, seconds in times.items()},
            "help_ratio": round(times["--help"] / times["import click"], 2),
        },
    )


if __name__ == "__main__":
    main()
