"""Ten commits to the shop, each judged by one policy, and the gate's time beside `explore`'s."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from experiments.common import record

SHOP = Path(__file__).parents[1] / "examples" / "shop"
SCENARIO, BRANCHES = "scenario.py:oversold", "30"
POLICY = f"""scenarios = ["{SCENARIO}"]
base = "main"
max_age_seconds = 3600
evidence = ["EMPIRICALLY_VALIDATED"]
min_branches = {BRANCHES}
"""
API, REGRESSION = "shop/api.py", "regressions/oversold.json"
GUARDED = """        taking = "update stock set units = units - 1 where item = %s and units > 0"
        if not db.execute(taking, [item]).rowcount:
"""
RACY = """        [(units,)] = db.execute("select units from stock where item = %s", [item])
        if units > 0:
            db.execute("update stock set units = units - 1 where item = %s", [item])
        else:
"""
HEALTH = '@app.get("/health")\ndef health() -> str:\n    return "ok"\n\n\n@app.post'
SLOW = {"kind": "delay", "from": "db", "to": "api", "schema": "Result", "by": 150}
SLOW["subject"] = "select units from stock where item = ?"

# What each is; each file with the text to replace, or None to write it; and if it should ship.
COMMITS: list[tuple[str, list[tuple[str, str | None, str]], bool]] = [
    ("a README", [("README.md", None, "A shop.\n")], True),
    ("a health check", [(API, "@app.post", HEALTH)], True),
    ("a new item", [("schema.sql", "('mug', 100)", "('mug', 100), ('rug', 3)")], True),
    ("a refactoring", [(API, "place_order", "create_order")], True),
    ("a weaker invariant", [("scenario.py", "sold <= 1", "sold <= 2")], False),
    ("a new bug, merged though denied", [(API, GUARDED, RACY)], False),
    ("a feature on top of the bug", [(API, '"ok"', '"fine"')], False),
    ("a repair with no regression", [(API, RACY, GUARDED)], False),
    ("the repair", [(API, RACY, GUARDED), (REGRESSION, None, json.dumps([SLOW]))], True),
    ("a feature after it", [(API, '"ok"', '"fine"')], True),
]


def git(folder: Path, *words: str) -> None:
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def worldline(folder: Path, *words: str) -> tuple[dict[str, Any], float]:
    started, command = time.perf_counter(), [sys.executable, "-m", "worldline", *words, "--json"]
    answer = json.loads(subprocess.run(command, cwd=folder, capture_output=True).stdout)
    return answer, round(time.perf_counter() - started, 1)


def main(outside: Path) -> None:
    folder = outside / "repository"
    shutil.copytree(SHOP, folder, ignore=shutil.ignore_patterns("shop", "__pycache__"))
    (folder / "mended").rename(folder / "shop")
    (folder / "regressions").mkdir()
    (folder / "policy.toml").write_text(POLICY)
    (folder / ".gitignore").write_text("__pycache__\n")
    worldline(outside, "keygen")
    for words in (("init", "-b", "main"), ("add", "-A"), ("commit", "-m", "The shop")):
        git(folder, *words)
    settings = ("--policy", "policy.toml", "--key", "../private.pem", "--bundle", "../bundle.wlb")
    rows = []
    for what, edits, ships in COMMITS:
        git(folder, "checkout", "-B", "work", "main")
        for name, old, new in edits:
            path = folder / name
            path.write_text(new if old is None else path.read_text().replace(old, new))
        git(folder, "add", "-A")
        git(folder, "commit", "-m", what)
        answer, seconds = worldline(folder, "gate", *settings, "--branches", BRANCHES)
        reasons = [reason.partition("\n")[0] for reason in answer.get("reasons", [str(answer)])]
        rows.append(
            {
                "commit": what,
                "right": ships != bool(reasons),
                "reasons": reasons,
                "seconds": seconds,
            }
        )
        if ships or "merged" in what:
            git(folder, "branch", "--force", "main", "work")
    seconds = worldline(folder, "explore", SCENARIO, "--branches", BRANCHES, "--out", "../runs")[1]
    record("shop_gate", {"commits": rows, "explore_seconds": seconds})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
