"""Each known Python gives the same answers, and any other is refused."""

import _thread
import asyncio
import dataclasses
import datetime
import decimal
import dis
import gc
import itertools
import multiprocessing.util
import os
import runpy
import socket
import sqlite3
import ssl
import subprocess
import sys
import threading
import time
import tomllib
import uuid
import warnings

import pytest
import trustme
from conftest import ROOT
from helpers import search

import worldline as wl
from worldline.memory import bytecode
from worldline.memory.fingerprint import Fingerprint
from worldline.memory.reach import Reach, Risk
from worldline.model.versions import KNOWN
from worldline.search import observer

EPOCH_SECONDS = 1_700_000_000


def since(*version):
    return pytest.mark.skipif(sys.version_info < version, reason="it needs a later Python")


def processes(**mains):
    @wl.scenario
    def scenario(world):
        for name, main in mains.items():
            world.process(name, main)

    return scenario


def results(**mains):
    replayed = wl.replay(processes(**mains))
    assert replayed.verdict == "PASS", (replayed.failures, replayed.unknown)
    return [replayed.trace.state(name).result for name in mains]


def python(folder, *arguments):
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    line = [sys.executable, *arguments]
    return subprocess.run(line, cwd=folder, env=env, capture_output=True, text=True, check=False)


# Unknown interpreters

NEXT = int(KNOWN[-1].split(".")[1]) + 1


@pytest.mark.parametrize(
    ("pretence", "named"),
    [
        (f"sys.version_info = (3, {NEXT}, 0, 'final', 0)", f"CPython 3.{NEXT}."),
        ("sys.version_info = (3, 15, 0, 'beta', 1)", "the beta releases of CPython 3.15"),
        ("sys.implementation.name = 'pypy'", "pypy 3."),
        ("sys.abiflags = 't'", "the free-threaded build of CPython 3."),
    ],
    ids=["newer", "beta", "another implementation", "free-threaded"],
)
def test_an_unknown_python_is_refused_before_its_internals_are_touched(tmp_path, pretence, named):
    code = f"""
import atexit, sys
from worldline.cli.main import main
{pretence}
atexit.register(lambda: print([m for m in sys.modules if "machine." in m or "memory." in m]))
main()
"""
    done = python(tmp_path, "-c", code, "explore", "port_alert")
    assert (done.returncode, done.stdout) == (2, "[]\n"), done.stderr
    assert done.stderr.startswith(f"error: Worldline does not support {named}")
    assert f"It needs CPython {KNOWN[0]} to {KNOWN[-1]}" in done.stderr


@since(3, 15)
def test_making_every_import_lazy_is_refused(cli):
    done = cli("explore", "port_alert", env={"PYTHON_LAZY_IMPORTS": "all"})
    assert done.returncode == 2 and "Unset PYTHON_LAZY_IMPORTS" in done.stderr


def test_the_package_declares_the_known_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={KNOWN[0]},<3.{NEXT}"
    declared = [line.rpartition(" ")[2] for line in project["classifiers"] if " :: 3." in line]
    assert declared == list(KNOWN)


# Warnings

SERVICE = """
import asyncio, threading

async def serve():
    async def greet(reader, writer):
        writer.write(await reader.readline())
        writer.close()
    await (await asyncio.start_server(greet, port=7000)).serve_forever()

async def ask(host):
    reader, writer = await asyncio.open_connection(host, 7000)
    try:
        writer.write(await asyncio.to_thread(bytes, b"hello\\n"))
        await reader.read()
    finally:
        writer.close()

async def client():
    await asyncio.gather(ask("near"), ask("far"), return_exceptions=True)

@wl.scenario
def scenario(world):
    world.process("near", serve)
    world.command("far", "python service.py")
    world.process("client", client)
    world.allow(wl.Crash(roles=["near", "far", "client"]), wl.Delay(up_to=2), budget=1)
    world.stop(at=20)

if __name__ == "__main__":
    asyncio.run(serve())
"""


