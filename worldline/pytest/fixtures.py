"""Make pytest's own fixtures, which are set up once for a test, work in each of its worlds."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest

from worldline.api.scenario import Scenario
from worldline.machine import output
from worldline.run import folders
from worldline.run.subtests import Subtests

Reset = Callable[[], None]


@contextmanager
def adapted(item: pytest.Function, scenario: Scenario, subtests: Subtests) -> Iterator[None]:
    """Reset the test's fixtures before each world, and connect them to what happens in it."""
    fixtures = item.funcargs
    resets: list[Reset] = []
    with pytest.MonkeyPatch.context() as patch:
        for folder in _folders_made_for(item):
            folders.claim(scenario, folder)
        for fixture in fixtures.values():
            if isinstance(fixture, pytest.CaptureFixture):
                resets.append(_rewinding(fixture))
                patch.setattr(output.Capture, "echoes", True)
        # Patch the class, as other fixtures may hold the object. Before pytest 9, the class
        # comes from a plugin.
        for cls in {getattr(pytest, "Subtests", None), type(fixtures.get("subtests"))}:
            if hasattr(cls, "test"):
                patch.setattr(cls, "test", staticmethod(subtests.test))

        def reset_all() -> None:
            for reset in resets:
                reset()

        scenario.before_world = reset_all if resets else None
        yield


def _folders_made_for(item: pytest.Function) -> list[Path]:
    """Return the test's `tmp_path`, and any other pytest folder that a fixture names."""
    factory = item.funcargs.get("tmp_path_factory") or item.funcargs.get("tmpdir_factory")
    if factory is None:
        return []
    base = Path(factory.getbasetemp())  # type: ignore[attr-defined]
    paths = (Path(v) for v in item.funcargs.values() if isinstance(v, os.PathLike | str))
    return [base / path.relative_to(base).parts[0] for path in paths if base in path.parents]


def _rewinding(capture: pytest.CaptureFixture[Any]) -> Reset:
    """Return a function that resets the captured output to what the fixtures printed."""
    read, streams = capture.readouterr, (sys.stdout, sys.stderr)
    printed = read()

    def rewind() -> None:
        read()
        for stream, text in zip(streams, printed, strict=True):
            stream.buffer.write(text.encode() if isinstance(text, str) else text)

    return rewind
