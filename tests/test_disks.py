"""What a crash leaves in a folder.

The sources are fsync(2), and Pillai and others, "All File Systems Are Not Created Equal" (OSDI
2014), whose Table 1 says which real file systems show each outcome.
"""

import contextlib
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
            {b"old" + bytes(600), b"old" + b"x" * 509},
        ),
        (rename, {b"new"}, {b"", bytes(3)}),
        (lambda file: rename(file, syncs=True), {b"new"}, set()),
        (os.remove, {None}, set()),
    ],
    ids=["in place", "append", "torn append", "rename first", "sync and rename", "remove"],
)
def test_what_may_be_left(change, killed, only_by_power_cut):
    assert left_by(change, "kill") == {b"old", *killed}
    assert left_by(change) == {b"old", *killed, *only_by_power_cut}


def test_a_change_that_is_made_unseen_counts_as_durable():
    def through_mmap(file):
        with open(file, "r+b") as opened:
            time.sleep(0.0001)
            with mmap.mmap(opened.fileno(), 0) as view:
                view[:] = b"new"

    assert left_by(through_mmap) <= {b"old", b"new"}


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


def crashing(store, *arguments, budget=1):
    @wl.scenario
    def scenario(world):
        world.process("p", store, *arguments)
        world.allow(wl.Crash(restart_after=1, until=2 * budget), budget=budget)
        world.check(durable)
        world.stop(at=10)

    return wl.explore(scenario)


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


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_sqlite_survives_every_crash_point_only_if_it_syncs(journal):
    """https://www.sqlite.org/pragma.html#pragma_synchronous"""
    result = crashing(database, journal, "full")
    assert result.evidence == "PROVED_WITHIN_MODEL" and result.branches > 100
    assert crashing(database, journal, "off").verdict == "FAIL"


def test_sqlite_has_the_worlds_clock_and_seed():
    def main():
        time.sleep(60)
        return sqlite3.connect(":memory:").execute("select datetime(), random()").fetchone()

    scenario = wl.scenario(lambda world: world.process("p", main))
    one, two = (wl.replay(scenario).trace.state("p").result for _ in range(2))
    assert one == two and one[0] == "2023-11-14 22:14:20"