def test_a_run_gives_no_warnings(cli, write):
    write("service.py", SERVICE)
    strict = {"PYTHONWARNINGS": "error", "PYTHONDEVMODE": "1"}  # -W error -X dev, in children too.
    done = cli("explore", "service.py", "--branches", 25, env=strict)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Warning" not in done.stdout + done.stderr


def test_what_is_open_when_a_world_ends_gives_no_warning():
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.configure_trust(trust := ssl.create_default_context())

    async def main():
        held = [open(os.devnull), sqlite3.connect(":memory:")]  # noqa: SIM115
        held.append(held)
        await asyncio.start_server(lambda reader, writer: reader.read(), port=7, ssl=context)
        held.append(await asyncio.open_connection("localhost", 7, ssl=trust))
        await asyncio.Event().wait()

    gc.collect()
    with warnings.catch_warnings(record=True, action="always") as given:
        results(p=main)
        gc.collect()
    assert [str(warning.message) for warning in given] == []


# The machine


@dataclasses.dataclass
class Stamp:
    day: datetime.date = dataclasses.field(default_factory=datetime.date.today)
    moment: datetime.datetime = dataclasses.field(default_factory=datetime.datetime.now)


def test_today_is_the_worlds():
    def main():
        time.sleep(86_400)
        stamp = Stamp()
        days = datetime.date.today(), stamp.day, datetime.datetime.today(), stamp.moment
        return {day.toordinal() for day in days}

    @wl.scenario
    def scenario(world):
        world.process("p", main)

    expected = datetime.date.fromtimestamp(EPOCH_SECONDS + 86_400).toordinal()
    assert wl.replay(scenario).trace.state("p").result == {expected}


@pytest.mark.parametrize(
    "name", ["uuid1", *(pytest.param(name, marks=since(3, 14)) for name in ("uuid6", "uuid7"))]
)
def test_timed_uuids_are_seeded_and_hold_the_worlds_time(name):
    make = getattr(uuid, name)

    def main():
        time.sleep(2)
        return [make() for _ in range(3)]

    make()  # The module now remembers the real time.
    first, second = results(a=main, b=main)
    assert results(a=main, b=main) == [first, second]
    assert len({*first, *second}) == 6
    if name == "uuid7":
        assert first == sorted(first)
        assert first[0].time == second[0].time == (EPOCH_SECONDS + 2) * 1000
    else:  # In tenths of a microsecond, from the start of the Gregorian calendar.
        assert first[0].time == second[0].time == (EPOCH_SECONDS + 2 + 12_219_292_800) * 10**7
        assert (first[0].node, second[0].node) == (0x02_00_00_00_03_E8, 0x02_00_00_00_03_E9)


@since(3, 14)
def test_the_determinism_check_leaves_uuid7_at_the_real_time():
    class Role:
        def on_start(self, ctx):
            uuid.uuid7()

    assert wl.explore(wl.scenario(lambda world: world.role("a", Role()))).verdict == "PASS"
    assert abs(uuid.uuid7().time / 1000 - time.time()) < 60


@since(3, 13)
def test_a_server_closes_its_clients_in_the_order_that_they_came():
    async def main():
        made, lost = [], []

        class Peer(asyncio.Protocol):
            def connection_made(self, transport):
                made.append(self)

            def connection_lost(self, error):
                lost.append(made.index(self))

        loop = asyncio.get_running_loop()
        server = await loop.create_server(Peer, port=7)
        for _ in range(12):
            await loop.create_connection(asyncio.Protocol, "localhost", 7)
        await asyncio.sleep(1)
        server.close_clients()
        await asyncio.sleep(1)
        return lost

    assert results(p=main) == [list(range(12))]


def test_a_world_inside_a_real_task_leaves_that_task_current():
    async def inner():
        return asyncio.current_task().get_name()

    async def outer():
        task = asyncio.current_task()
        return results(p=inner), asyncio.current_task() is task

    assert asyncio.run(outer()) == (["main"], True)


@since(3, 14)
def test_threads_inherit_the_context_if_python_is_told_so(write, tmp_path):
    program = """
    import contextvars, threading
    def main():
        variable, seen = contextvars.ContextVar("variable"), []
        variable.set("inherited")
        (thread := threading.Thread(target=lambda: seen.append(variable.get("empty")))).start()
        thread.join()
        return seen
    print(wl.replay(wl.scenario(lambda world: world.process("p", main))).trace.state("p").result)
    """
    done = python(tmp_path, "-X", "thread_inherit_context=1", write("inherits.py", program))
    assert done.stdout == "['inherited']\n", done.stderr


