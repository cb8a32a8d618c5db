"""Files' modes, times and locks, in a process and in a command.

The sources are inode(7), umask(2), utimensat(2), flock(2) and fcntl_locking(2).
"""

import fcntl
import os
from ast import literal_eval

import pytest

import worldline as wl

PRELUDE = """
    import errno, fcntl, os, shutil, sqlite3, stat, struct, sys, tempfile, threading, time
    from pathlib import Path

    @dataclass(frozen=True)
    class Saw:
        what: str

    def saw(*what):
        wl.context().decide(Saw(repr(what)))
"""
SCENARIO = """
    if __name__ == "__main__":
        globals()[sys.argv[1]](Path(sys.argv[2]))

    @wl.scenario(cases={"process": {"how": "process"}, "command": {"how": "command"}})
    def s(world, how):
        shared = tempfile.mkdtemp()
        Path(shared, "given").write_text("given")
        for name in filter(globals().get, "ab"):
            if how == "process":
                world.process(name, globals()[name], Path(shared))
            else:
                world.command(name, f"python s.py {name} {shared}")
        world.stop(at=10_000)
"""


@pytest.fixture(params=["process", "command"])
def run(request, write):
    """Runs functions `a` and `b`, with a folder that they share. Gives what they saw, and when."""

    def run(code, *schedule):
        result = wl.replay(write("s.py", PRELUDE + code + SCENARIO), schedule, case=request.param)
        assert result.verdict == "PASS", result
        return [(event.time, *literal_eval(event.body.what)) for event in result.trace.decisions()]

    return run


def crash(how, **more):
    return {"kind": "crash", "role": "a", "at": 50, "for": 10, "how": how, **more}


TIMES = """
    def ages(status):
        times = status.st_atime, status.st_mtime_ns / 1e9, status.st_ctime
        return tuple(round(time.time() - each) for each in times)

    def a(shared):
        folder, file = wl.folder() / "d", wl.folder() / "d/f"
        steps = (
            lambda: (folder.mkdir(), file.write_text("x")),
            file.read_text,
            lambda: file.open("a").write("y"),
            lambda: file.chmod(0o600),
            lambda: os.link(file, folder / "g"),
            lambda: os.utime(file, (time.time() - 70, time.time() - 80)),
            file.touch,
            lambda: os.truncate(file, 1),
            lambda: os.truncate(file, 1),
        )
        for step in steps:
            step()
            time.sleep(1)
            [entry, *_] = os.scandir(folder)
            with open(file) as opened:
                assert os.fstat(opened.fileno()) == file.stat() == file.lstat() == entry.stat()
            assert entry.inode() == file.stat().st_ino
            saw(ages(file.stat()), ages(folder.stat())[1])
"""


def test_times_come_from_the_worlds_clock(run):
    assert [seen[1:] for seen in run(TIMES)] == [
        ((1, 1, 1), 1),
        ((2, 2, 2), 2),
        ((3, 1, 1), 3),
        ((4, 2, 1), 4),
        ((5, 3, 1), 1),
        ((71, 81, 1), 2),
        ((1, 1, 1), 3),
        ((2, 1, 1), 4),
        ((3, 1, 1), 5),
    ]


MODES = """
    def a(shared):
        folder = wl.folder()
        if not wl.context().now:
            (folder / "usual").touch()
            saw(os.umask(0o077))
            time.sleep(0.01)
            (folder / "closed").mkdir()
            sqlite3.connect(folder / "db").execute("create table t (x)")
            (folder / "script").write_text("x")
            (folder / "script").chmod(0o751)
            shutil.copy2(folder / "script", folder / "copy")
            (folder / "link").symlink_to("script")
            os.sync()
            (folder / "usual").chmod(0o400)
        found = [(entry.name, entry.stat(follow_symlinks=False)) for entry in os.scandir(folder)]
        saw({name: stat.S_IMODE(each.st_mode) for name, each in found})
        saw([(name, each.st_ino, each.st_mtime_ns, each.st_ctime_ns) for name, each in found[:-1]])
        time.sleep(1)
"""


@pytest.mark.parametrize(("how", "last"), [("kill", 0o400), ("power", 0o644)])
def test_modes_and_times_outlast_a_restart_if_they_are_durable(run, how, last):
    outer = os.umask(0o007)
    try:
        umask, modes, rest, later_modes, later_rest = (seen for _, seen in run(MODES, crash(how)))
    finally:
        assert os.umask(outer) == 0o007
    synced = {"closed": 0o700, "copy": 0o751, "db": 0o600, "link": 0o777, "script": 0o751}
    assert (umask, modes, later_modes) == (
        0o022,
        synced | {"usual": 0o400},
        synced | {"usual": last},
    )
    assert rest == later_rest


