"""Runs a user's setup function, so that it leaves the same data each time."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

from worldline.hosts.isolation import in_child
from worldline.hosts.servers.instance import SETUP_TICK, preloading
from worldline.machine import ambient
from worldline.machine.clock import EPOCH_SECONDS
from worldline.model.errors import InputError, origin, summary


class _JustBeforeTheWorld:
    """The date stands still, since migrations record it. Other clocks run."""

    def __init__(self) -> None:
        self._random = Random(SETUP_TICK)

    def nanoseconds(self, clock: str) -> int:
        if clock == "time":
            return EPOCH_SECONDS * 10**9 + SETUP_TICK * 10**6
        return time.monotonic_ns()

    def generator(self) -> Random:
        return self._random


def run_setup(setup: Callable[[str], Any], url: str, shim: Path) -> None:
    """Call `setup` in a child, so that no world sees its imports. Its output is dropped."""

    def work() -> str | None:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        os.environ.update(preloading(shim, SETUP_TICK), WORLDLINE_SETUP="1", PYTHONHASHSEED="0")
        ambient.state.running, ambient.state.source = True, _JustBeforeTheWorld()
        try:
            with ambient.patched():
                setup(url)
        except (Exception, SystemExit) as error:
            return f"its setup raised {summary(error)} at {origin(error)}"
        return None

    if problem := in_child(work, ()):
        raise InputError(problem)
