"""Says what this machine can run, and what to install or allow for the rest."""

from __future__ import annotations

import platform
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from worldline.api.scenario import scenario
from worldline.api.world import World
from worldline.hosts.children import ProcessDied
from worldline.model.errors import InputError
from worldline.model.verdicts import PASS
from worldline.run.runner import Runner

_SHOW_LAYOUT = "head -n 1 /proc/self/maps"


class Check(NamedTuple):
    name: str
    problem: str | None  # With the next step.


def _printed(declare: Callable[[World], object]) -> list[str]:
    """Run a world with one role, and give what it printed."""

    def trial(world: World) -> None:
        declare(world)
        world.stop(at=10)

    runner = Runner(scenario(trial))
    runner.keeps_output = True
    if (run := runner.replay(())).verdict != PASS:
        raise InputError(run.conclusions[0].verdict.reason)
    return [text for _, _, text in run.output]


def _problem(declare: Callable[[World], object]) -> str | None:
    try:
        _printed(declare)
    except (InputError, ProcessDied) as error:
        return str(error)
    return None


def _native(world: World) -> None:
    world.command("program", _SHOW_LAYOUT, native=True)


def checks() -> Iterator[Check]:
    yield Check("Python programs", _problem(lambda w: w.command("program", "python -c pass")))
    yield Check("Any Linux program", problem := _problem(_native))
    if problem is None:
        is_fixed = _printed(_native) == _printed(_native)
        advice = (
            "this machine refuses personality(ADDR_NO_RANDOMIZE), as a default container does. A "
            "program whose behaviour depends on its addresses is then UNKNOWN. Allow that call."
        )
        yield Check("The same addresses in each run", None if is_fixed else advice)
    yield Check("PostgreSQL", _problem(partial(World.postgres, name="server")))
    yield Check("Redis", _problem(partial(World.redis, name="server")))
    advice = "there is no bwrap on PATH. Install it: `sudo apt install bubblewrap`."
    yield Check("The gate's sandbox", None if shutil.which("bwrap") else advice)


def machine() -> str:
    return f"Python {platform.python_version()} on {sys.platform}, {platform.machine()}"