@since(3, 14)
def test_naming_a_thread_leaves_the_real_one_alone():
    def main():
        worker = threading.Thread(target=lambda: setattr(worker, "name", "renamed"))
        worker.start()
        worker.join()

    results(p=main)
    assert _thread._get_name() != "renamed"


def test_tracing_may_begin_while_a_thread_waits(write, tmp_path):
    program = """
    import sys, time
    def sleeps():
        time.sleep(2)
        raise SystemExit
    def traces():
        time.sleep(1)
        sys.settrace(lambda *event: None)
    def scenario(world):
        world.process("a", sleeps)
        world.process("b", traces)
    print(wl.replay(wl.scenario(scenario)).verdict)
    """
    done = python(tmp_path, write("traced.py", program))
    assert (done.returncode, done.stdout) == (0, "PASS\n"), done.stderr


def test_the_collector_never_resumes_a_thread_of_a_paused_world(monkeypatch):
    complaints, ends = [], []
    monkeypatch.setattr(sys, "unraisablehook", complaints.append)

    async def main():
        try:
            await asyncio.sleep(1)
        finally:
            ends.append(socket.gethostname())

    assert not wl.replay(processes(p=main)).trace.state("p", at=4).done
    gc.collect()
    assert (set(ends), complaints) == ({"p"}, [])


def test_a_search_goes_on_when_it_may_trace_no_more(monkeypatch):
    tracers, settrace = [], sys.settrace
    monkeypatch.setattr(sys, "settrace", lambda f: (tracers.append(f), settrace(f)))
    monkeypatch.setattr(observer, "_traces_begun", itertools.count())
    monkeypatch.setattr(observer, "MAX_TRACES_IN_PROCESS", 3)
    assert search("port_alert").verdict == "FAIL"
    assert len([tracer for tracer in tracers if tracer is not sys.gettrace()]) == 3


def another_interpreter():
    from concurrent import interpreters

    interpreters.create().close()


@pytest.mark.parametrize(
    ("main", "what"),
    [
        (lambda: multiprocessing.util.spawnv_passfds(b"/bin/true", ["true"], []), "a subprocess"),
        pytest.param(lambda: os.timerfd_create(1), "a timerfd", marks=since(3, 13)),
        pytest.param(lambda: _thread.start_joinable_thread(int), "joinable", marks=since(3, 13)),
        pytest.param(another_interpreter, "another interpreter", marks=since(3, 14)),
    ],
)
def test_ways_out_of_the_world_are_refused(main, what):
    with pytest.raises(wl.InputError, match=rf"test_versions.py:\d+: .*{what}.* is not supported"):
        wl.replay(processes(p=main))


# Memory


def test_every_instruction_that_has_a_name_is_accounted_for():
    """A new one may reach state that `bytecode.read` would miss."""
    read = {"STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME"}
    read |= {f"{verb}_{kind}" for verb in ("STORE", "DELETE") for kind in ("GLOBAL", "DEREF")}
    read |= bytecode.ATTRIBUTE_LOADS | bytecode._GLOBAL_LOADS | bytecode._CELL_LOADS
    harmless = {"STORE_NAME", "DELETE_NAME", "MAKE_CELL", "LOAD_CLOSURE", "IMPORT_FROM"}
    # Those from 256 up exist only inside the compiler.
    numbers = {number for number in (*dis.hasname, *dis.hasfree) if number < 256}
    named = {name for name, number in dis.opmap.items() if number in numbers}
    assert {name.removeprefix("INSTRUMENTED_") for name in named} <= read | harmless


