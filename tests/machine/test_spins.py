"""A loop that never blocks is a livelock, unless another thread or the clock ends it."""

import asyncio
import contextlib
import importlib
import itertools
import os
import select
import socket
import sys
import threading
import time

import pytest

import worldline as wl
from experiments.common import search
from worldline.machine.threads import CALLS_BEFORE_WATCH


def world_of(main, *faults, stop=None):
    @wl.scenario
    def build(world):
        world.process("p", main)
        if faults:
            world.allow(*faults)
        if stop:
            world.stop(at=stop)

    return build


def closed_socket():
    ours, theirs = socket.socketpair()
    theirs.close()
    return ours


def on_a_flag():
    flag, laps = False, 0
    while not flag:
        laps += 1


def on_an_event():
    event = threading.Event()
    while not event.is_set():
        time.sleep(0)


def on_the_end_of_a_stream():
    threading.Timer(10**6, print).start()
    with closed_socket() as peer:
        line = b""
        while b"\n" not in line:
            line += peer.recv(100)


def on_the_end_of_a_file():
    with closed_socket() as peer, peer.makefile("rb") as file:
        while file.readline() != b"quit":
            pass


async def in_a_task():
    event = asyncio.Event()
    while not event.is_set():
        await asyncio.sleep(0)


def on_select():
    with closed_socket() as peer:
        while time.time():
            select.select([peer], [], [], 1)


@pytest.mark.parametrize(
    ("main", "stop"),
    [
        (on_a_flag, None),
        (on_an_event, 200),
        (on_the_end_of_a_stream, 200),
        (on_the_end_of_a_file, 200),
        (on_select, 200),
        (in_a_task, 200),
    ],
)
def test_a_spin_that_nothing_ends_is_a_livelock(main, stop):
    one, two = (wl.replay(world_of(main, stop=stop)) for _ in range(2))
    assert one.failed == ["process.livelock"] and one.digest == two.digest
    assert "p spins at test_spins.py:" in str(one)


def until_a_thread_sets_a_flag():
    flag = []
    threading.Timer(0.1, flag.append, [True]).start()
    while not flag:
        pass
    threading.Timer(0.1, flag.clear).start()
    for _ in itertools.count():
        if not flag:
            break


def until_a_lock_guards_a_flag():
    flag, lock = [], threading.Lock()
    threading.Timer(0.2, flag.append, [True]).start()
    while True:
        with lock:
            if flag:
                return


def until_a_time():
    start = time.monotonic()
    while time.monotonic() - start < 0.2:
        pass


def until_a_timer_of_its_loop():
    async def main():
        timer = asyncio.ensure_future(asyncio.sleep(0.2))
        while not timer.done():
            await asyncio.sleep(0)

    asyncio.run(main())


def until_data_comes():
    ours, theirs = socket.socketpair()
    ours.setblocking(False)
    threading.Timer(0.2, theirs.send, [b"!"]).start()
    with ours, theirs:
        while True:
            with contextlib.suppress(BlockingIOError):
                return ours.recv(1) and None


@pytest.mark.parametrize(
    "spin",
    [
        until_a_thread_sets_a_flag,
        until_a_lock_guards_a_flag,
        until_a_time,
        until_a_timer_of_its_loop,
        until_data_comes,
    ],
)
def test_a_spin_ends_when_what_it_waits_for_comes(spin):
    def main():
        spin()
        return wl.context().now

    one, two = (wl.replay(world_of(main)) for _ in range(2))
    assert one.verdict == "PASS" and one.digest == two.digest
    assert 200 <= one.trace.state("p").result <= 202


@pytest.mark.parametrize(
    "main", [until_a_thread_sets_a_flag, until_a_time, until_a_timer_of_its_loop]
)
def test_a_spin_that_would_end_after_the_stop_is_no_livelock(main):
    assert wl.replay(world_of(main, stop=150)).verdict == "PASS"


def test_a_spin_under_preempt_has_few_sites():
    def main():
        flag = []
        threading.Thread(target=flag.append, args=[True]).start()
        while not flag:
            pass

    result = search(world_of(main, wl.Preempt()))
    assert result.evidence == "PROVED_WITHIN_MODEL" and result.branches < 20


def test_a_loop_that_reads_the_clock_and_gets_somewhere_takes_only_the_time_of_its_reads():
    def main():
        height = 0.0
        while height < 10_000 and time.perf_counter():
            height += 1.0
        return wl.context().now

    assert wl.replay(world_of(main)).trace.state("p").result < 15


def test_a_long_loop_that_gets_somewhere_takes_no_time():
    def main():
        count, left = 0, [0] * 10**6
        while count // 10**6 < 2:
            count += 1
        while left:
            left.pop()
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                theirs.sendall(b"x" * 10_000)
            while ours.recv(1):
                count += 1
        return wl.context().now

    assert wl.replay(world_of(main)).trace.state("p").result == 0


def test_a_watch_goes_on_after_a_librarys_import(monkeypatch):
    def main():
        for _ in range(CALLS_BEFORE_WATCH):
            os.getppid()
        importlib.import_module("colorsys")
        on_a_flag()

    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    assert wl.replay(world_of(main)).failed == ["process.livelock"]