SAME = """
    def a(shared):
        for name in "cab":
            (wl.folder() / name).write_text(name)
        with tempfile.TemporaryFile() as unnamed:
            os.write(unnamed.fileno(), b"x")
            files = [os.fstat(unnamed.fileno()), *map(os.stat, wl.folder().iterdir())]
        files.append(Path.home().stat())
        saw(os.listdir(wl.folder()), [each.__reduce__()[1] for each in files])
        time.sleep(2)
        (shared / "new").write_text("new")
        time.sleep(1)
        saw([round(time.time() - each.stat().st_mtime) for each in (shared, *shared.iterdir())])
        saw(os.stat in os.supports_follow_symlinks, os.open in os.supports_dir_fd)
"""


def test_what_stat_and_a_listing_give_is_the_same_in_every_run(run):
    first = run(SAME)
    assert first == run(SAME) and first[0][1] == ["a", "b", "c"]
    assert first[1:] == [(3000, [1, 3, 1]), (3000, True, True)]


UNTIDY = """
    import logging.handlers, shelve

    def work(folder):
        shutil.rmtree(folder)
        (folder / "tree/deep").mkdir(parents=True)
        (folder / "tree/deep/file").write_text("x" * 5000)
        (folder / "tree/link").symlink_to("deep/file")
        shutil.copytree(folder / "tree", folder / "copy", symlinks=True)
        shutil.move(folder / "copy", Path.home() / "moved")
        for kind in ("zip", "tar"):
            archive = shutil.make_archive(folder / "all", kind, folder / "tree")
            shutil.unpack_archive(archive, folder / kind)
        shutil.rmtree(folder / "tree")
        log = logging.handlers.RotatingFileHandler(folder / "log", maxBytes=9, backupCount=2)
        for number in range(5):
            log.emit(logging.makeLogRecord({"msg": f"line {number}"}))
        with shelve.open(str(folder / "shelf")) as shelf:
            shelf["key"] = "value"
        with tempfile.NamedTemporaryFile(delete=False, buffering=0) as file:
            os.writev(file.fileno(), [b"a", b"bc"])
            os.pwrite(file.fileno(), b"d", 9)
            file.truncate(20)
        os.link(file.name, folder / "twin")
        os.fchmod(descriptor := os.open(folder / "twin", os.O_RDWR), 0o640)
        os.ftruncate(descriptor, 11)
        os.rename("log.1", "old", src_dir_fd=(at := os.open(folder, os.O_RDONLY)), dst_dir_fd=at)

    def a(shared):
        if not wl.context().now:
            work(wl.folder())
        paths = sorted(wl.folder().parent.glob("*/**/*"))
        saw([(path.name, path.lstat()[:7], path.lstat().st_mtime_ns) for path in paths])
        saw([path.read_bytes() for path in paths if path.is_file()])
        time.sleep(1)
"""


def test_a_kill_keeps_all_that_the_standard_library_did(run):
    statuses, contents, later_statuses, later_contents = (x for _, x in run(UNTIDY, crash("kill")))
    assert (statuses, contents) == (later_statuses, later_contents)
    assert len(statuses) > 18 and b"abc" + bytes(6) + b"d\0" in contents


LEFT_OPEN = """
    kept = []

    def a(shared):
        kept.append(open(shared / "given", "a"))
        kept[0].write(", and more")
        END

    def b(shared):
        time.sleep(0.001)
        saw((shared / "given").read_text())
"""


@pytest.mark.parametrize(("end", "text"), [("pass", "given, and more"), ("os._exit(0)", "given")])
def test_only_a_clean_exit_flushes_a_file_that_is_left_open(run, end, text):
    """https://docs.python.org/3/library/os.html#os._exit"""
    assert run(LEFT_OPEN.replace("END", end)) == [(1, text)]


THREADS = """
    def a(shared):
        def work(name, lock, kind):
            with open(wl.folder() / lock.__name__, "a+") as file:
                lock(file, kind)
                saw(name)
                time.sleep(0.01)

        for lock in (fcntl.flock, fcntl.lockf):
            kinds = {"writer": fcntl.LOCK_EX, "reader": fcntl.LOCK_SH, "other": fcntl.LOCK_SH}
            threads = [threading.Thread(target=work, args=(n, lock, kinds[n])) for n in kinds]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
"""


