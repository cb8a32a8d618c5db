"""What a crash leaves in a folder.

The sources are fsync(2), and Pillai and others, "All File Systems Are Not Created Equal" (OSDI
2014), whose Table 1 says which real file systems show each outcome.
"""

import contextlib
import ctypes
import mmap
import os
import sqlite3
import time
from dataclasses import dataclass

import pytest

import worldline as wl


def sync(path):
    os.fsync(descriptor := os.open(path, os.O_RDONLY))
    os.close(descriptor)


def left_by(change, how=None):
    """Each content that the file `state`, which held `old`, may have after a crash."""
    seen = set()

    def main():
        file = wl.folder() / "state"
        if wl.context().now:
            return file.read_bytes() if file.exists() else None
        file.write_bytes(b"old")
        sync(file)
        sync(file.parent)
        time.sleep(0.001)
        change(file)
        time.sleep(1)

    @wl.invariant("noted")
    def noted(trace):
        if trace.state("p").done:
            seen.add(trace.state("p").result)

    @wl.scenario
    def scenario(world):
        world.process("p", main)
        world.allow(wl.Crash(restart_after=1, how=how, between=(1, 2)))
        world.check(noted)
        world.stop(at=10)

    assert wl.explore(scenario).evidence == "PROVED_WITHIN_MODEL"
    return seen


def in_place(file):
    file.write_bytes(b"new")


def append(file, data=b"+more"):
    with open(file, "ab") as out:
        out.write(data)


def overwrite(file, data):
    with open(file, "r+b") as out:
        out.write(data)
        out.truncate()


def rename(file, syncs=False):
    (new := file.with_name("new")).write_bytes(b"new")
    syncs and sync(new)
    os.replace(new, file)


@pytest.mark.parametrize(
    ("change", "killed", "only_by_power_cut"),
    [
        (in_place, {b"", b"new"}, {bytes(3)}),
        (append, {b"old+more"}, {b"old" + bytes(5)}),
        (
            lambda file: append(file, b"x" * 600),
            {b"old" + b"x" * 600},
            {
                b"old" + first + second
                for first in (bytes(509), b"x" * 509)
                for second in (b"", bytes(91), b"x" * 91)
            },
        ),
        (rename, {b"new"}, {b"", bytes(3)}),
        (lambda file: rename(file, syncs=True), {b"new"}, set()),
        (os.remove, {None}, set()),
        (lambda file: overwrite(file, b"newer"), {b"newer"}, {b"new", b"old" + bytes(2)}),
        (lambda file: overwrite(file, b"n"), {b"nld", b"n"}, {b"o"}),
    ],
    ids=["in place", "append", "torn", "rename", "sync and rename", "remove", "longer", "shorter"],
)
def test_what_may_be_left(change, killed, only_by_power_cut):
    assert left_by(change, "kill") == {b"old", *killed}
    assert left_by(change) == {b"old", *killed, *only_by_power_cut}


def test_a_kill_can_stop_a_write_between_two_pages():
    """See the test for a fatal signal in `generic_perform_write`, in Linux's mm/filemap.c."""
    left = left_by(lambda file: append(file, b"x" * 9_000), "kill")
    assert sorted(map(len, left)) == [3, 4_096, 8_192, 9_003]


def through_mmap(file):
    with open(file, "r+b") as opened, mmap.mmap(opened.fileno(), 0) as view:
        for content in (b"mid", b"new"):  # Only the first write to a page changes the file's time.
            view[:] = content
            wl.context().decide(Stored(0))


def from_c(file):
    libc = ctypes.CDLL(None)
    libc.write(descriptor := libc.open(bytes(file), os.O_WRONLY), b"mid", 3)
    wl.context().decide(Stored(0))
    libc.pwrite(descriptor, b"new", 3, ctypes.c_long(0))
    libc.close(descriptor)


@pytest.mark.parametrize("change", [through_mmap, from_c])
def test_a_change_that_is_made_unseen_is_durable_and_leaves_a_sample(change):
    def main():
        file = wl.folder() / "state"
        if wl.context().now:
            return file.read_bytes()
        file.write_bytes(b"old")
        os.sync()
        change(file)
        time.sleep(1)

    @wl.scenario
    def scenario(world):
        world.process("p", main)
        world.allow(wl.Crash(restart_after=1, between=(1, 2)))
        world.check(wl.invariant("kept")(lambda trace: trace.state("p").result in (None, b"new")))
        world.stop(at=10)

    result = wl.explore(scenario)
    assert (result.verdict, result.evidence) == ("PASS", "EMPIRICALLY_VALIDATED")
    assert any("from C or through mmap" in line for line in result.assumptions)


