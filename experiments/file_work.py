"""Work on many files, or on one long one, with a crash at its end. `file_speed.py` times it.

It uses only what every release has. `python file_work.py WORK COUNT HOST` prints its CPU seconds.
"""

import contextlib
import os
import sqlite3
import sys
import time
from pathlib import Path

import worldline as wl


def sync_folder() -> None:
    os.fsync(descriptor := os.open(wl.folder(), os.O_RDONLY))
    os.close(descriptor)


def files(count: int) -> None:
    for number in range(count):
        (wl.folder() / f"{number}.txt").write_text("x" * 100)


def replaced_files(count: int) -> None:
    for number in range(count):
        with open(wl.folder() / "draft", "w") as file:
            print("x" * 100, file=file, flush=True)
            os.fsync(file.fileno())
        os.replace(wl.folder() / "draft", wl.folder() / f"{number}.txt")
        sync_folder()


def synced_appends(count: int) -> None:
    with open(wl.folder() / "log", "ab", buffering=0) as log:
        for _ in range(count):
            log.write(b"x" * 100)
            os.fsync(log.fileno())


def commits(count: int) -> None:
    database = sqlite3.connect(wl.folder() / "db", isolation_level=None)
    database.execute("create table t (x)")
    for _ in range(count):
        database.execute("insert into t values (?)", ["x" * 100])


WORK = {each.__name__: each for each in (files, replaced_files, synced_appends, commits)}


def work(name: str, count: int) -> None:
    if not wl.context().now:
        WORK[name](count)
    time.sleep(1)


def cpu_seconds(pid: str = "self") -> float:
    """Of a process and all that it has started, ended or not: see proc_pid_stat(5)."""
    with contextlib.suppress(OSError):
        own = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [child for each in lists for child in each.read_text().split()]
        return sum(map(int, own)) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))
    return 0


def measure(name: str, count: int, host: str) -> float:
    @wl.scenario
    def scenario(world: wl.World) -> None:
        if host == "process":
            world.process("p", work, name, count)
        else:
            world.command("p", f"python {__file__} {name} {count}")
        world.allow(wl.Crash(restart_after=1))
        world.stop(at=10)

    started = cpu_seconds()
    result = wl.replay(scenario, [{"kind": "crash", "role": "p", "at": 5, "for": 1}])
    assert result.verdict == "PASS", result
    return cpu_seconds() - started


if __name__ == "__main__":
    if len(sys.argv) == 3:
        work(sys.argv[1], int(sys.argv[2]))
    else:
        print(measure(sys.argv[1], int(sys.argv[2]), sys.argv[3]))
