"""A process's clocks, id, environment and working folder."""

import asyncio
import ctypes
import datetime
import importlib.util
import logging
import os
import queue
import select
import sys
import threading
import time
from contextlib import suppress
from importlib.machinery import PathFinder
from itertools import pairwise

import pytest
from helpers import Note, search

import worldline as wl

CLOCKS = {
    "time": lambda: time.time(),
    "time_ns": lambda: time.time_ns() / 1e9,
    "monotonic": lambda: time.monotonic(),
    "perf_counter": lambda: time.perf_counter(),
    "boottime": lambda: time.clock_gettime(time.CLOCK_MONOTONIC_RAW),
    "datetime": lambda: datetime.datetime.now().timestamp(),
}


def alone(main, *faults, budget=1, stop=None):
    @wl.scenario
    def scenario(world):
        world.process("p", main)
        world.allow(*faults, budget=budget)
        if stop is not None:
            world.stop(at=stop)

    return scenario


def result_of(main):
    replayed = wl.replay(alone(main))
    assert replayed.verdict == "PASS", replayed.failures
    return replayed.trace.state("p").result


def decided(scenario, *schedule):
    return [event.body.value for event in wl.replay(scenario, list(schedule)).trace.decisions()]


def crash(at, how):
    return {"kind": "crash", "role": "p", "at": at, "for": 1, "how": how}


@pytest.mark.parametrize("read", [*CLOCKS.values(), lambda: time.process_time()])
def test_two_reads_in_a_row_differ(read):
    readings = result_of(lambda: [read() for _ in range(2_500)])
    assert all(earlier < later for earlier, later in pairwise(readings))


async def time_out(seconds):
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await asyncio.Event().wait()


def get_nothing(seconds):
    with suppress(queue.Empty):
        queue.Queue().get(timeout=seconds)


@pytest.mark.parametrize(
    "wait",
    [
        lambda seconds: time.sleep(seconds),
        lambda seconds: threading.Event().wait(seconds),
        lambda seconds: select.select([], [], [], seconds),
        get_nothing,
        lambda seconds: asyncio.run(asyncio.sleep(seconds)),
        lambda seconds: asyncio.run(time_out(seconds)),
    ],
)
def test_no_wait_ends_early_by_any_clock(wait):
    def main():
        early = []
        for turn in (0, 500, 470):  # These reads move each wait to the end of its tick.
            for _ in range(turn):
                time.time()
            for name, read in CLOCKS.items():
                for seconds in (0.1, 0.001, 0.0015, 1e-5, 1 / 3):
                    began = read()
                    wait(seconds)
                    if read() - began < seconds:
                        early.append((turn, name, seconds))
        return early

    assert result_of(main) == []


def test_reads_change_neither_the_ticks_of_timers_nor_their_order():
    async def main(reads):
        loop, fired = asyncio.get_running_loop(), []

        def fire(name):
            fired.append((name, wl.context().now))

        for _ in range(reads):
            time.time()
        deadline = loop.time() + 0.02
        loop.call_later(0.01, fire, "first")
        loop.call_later(0.0104, fire, "fourth")
        await asyncio.sleep(0.005)
        loop.call_at(loop.time() + 0.005, fire, "second")
        loop.call_later(0.0052, fire, "third")
        loop.call_at(deadline, fire, "last")
        await asyncio.sleep(1)
        return fired

    expected = [("first", 10), ("second", 10), ("third", 11), ("fourth", 11), ("last", 20)]
    for reads in (0, 700):
        assert result_of(lambda reads=reads: main(reads)) == expected


def says_uptime():
    wl.context().decide(Note("uptime", round(time.monotonic(), 3)))
    time.sleep(1)


def test_the_monotonic_clock_starts_again_only_after_a_power_cut():
    scenario = alone(says_uptime)
    assert decided(scenario, crash(5, "kill")) == [100_000, 100_000.006]
    assert decided(scenario, crash(5, "power"), crash(9, "kill")) == [100_000, 30, 30.004]


def test_a_crash_of_either_kind_is_tried_where_only_the_clock_can_tell():
    def main():
        assert time.monotonic() < 60 or not wl.context().now
        time.sleep(1)

    assert search(alone(main, wl.Crash(restart_after=1), stop=5)).verdict == "FAIL"


def test_an_id_is_varied_only_where_it_is_read():
    def main(reads):
        logging.getLogger("quiet").warning("started")
        if reads:
            assert wl.context().disk.setdefault("pid", os.getpid()) == os.getpid()
        time.sleep(1)

    fault = wl.Crash(restart_after=1, how="kill", between=(2, 2), mid_handler=False)
    assert search(alone(lambda: main(False), fault, stop=5)).branches == 2
    [failure] = search(alone(lambda: main(True), fault, stop=5)).failures
    assert [entry["kind"] for entry in failure.schedule] == ["crash", "newpid"]


def test_each_process_has_its_own_environment_and_folder():
    getenv = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p)(("getenv", ctypes.CDLL(None)))
    began_in = os.getcwd()

    def main(name):
        assert (os.getenv("NODE"), getenv(b"NODE"), os.getcwd()) == (None, None, began_in)
        os.environ["NODE"] = name
        os.unsetenv("PATH")
        os.chdir(wl.folder())
        os.makedirs(name, exist_ok=True)
        time.sleep(0.01)
        assert (os.getenv("NODE"), getenv(b"NODE"), getenv(b"PATH")) == (name, name.encode(), None)
        assert os.listdir() == [name]

    @wl.scenario
    def scenario(world):
        world.process("p", main, "p")
        world.process("q", main, "q")

    assert wl.replay(scenario, [crash(5, "kill")]).verdict == "PASS"
    assert (getenv(b"NODE"), os.getcwd()) == (None, began_in) and getenv(b"PATH")


def test_a_time_zone_ends_with_its_process():
    def main():
        os.environ["TZ"] = "XYZ-5"
        time.tzset()
        time.sleep(0.01)
        return time.strftime("%Z")

    before = time.tzname
    assert result_of(main) == "XYZ" and time.tzname == before


def test_a_missing_module_is_found_once_the_process_has_written_it(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    def main():
        sys.path.append(str(wl.folder()))
        assert not importlib.util.find_spec("plugin_of_a_world")
        (wl.folder() / "plugin_of_a_world.py").write_text("")
        importlib.invalidate_caches()
        assert importlib.util.find_spec("plugin_of_a_world")

    assert wl.replay(alone(main)).verdict == "PASS"


def test_a_module_is_looked_for_once_in_folders_that_no_world_can_change(monkeypatch, tmp_path):
    class Finder:
        def find_spec(self, name, target=None):
            asked.append(name)

    def main():
        for _ in range(3):
            assert not PathFinder.find_spec("absent", [str(tmp_path)])
        assert asked == ["absent"]
        asked.clear()

    asked = []
    monkeypatch.setitem(sys.path_importer_cache, str(tmp_path), Finder())
    assert wl.replay(alone(main)).verdict == "PASS"
