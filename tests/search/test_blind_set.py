"""Each blind scenario has a bug within its budget, and a twin that mends it. No search runs."""

from pathlib import Path

import pytest
from conftest import need_servers

import worldline as wl
from experiments.blind import PROTOCOLS, SERVICES

WITH_A_SERVER = {"outbox_relay", "price_cache"}
FILES = [Path(spec.removesuffix(":broken")) for spec in PROTOCOLS + SERVICES]


@pytest.fixture(params=FILES, ids=lambda file: file.stem)
def file(request):
    if request.param.stem in WITH_A_SERVER:
        need_servers()
    return request.param


def replay_saved(file, twin):
    return wl.replay(f"{file}:{twin}", file.with_suffix(".schedule.json"))


def test_the_set_has_eight_protocols_and_four_services():
    assert (len(PROTOCOLS), len(SERVICES)) == (8, 4)


def test_the_baseline_passes(file):
    assert wl.replay(f"{file}:broken").verdict == "PASS"


def test_the_saved_schedule_fails_inside_the_fault_space(file):
    result = replay_saved(file, "broken")
    assert result.verdict == "FAIL"
    assert not result.unapplied
    assert not result.outside_fault_space


def test_the_fixed_twin_passes_under_the_saved_schedule(file):
    assert replay_saved(file, "fixed").verdict == "PASS"
