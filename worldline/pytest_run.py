"""Running one marked test."""

from __future__ import annotations

import hashlib
import inspect
import os
import re
import shlex
import shutil
import unittest
from collections.abc import Callable, Sequence
from typing import Any

import pytest

from worldline import workflow
from worldline.api.invariants import STEP
from worldline.machine import ambient
from worldline.model.errors import InputError, suggest
from worldline.model.verdicts import PASS
from worldline.report.terminal import exploration_lines, plain, replay_lines
from worldline.run.marked import as_scenario
from worldline.run.runner import Runner
from worldline.run.schedules import read_schedule
from worldline.search.explore import Options
from worldline.search.results import Failure

_OPTIONS = ("strategy", "seed", "branches", "time", "budget", "workers", "all", "fresh_process")
_TEST_BRANCHES = 5_000

Problem = str | BaseException | None  # What to fail the test with.


def run_marked(item: pytest.Function, function: Any, marker: pytest.Mark) -> Problem:
    """UNKNOWN is not a pass."""
    try:
        return _run(item, function, marker)
    except InputError as error:
        return f"error: {error}"


def _run(item: pytest.Function, function: Any, marker: pytest.Mark) -> Problem:
    for key in marker.kwargs:
        if key not in _OPTIONS:
            raise InputError(
                f"the worldline marker has no option {key!r}. {suggest(key, _OPTIONS)}"
            )
    if isinstance(item.instance, unittest.TestCase):
        raise InputError(
            "a method of a unittest.TestCase cannot be explored, as its setUp would not run in "
            "each world. Write it as a plain test function."
        )
    config = item.config
    fixtures = {
        name: item.funcargs[name]
        for name in inspect.signature(function).parameters
        if name in item.funcargs
    }
    stem = re.sub(r"[^\w.-]+", "-", item.name).strip("-")
    name = f"{stem[:80]}-{hashlib.sha256(item.nodeid.encode()).hexdigest()[:6]}"
    scenario = as_scenario(name, function, fixtures, marker.args)
    if "tmp_path" in item.funcargs:
        scenario.before_world = _restoring(item.funcargs["tmp_path"])
    if schedule := config.getoption("worldline_replay"):
        replayed = workflow.replay(scenario, config.invocation_params.dir / schedule)
        if replayed.verdict == PASS:
            return None
        return _shown(item, replayed.failures, plain(replay_lines(replayed)))
    # What a fixture did to this process cannot be carried to another.
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    portable = fixtures.keys() <= {"world", *parameters} and "monkeypatch" not in item.fixturenames
    settings = {"branches": _TEST_BRANCHES, "fresh_process": portable, **marker.kwargs}
    for key in ("branches", "seed"):
        if (value := config.getoption(f"worldline_{key}")) is not None:
            settings[key] = value
    folder = item.path.parent / "regressions" / stem
    first = [
        (f"the regression {path.name}", read_schedule(path))
        for path in sorted(folder.glob("*.json"))
    ]
    out = os.path.relpath(config.rootpath / ".worldline")
    test = f"{os.path.relpath(item.path)}::{item.nodeid.partition('::')[2]}"
    command = f"pytest {shlex.quote(test)} --worldline-replay={{schedule}}"
    result, replays = workflow.explore_with(
        scenario, Options(**settings), out, first=first, command=command
    )
    if result.stop_reason == "interrupted":
        raise KeyboardInterrupt
    item.user_properties.append(("worldline_evidence", result.evidence))
    if result.verdict == PASS:
        return None
    keep = (
        f"\n  Keep     copy the schedule into {os.path.relpath(folder)}/" if result.failures else ""
    )
    return _shown(item, result.failures, plain(exploration_lines(result, replays)) + keep)


def _restoring(folder: Any) -> Callable[[], None]:
    """Each world finds the test's folder as its fixtures left it."""
    saved = folder.with_name(f"{folder.name}-start")
    shutil.copytree(folder, saved, symlinks=True)

    def restore() -> None:
        for path in folder.iterdir():
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        shutil.copytree(saved, folder, symlinks=True, dirs_exist_ok=True)

    return restore


def _shown(item: pytest.Function, failures: Sequence[Failure], text: str) -> Problem:
    """Replay the minimal schedule last, so that pytest's logs and debugger show that world."""
    if not failures:
        return text
    if (logs := item.config.pluginmanager.get_plugin("logging-plugin")) is not None:
        logs.caplog_handler.clear()
        logs.report_handler.clear()
    run = failures[0]._run
    runner = Runner(run.runner.scenario, run.runner.case)
    runner.errors = []
    with ambient.patched():
        trace = runner.replay_in_place(run.applied).trace
    if not item.config.getoption("usepdb"):
        return text
    for invariant in runner.plan(run.applied).invariants if not runner.errors else ():
        try:
            if invariant.mode != STEP:
                invariant.check(trace)
        except AssertionError as error:
            runner.errors.append(error)
    for raised in runner.errors:
        raised.add_note(text)
        return raised
    return text
