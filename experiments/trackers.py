"""Reported bugs, each explored on the release that has it and on the one that fixed it.

Each release is installed into a folder of its own, under the system's temporary one.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from experiments.common import record

SCENARIOS = Path(__file__).with_name("reported") / "scenario.py"
BRANCHES = 300
BUGS = {
    "aiohttp_7859": ("aiohttp==3.9.0", "aiohttp==3.9.1"),
    "aiohttp_9670": ("aiohttp==3.10.10", "aiohttp==3.10.11"),
    "aiohttp_11725": ("aiohttp==3.13.1", "aiohttp==3.13.2"),
    "urllib3_1252": ("urllib3==1.26.15", "urllib3==2.0.2"),
    "redis_3056": ("redis==5.0.1", "redis==5.0.2"),
    "redis_3640": ("redis==5.3.0", "redis==6.4.0"),
}


def installed(release: str) -> Path:
    folder = Path(tempfile.gettempdir(), "worldline-releases", release)
    if not folder.exists():
        words = [sys.executable, "-m", "pip", "install", "--target", str(folder), release]
        subprocess.run(words, check=True, capture_output=True)
    return folder


def explore(bug: str, release: str) -> dict[str, Any]:
    words = [sys.executable, "-m", "worldline", "explore", f"{SCENARIOS}:{bug}", "--json"]
    env = os.environ | {"PYTHONPATH": str(installed(release))}
    with tempfile.TemporaryDirectory() as folder:
        words.append(f"--branches={BRANCHES}")
        result = json.loads(subprocess.run(words, cwd=folder, env=env, capture_output=True).stdout)
    failures = [
        {key: failure[key] for key in ("invariant", "reason", "schedule")}
        for failure in result.get("failures", ())
    ]
    kept = {
        key: result[key] for key in ("error", "evidence", "branches", "unknown") if key in result
    }
    return kept | {"failures": failures}


if __name__ == "__main__":
    names = sys.argv[1:] or BUGS
    record("trackers", {bug: {each: explore(bug, each) for each in BUGS[bug]} for bug in names})
