import os
import platform
import shutil
import sys

import pytest

import worldline as wl
from worldline.run.runner import Runner
from worldline.run.schedules import parse_schedule

needs_supervisor = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"),
    reason="the supervisor needs Linux on x86-64",
)


def need(program):
    """Skip the test where a program is missing, except in CI."""
    if (path := shutil.which(program)) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"there is no {program}")
    return path


def alone(line, *faults, stop=20_000, **options):
    @wl.scenario(tick="ms")
    def scenario(world):
        world.command("app", line, native=True, **options)
        world.allow(*faults)
        world.stop(at=stop)

    return scenario


def ran(scenario, *schedule):
    runner = Runner(scenario)
    runner.keeps_output = True
    return runner.replay(parse_schedule([*schedule]))


def printed(scenario, *schedule):
    run = ran(scenario, *schedule)
    assert (run.verdict, run.unapplied) == ("PASS", ()), (run.conclusions, run.output)
    return [text for _, _, text in run.output]


def python(code):
    return ["python", "-S", "-c", code]
