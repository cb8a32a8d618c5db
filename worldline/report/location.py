"""Choose a run's folder under `--out`, so that two scenarios with one name never share one."""

from __future__ import annotations

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path

from worldline.api.scenario import Scenario
from worldline.model.errors import InputError
from worldline.model.files import check_version, read_json, write_atomic, write_json
from worldline.run.loader import locate
from worldline.search.results import Json

VERSION = 1
SOURCE = "source.json"


def run_folder(out: Path, scenario: Scenario, suffix: str) -> Path:
    """Return the folder named after the scenario, with a digest added if that one is taken."""
    name = re.sub(r"[^\w.-]+", "-", scenario.name).strip(".")[:100] or "scenario"
    name += "-run" if name == "saved" else ""
    source = _source(out, scenario, suffix)
    digest = hashlib.sha256(ascii(source).encode()).hexdigest()[:8]
    usual, other = out / (name + suffix), out / f"{name}-{digest}{suffix}"
    return other if other.exists() or _is_taken(usual, source) else usual


def make(folder: Path, scenario: Scenario, suffix: str) -> None:
    out = folder.parent
    is_new = not out.exists()
    write_json(folder / SOURCE, _source(out, scenario, suffix))
    if is_new:  # Or `git add -A` would put every run into a repair.
        write_atomic(out / ".gitignore", "*\n")


def _source(out: Path, scenario: Scenario, suffix: str) -> Json:
    return {
        "version": VERSION,
        "file": scenario.file_from(out),
        "run": f"{scenario.name} {suffix}".strip(),
    }


def _is_taken(folder: Path, ours: Json) -> bool:
    """Whether a folder belongs to another scenario whose file still exists."""
    if not (folder / SOURCE).is_file():
        return _holds_another_result(folder, ours)
    theirs = read_json(folder / SOURCE, "note of a run's scenario")
    check_version(theirs, "note of a run's scenario", VERSION, str(folder / SOURCE))
    return bool(theirs != ours) and (folder.parent.resolve() / str(theirs.get("file"))).exists()


def _holds_another_result(folder: Path, ours: Json) -> bool:
    """Whether a folder with no source.json, as older releases wrote, has another's result."""
    with suppress(InputError, OSError, ValueError, KeyError, TypeError):
        file = locate(json.loads((folder / "result.json").read_bytes())["spec"])[0]
        return not os.path.samefile(file, folder.parent.resolve() / ours["file"])
    return False
