"""Nothing in a world changes a real file, and no file lasts from one world to the next."""

import contextlib
import logging
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import changes_to_files
import pytest
from changes_to_files import FROM_PYTHON, WAYS, Order, attempt, obey, populate
from helpers import search

import worldline as wl
from worldline.machine import ambient
from worldline.model import scratch
from worldline.model.interventions import choice
from worldline.run.runner import Runner

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these use Linux's calls")
NOBODY = 65534


def state_of(folder):
    def of(path):
        status = path.lstat()
        content = path.read_bytes() if path.is_file() else None
        return content, status.st_mode, status.st_nlink, status.st_mtime_ns, status.st_ctime_ns

    return {path: of(path) for path in (folder, *folder.rglob("*"))}


@dataclass
class Plain:
    folder: Path

    def on_message(self, ctx, order):
        attempt(order.way, self.folder)


def try_every_way(host, folder):
    """Gives the ways whose verdict is not UNKNOWN, or does not name the path."""

    @wl.scenario
    def scenario(world):
        if host == "command":
            world.command("a", ["python", changes_to_files.__file__, folder])
        elif host == "role":
            world.role("a", Plain(folder))
        else:
            world.process("a", obey, folder)
        world.observe("a", Order(world.choose("way", ["none", *WAYS])), at=1)

    runner, missed = Runner(scenario), []
    with ambient.patched():
        for way in FROM_PYTHON if host == "process, with the audit hook alone" else WAYS:
            schedule = (choice("way", way),)
            if host == "process, with the audit hook alone":
                runner.template(schedule).is_isolated = False
            said = [
                f"{name}: {v.name} {v.reason}" for name, v in runner.replay(schedule).conclusions
            ]
            if not (
                len(said) == 1
                and said[0].startswith("files.confined: UNKNOWN changes_to_files.py:")
                and f" {folder}/" in said[0]
            ):
                missed.append((way, said))
    return missed


@pytest.fixture
def real():
    """A folder that any user can reach."""
    with tempfile.TemporaryDirectory() as top:
        os.chmod(top, 0o755)
        populate(folder := Path(top, "real").resolve())
        yield folder


HOSTS = ["command", "process", "process, with the audit hook alone", "role"]


@pytest.mark.parametrize("host", HOSTS)
def test_no_way_changes_a_real_file(host, real):
    before = state_of(real)
    assert try_every_way(host, real) == []
    assert state_of(real) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="the test above ran as an ordinary user")
@pytest.mark.parametrize("host", HOSTS[:2])
def test_nor_as_an_ordinary_user(host, real):
    if not shutil.which("setpriv"):
        pytest.skip("it needs setpriv, from util-linux")
    for path in (real, *real.rglob("*")):
        os.chown(path, NOBODY, NOBODY)
    before = state_of(real)
    # It may read root's files, since Python may be among them. It can write only its own.
    user = [f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    code = f"from test_confinement import *; print(try_every_way({host!r}, Path({str(real)!r})))"
    done = subprocess.run(
        ["setpriv", *user, sys.executable, "-c", code],
        cwd=Path(__file__).parent,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    if "setpriv:" in done.stderr:
        pytest.skip(f"this container cannot change user: {done.stderr}")
    assert done.stdout == "[]\n", done.stderr
    assert state_of(real) == before


def test_each_way_does_change_a_file_outside_a_world(tmp_path, monkeypatch):
    """So the tests above can fail."""
    for number, way in enumerate(WAYS):
        populate(folder := tmp_path / str(number) / "real")
        (own := folder.with_name("own")).mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(own))
        before = state_of(folder)
        time.sleep(0.005 if way in ("os.chown", "C utimes", "os.setxattr") else 0)
        attempt(way, folder)
        assert state_of(folder) != before or way in ("append", "os.setxattr"), way


def test_landlock_holds_without_the_other_checks(real):
    code = "import os, sys; from worldline.machine.landlock import restrict_writes as restrict;"
    code += "restrict([]) or sys.exit(77); os.remove(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", code, real / "file"], capture_output=True)
    if done.returncode == 77:
        pytest.skip("this kernel has no Landlock")
    assert b"PermissionError" in done.stderr and (real / "file").exists()


def test_replay_leaves_files_alone_though_it_runs_in_this_process(real):
    before = state_of(real)
    scenario = wl.scenario(lambda world: world.process("a", attempt, "C unlink", real))
    assert str(real / "file") in wl.replay(scenario).unknown[0]["reason"]
    assert state_of(real) == before


def test_a_file_that_was_open_before_the_world_is_not_written(real):
    with contextlib.closing(sqlite3.connect(real / "wal.db", isolation_level=None)) as database:
        database.execute("pragma journal_mode = wal")
        database.execute("create table t (n)")
        descriptor = os.open(real / "file", os.O_WRONLY)
        contents = {path: path.read_bytes() for path in (real / "file", real / "wal.db-wal")}
        for main in (lambda: os.write(descriptor, b"x"), lambda: database.execute("drop table t")):
            result = search(wl.scenario(lambda world, main=main: world.process("a", main)))
            assert f"tried to change {real}/" in result.unknown[0]["reason"]
        assert {path: path.read_bytes() for path in contents} == contents
        os.close(descriptor)


def test_what_changes_nothing_is_allowed(real):
    def main():
        os.makedirs(real / "inner", exist_ok=True)
        (real / "missing").unlink(missing_ok=True)
        Path(os.devnull).write_text("gone")
        sqlite3.connect(f"file:{real}/in%20memory.db?mode=ro", uri=True).execute("select * from t")
        database = sqlite3.connect("file:any?mode=memory", uri=True)
        database.executescript("pragma temp.cache_size = 1; create temp table t (n);")
        database.execute("insert into t values (zeroblob(1000000))")
        return (real / "file").read_text()

    for is_isolated in (False, True):
        runner = Runner(wl.scenario(lambda world: world.process("a", main)))
        runner.template().is_isolated = is_isolated
        assert runner.replay(()).conclusions == []


