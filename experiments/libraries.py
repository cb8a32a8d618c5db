"""Popular libraries, unchanged: each is explored twice, with faults, and must give one digest.

It needs: aiohttp aiosqlite django fastapi flask httpx mcp openai redis requests sqlalchemy[asyncio]
tenacity uvicorn uvloop waitress websockets.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from experiments.common import record

SCENARIOS = Path(__file__).with_name("services") / "scenario.py"
BRANCHES = 12
NAMES = """
fastapi_httpx fastapi_uvloop starlette_requests flask_urllib3 django_requests aiohttp_both
websockets_both redis_blocking redis_asyncio sqlalchemy_sqlite3 sqlalchemy_aiosqlite tenacity_reset
openai_sdk mcp_sdk waitress_requests lost_update
"""


def explore(name: str, branches: int = BRANCHES) -> dict[str, Any]:
    words = [sys.executable, "-m", "worldline", "explore", f"{SCENARIOS}:{name}", "--json"]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run([*words, f"--branches={branches}"], cwd=folder, capture_output=True)
    return dict(json.loads(done.stdout))


def row(name: str) -> dict[str, Any]:
    first = explore(name)
    if "error" in first:
        return {"refused": first["error"]}
    kept = {key: first[key] for key in ("verdict", "branches", "unknown")}
    return kept | {"same_digest": first["digest"] == explore(name)["digest"]}


if __name__ == "__main__":
    record("libraries", {name: row(name) for name in NAMES.split()})
