"""A duty officer escalates on a radar report that a patrol has already corrected."""

import worldline as wl

from . import repaired
from .events import Report
from .invariants import consistent_with_truth, officer_acts
from .roles import Officer, Sensor

CASES = {"false_alarm": {"status": "benign"}, "real_threat": {"status": "hostile"}}


def harbour(world: wl.World, officer: object, status: str) -> None:
    world.role("radar", Sensor())
    world.role("patrol", Sensor())
    world.role("officer", officer)
    world.link("radar", "officer", latency=5)
    world.link("patrol", "officer", latency=30)
    world.observe("radar", Report("track-7", "hostile"), at=10)
    world.observe("patrol", Report("track-7", status), at=60)
    world.allow(wl.Delay(up_to=50), budget=2)
    world.check(consistent_with_truth, officer_acts)
    world.stop(at=300)


@wl.scenario(cases=CASES)
def port_alert(world: wl.World, status: str) -> None:
    harbour(world, Officer(window=120), status)


@wl.scenario(cases=CASES)
def fixed(world: wl.World, status: str) -> None:
    harbour(world, repaired.Officer(window=120), status)