def test_a_process_logs_to_its_output_and_not_to_a_real_file(real):
    logger = logging.getLogger("confined")
    logger.addHandler(handler := logging.FileHandler(real / "log"))

    def main():
        logger.warning("noted")
        raise ValueError

    try:
        result = wl.replay(wl.scenario(lambda world: world.process("a", main)))
    finally:
        logger.removeHandler(handler)
        handler.close()
    assert "noted" in [line["text"] for line in result.failures[0].output]
    assert (real / "log").read_text() == ""


KEEPS_ITS_PLACES = """
    import os, tempfile, time
    from pathlib import Path

    @dataclass(frozen=True)
    class Found:
        what: tuple

    def main():
        ctx, places = wl.context(), [wl.folder(), Path.home(), Path(tempfile.gettempdir())]
        assert places[1:] == [Path(os.environ[name]) for name in ("HOME", "TMPDIR")]
        assert ctx.disk.setdefault("places", places) == places
        ctx.decide(Found(tuple(len(os.listdir(place)) for place in places)))
        for place in places[:2]:
            (place / "file").write_text("kept")
        os.close(tempfile.mkstemp()[0])
        time.sleep(1)

    if __name__ == "__main__":
        main()

    @wl.scenario(cases={"process": {"how": "process"}, "command": {"how": "command"}})
    def s(world, how):
        for name in "ab":
            world.process(name, main) if how == "process" else world.command(name, "python s.py")
        world.allow(wl.Crash(restart_after=1))
        world.stop(at=100)
"""


@pytest.mark.parametrize("case", ["process", "command"])
def test_each_process_has_a_disk_that_outlasts_a_kill_but_not_a_world(write, case):
    path = write("s.py", KEEPS_ITS_PLACES)
    for how, after in (("kill", (1, 1, 1)), ("power", (0, 0, 0))):
        crash = {"kind": "crash", "role": "a", "at": 5, "for": 1, "how": how}
        result = wl.replay(path, [crash], case=case)
        assert result.verdict == "PASS", result
        assert [d.body.what for d in result.trace.decisions()] == [(0, 0, 0), (0, 0, 0), after]


COUNTS_IN_A_FOLDER = """
    import os, sys, tempfile
    from pathlib import Path

    @dataclass(frozen=True)
    class Ping:
        pass

    def count(folder):
        with open(Path(folder, "count"), "a+") as file:
            assert file.tell() == 0, "an earlier world's file is still there"
            file.write("x")

    if __name__ == "__main__":
        count(sys.argv[1])
        sys.exit()

    class Counter:
        def __init__(self, folder):
            self.folder = folder

        def on_start(self, ctx):
            count(self.folder)

    class Pinger:
        def on_start(self, ctx):
            ctx.send(ctx.name, Ping())

    AT_IMPORT = Path(__file__).with_name("at-import")
    AT_IMPORT.mkdir(exist_ok=True)

    def declare(world, folder):
        world.role("role", Counter(folder / "role"))
        world.process("process", count, folder / "process")
        world.command("command", ["python", "s.py", folder / "command"])
        for name in ("role", "process", "command"):
            (folder / name).mkdir()
        world.role("pinger", Pinger())
        world.allow(wl.Delay(up_to=3))

    @wl.scenario
    def temporary(world):
        declare(world, Path(tempfile.mkdtemp()))

    @wl.scenario
    def named(world):
        (folder := Path(__file__).with_name("made")).mkdir()
        declare(world, folder)

    @wl.scenario
    def imported(world):
        declare(world, AT_IMPORT)
"""


@pytest.mark.parametrize("name", ["temporary", "named", "imported"])
def test_a_folder_that_the_scenario_made_is_put_back_before_each_world(write, tmp_path, name):
    result = wl.explore(f"{write('s.py', COUNTS_IN_A_FOLDER)}:{name}", workers=2)
    assert (result.evidence, result.branches) == ("PROVED_WITHIN_MODEL", 4), result
    assert "command, process wrote in a folder of the scenario's" in " ".join(result.assumptions)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["at-import", "s.py"]


def test_a_folder_that_was_there_already_is_not_the_scenarios(real):
    @wl.scenario
    def scenario(world):
        real.mkdir(exist_ok=True)
        world.process("a", os.remove, real / "file")

    before = state_of(real)
    assert search(scenario).verdict == "UNKNOWN"
    assert state_of(real) == before


ENDLESS = """
    import os, sys
    from pathlib import Path

    if __name__ == "__main__":
        (wl.folder() / sys.argv[1]).touch()
        sum(range(10**15))  # A loop in C, which no handler of a signal can break into.

    @wl.scenario
    def s(world):
        world.command("a", ["python", "s.py", Path.cwd().name])
"""


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def is_running(argument):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if argument.encode() in path.read_bytes():
                return True
    return False


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_nothing_is_left_after_a_signal(write, tmp_path, number):
    (home := tmp_path / f"mark-{os.getpid()}-{number}").mkdir()
    line = [sys.executable, "-m", "worldline", "explore", write("s.py", ENDLESS)]
    base = Path(scratch.BASE)

    def marks():
        with contextlib.suppress(OSError):  # Other folders come and go.
            return [*base.glob(f"worldline-*/*/disk/files/{home.name}")]

    with subprocess.Popen(line, cwd=home) as process:
        try:
            [mark] = wait_for(marks)
        finally:
            process.send_signal(number)
    wait_for(lambda: not mark.parents[3].exists() and not is_running(home.name))