def test_flock_keeps_threads_apart_and_a_record_lock_does_not(run):
    by_flock = [(0, "writer"), (10, "other"), (10, "reader")]
    assert sorted(run(THREADS)) == [*by_flock, (20, "other"), (20, "reader"), (20, "writer")]


PROCESSES = """
    def by_fcntl(file, kind):
        command = fcntl.F_SETLK if kind & fcntl.LOCK_NB else fcntl.F_SETLKW
        kind = fcntl.F_UNLCK if kind == fcntl.LOCK_UN else fcntl.F_WRLCK
        fcntl.fcntl(file, command, struct.pack("hhllhh", kind, 0, 0, 0, 0, 0))

    def a(shared):
        if not wl.context().now:
            LOCK(file := os.open(shared / "lock", os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)
            time.sleep(0.1)
            END

    def b(shared):
        time.sleep(0.001)
        threading.Timer(0.01, saw, ["another thread runs"]).start()
        with open(shared / "lock", "w") as file:
            try:
                LOCK(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                LOCK(file, fcntl.LOCK_EX)
                saw("locked")
"""


@pytest.mark.parametrize(
    ("lock", "end", "schedule", "tick"),
    [
        ("fcntl.flock", "fcntl.flock(file, fcntl.LOCK_UN); time.sleep(1)", [], 100),
        ("fcntl.flock", "pass", [], 100),
        ("fcntl.flock", "pass", [crash("kill")], 50),
        ("fcntl.lockf", "open(shared / 'lock').close(); time.sleep(1)", [], 100),
        ("by_fcntl", "pass", [crash("power")], 50),
    ],
    ids=["unlock", "exit", "kill", "close of any descriptor", "power cut"],
)
def test_a_process_gets_a_lock_when_its_holder_lets_go(run, lock, end, schedule, tick):
    code = PROCESSES.replace("LOCK(", f"{lock}(").replace("END", end)
    assert run(code, *schedule) == [(11, "another thread runs"), (tick, "locked")]


RANGES = """
    def a(shared):
        with open(shared / "given", "r+") as file:
            file.seek(2)
            fcntl.lockf(file, fcntl.LOCK_EX, 2, 0, os.SEEK_CUR)
            time.sleep(0.01)

    def b(shared):
        time.sleep(0.001)
        for mode, start in [("r+", 1), ("r+", 2), ("r+", 4), ("r", 0)]:
            with open(shared / "given", mode) as file:
                asked = struct.pack("hhqqi", fcntl.F_WRLCK, 0, start, 1, 0)
                kind, *_ = struct.unpack("hhqqi", fcntl.fcntl(file, fcntl.F_GETLK, asked))
                try:
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, start)
                    saw(kind == fcntl.F_UNLCK, None)
                except OSError as error:
                    saw(kind == fcntl.F_UNLCK, errno.errorcode[error.errno])
"""


def test_a_record_lock_covers_only_its_range(run):
    seen = [each[1:] for each in run(RANGES)]
    assert seen == [(True, None), (False, "EAGAIN"), (True, None), (True, "EBADF")]


DATABASE = """
    def a(shared):
        if not wl.context().now:
            database = sqlite3.connect(shared / "db")
            database.execute("pragma journal_mode = MODE")
            database.execute("create table t (x)")
            database.execute("insert into t values ('a')")
            time.sleep(9)

    def b(shared):
        time.sleep(0.001)
        with sqlite3.connect(shared / "db") as database:
            database.execute("insert into t values ('b')")
        saw(database.execute("select x from t").fetchall())
"""


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_a_crash_frees_sqlites_locks(run, mode):
    [(tick, rows)] = run(DATABASE.replace("MODE", mode), crash("kill"))
    assert 50 <= tick < 100 and rows == [("b",)]


def test_a_lock_that_is_never_freed_is_a_deadlock():
    def main():
        with open(wl.folder() / "lock", "w") as one, open(wl.folder() / "lock") as two:
            fcntl.flock(one, fcntl.LOCK_EX)
            fcntl.flock(two, fcntl.LOCK_EX)

    [failure] = wl.replay(wl.scenario(lambda world: world.process("p", main))).failures
    assert failure.invariant == "process.deadlock" and "a lock on a file" in str(failure.witness)