@dataclass(frozen=True)
class Stored:
    count: int


@dataclass(frozen=True)
class Found:
    count: int


@wl.invariant("durable")
def durable(trace):
    for found in trace.decisions(Found):
        before = [e.body.count for e in trace.decisions(Stored) if e.time < found.time]
        assert found.body.count >= max(before, default=0)


def crashing(store, *arguments, budget=1, how=None, invariant=durable, branches=2_000):
    @wl.scenario
    def scenario(world):
        world.process("p", store, *arguments)
        world.allow(wl.Crash(restart_after=1, until=2 * budget, how=how), budget=budget)
        world.check(invariant)
        world.stop(at=10)

    return wl.explore(scenario, branches=branches)


def counter(skipped):
    file, ctx = wl.folder() / "count", wl.context()
    ctx.decide(Found(count := int(file.read_text()) if file.exists() else 0))
    (new := file.with_name("new")).write_text(str(count + 1))
    skipped == "file" or sync(new)
    os.replace(new, file)
    skipped == "folder" or sync(file.parent)
    ctx.decide(Stored(count + 1))


@pytest.mark.parametrize(
    ("skipped", "failed"), [(None, []), ("file", ["role.raised"]), ("folder", ["durable"])]
)
def test_a_store_that_skips_one_fsync_fails(skipped, failed):
    assert [failure.invariant for failure in crashing(counter, skipped).failures] == failed


def test_what_a_kill_left_unsynced_can_still_be_lost():
    def main():
        file, ctx = wl.folder() / "flag", wl.context()
        ctx.decide(Found(file.exists()))
        ctx.decide(Stored(1)) if file.exists() else file.touch()

    assert not crashing(main).failures
    [failure] = crashing(main, budget=2).failures
    assert [entry.get("how") for entry in failure.schedule] == ["kill", None]


def database(journal, synchronous):
    with contextlib.closing(sqlite3.connect(wl.folder() / "a.db")) as db:
        db.execute(f"pragma synchronous = {synchronous}")
        db.execute(f"pragma journal_mode = {journal}")
        db.execute("create table if not exists t (x)")
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        [(rows,)] = db.execute("select count(*) from t").fetchall()
        assert rows % 2 == 0, "half of a transaction is there"
        wl.context().decide(Found(rows))
        with db:
            db.executemany("insert into t values (?)", [["x" * 3000]] * 2)
        wl.context().decide(Stored(rows + 2))


@pytest.mark.parametrize(
    ("journal", "synchronous"), [("delete", "extra"), ("truncate", "full"), ("wal", "full")]
)
def test_sqlite_survives_a_power_cut_if_it_syncs(journal, synchronous):
    """https://www.sqlite.org/pragma.html#pragma_synchronous"""
    result = crashing(database, journal, synchronous, how="power", branches=200)
    assert (result.verdict, result.branches) == ("PASS", 200)


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_does_not_if_it_never_syncs(journal):
    assert crashing(database, journal, "off").verdict == "FAIL"


def test_a_power_cut_can_bring_back_sqlites_journal_but_not_corrupt_it():
    """The same page: only EXTRA syncs the folder after the removal that commits."""
    [failure] = crashing(database, "delete", "full", how="power").failures
    assert failure.invariant == "durable"
    assert failure.schedule[0]["keeps"] == ["removal of a.db-journal #2 (lost)"]
    whole = wl.invariant("whole")(lambda t: all(e.body.count < 5 for e in t.decisions()))
    result = crashing(database, "delete", "full", how="power", invariant=whole, branches=200)
    assert result.verdict == "PASS"


def test_only_a_declared_power_cut_brings_it_back():
    result = crashing(database, "delete", "full", branches=200)
    assert (result.verdict, result.evidence) == ("PASS", "EMPIRICALLY_VALIDATED")
    assert any("journal" in line for line in result.assumptions)


def test_sqlite_has_the_worlds_clock_and_seed():
    def main():
        time.sleep(60)
        return sqlite3.connect(":memory:").execute("select datetime(), random()").fetchone()

    scenario = wl.scenario(lambda world: world.process("p", main))
    one, two = (wl.replay(scenario).trace.state("p").result for _ in range(2))
    assert one == two and one[0] == "2023-11-14 22:14:20"
