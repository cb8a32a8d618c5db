"""Worlds a second with each real server, beside an earlier release. It needs an idle machine.

Usage: `python -m experiments.server_speed PYTHON`, where PYTHON has that release installed.
"""

import subprocess
import sys
from pathlib import Path

from experiments.common import record

SIDE = Path(__file__).with_name("server_speed_side.py")
SETTINGS = {"one core": "1 1", "two cores": "2 1", "two cores, two workers": "2 2"}


def main(earlier: str) -> None:
    def measure(python: str, kind: str, setting: str) -> float:
        return round(
            float(subprocess.check_output([python, "-P", SIDE, kind, *setting.split()])), 1
        )

    pythons = {"earlier": earlier, "now": sys.executable}
    figures = {
        kind: {
            name: {side: measure(python, kind, setting) for side, python in pythons.items()}
            for name, setting in SETTINGS.items()
        }
        for kind in ("postgres", "redis")
    }
    record("server_speed", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