@pytest.mark.parametrize(
    "member",
    [
        complex,
        decimal.Decimal,
        datetime.timedelta,
        lambda n: range(n, 100),
        pytest.param(lambda n: (n, None), marks=since(3, 12)),
        pytest.param(lambda n: range(n, n + 1), marks=since(3, 12)),
        pytest.param(slice, marks=since(3, 12)),
        pytest.param(lambda n: frozendict({n: n}), marks=since(3, 15)),
    ],
)
def test_a_fingerprint_has_the_order_of_a_set_that_no_hash_seed_changes(member):
    pairs = itertools.combinations(map(member, range(20)), 2)
    a, b = next((a, b) for a, b in pairs if list({a, b}) != list({b, a}))
    fingerprint = Fingerprint((), {})
    assert fingerprint.of([{a, b}]) != fingerprint.of([{b, a}])


@pytest.mark.parametrize(
    "source",
    [
        "class Box:\n    n: 0\nread = lambda: Box.__annotations__",
        "from typing import get_type_hints\nread = lambda: get_type_hints(read)",
        pytest.param("type Alias = 0\nread = lambda: Alias.__value__", marks=since(3, 12)),
    ],
)
def test_reading_an_annotation_is_reflection(write, source):
    """Python keeps it where no watch looks, and may run code to make it."""
    read = runpy.run_path(write("annotated.py", source))["read"]
    assert Risk.REFLECTION in [doubt.risk for doubt in Reach([read]).doubts]


PLAIN = """
import asyncio
{top}

@dataclass(frozen=True)
class Note:
    value: int

class Passer:
    def on_message(self, ctx, body):
        ctx.send("b", body)

class Role:
    {body}

    def on_message(self, ctx, body):
        {step}

@wl.scenario
def scenario(world):
    world.role("a", Passer())
    world.role("b", Role())
    for tick in range(3):
        world.observe("a", Note(tick), at=tick)
    world.allow(wl.Drop(), wl.Delay(up_to=2), budget=2)
    world.check(wl.invariant("silent")(lambda trace: not trace.decisions()))
    world.stop(at=9)
"""


def plain(write, step, top="", body="pass"):
    return search(write("plain.py", PLAIN.format(top=top, body=body, step=step)))


@pytest.mark.parametrize(
    "pieces",
    [
        {"step": "self.n = body.value is None or body.value is True"},
        {"step": "self.n = all(n for n in [1]), tuple(n for n in [1]), list(n for n in [1])"},
        {"step": "pass", "body": "queue: asyncio.Queue"},
        {"step": "import math; body.value; self.n = body"},
        pytest.param({"step": "self.d = frozendict(n=[body.value])"}, marks=since(3, 15)),
        pytest.param({"step": "self.m = M", "top": "M = sentinel('M')"}, marks=since(3, 15)),
        pytest.param({"step": "math.floor(1)", "top": "lazy import math"}, marks=since(3, 15)),
    ],
    ids=lambda pieces: " ".join(pieces.values()),
)
def test_the_model_checker_still_takes(write, pieces):
    [case] = plain(write, **pieces).cases
    assert case["complete"] and "unmerged" not in case, case


@since(3, 15)
@pytest.mark.parametrize(
    ("top", "name"),
    [
        ("lazy import store", "store.SEEN"),
        ("lazy from store import SEEN", "SEEN"),
        ("lazy from .store import SEEN", "SEEN"),
        ("import front", "front.SEEN"),
    ],
)
def test_state_behind_a_lazy_import_does_not_outlive_a_world(write, top, name):
    write("store.py", "SEEN = set()")
    write("front.py", "lazy from store import SEEN")
    step = f"{name}.add(body.value); body.value == 2 and 0 not in {name} and ctx.decide(body)"
    [failure] = plain(write, step, top).failures
    assert len(failure.schedule) == 1


@since(3, 15)
@pytest.mark.parametrize("top", ["lazy import plugin", "import front"])
def test_a_lazy_import_runs_no_sooner_than_python_would_run_it(write, top):
    write("registry.py", "LOADED = []")
    write("plugin.py", "import registry\nregistry.LOADED.append('plugin')")
    write("front.py", "lazy import plugin")
    name = "front.plugin" if "front" in top else "plugin"
    step = f"{name} if registry.LOADED else ctx.decide(body)"
    assert plain(write, step, f"import registry\n{top}").verdict == "FAIL"
