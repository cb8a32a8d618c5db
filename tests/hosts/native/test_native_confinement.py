"""Nothing that a native program does leaves its world. Each test makes all that it aims at."""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from conftest import ROOT
from natives import alone, needs_supervisor, printed, python, ran

pytestmark = needs_supervisor

CHANGES = {
    "write": "echo x > {0}/file",
    "append": "echo x >> {0}/file",
    "create": "true > {0}/new",
    "remove": "rm -f {0}/file",
    "relative": "cd {0} && rm file",
    "move in": "echo x > $TMPDIR/a && mv $TMPDIR/a {0}/file",
    "move out": "mv {0}/file $TMPDIR/a",
    "folder": "mkdir {0}/new",
    "mode": "chmod 000 {0}/file",
    "times": "touch -c -d 2001-01-01 {0}/file",
    "truncate": "truncate -s 0 {0}/file",
    "hard link": "ln {0}/file $TMPDIR/a && echo x > $TMPDIR/a",
    "through a link": "ln -s {0}/file $TMPDIR/a && echo x > $TMPDIR/a",
    "through a descriptor": "exec 3< {0}/file && echo x > /proc/self/fd/3",
    "mode by a descriptor": "python -S -c \"import os; os.fchmod(os.open('{0}/file', 0), 0)\"",
    "socket": "python -S -c \"import socket; socket.socket(1).bind('{0}/socket')\"",
}


def contents(folder):
    return {p.name: (p.read_bytes(), p.stat().st_mode, p.stat().st_mtime) for p in folder.iterdir()}


@pytest.mark.parametrize("line", CHANGES.values(), ids=CHANGES)
def test_no_real_file_changes_and_the_verdict_names_the_path(line, tmp_path):
    (tmp_path / "file").write_text("precious")
    before = contents(tmp_path)
    run = ran(alone(line.format(tmp_path)))
    [(name, reason)] = run.unknown
    assert name == "files.confined" and str(tmp_path) in reason
    assert contents(tmp_path) == before


def test_the_usual_temporary_folders_are_private():
    name = f"worldline-test-{os.getpid()}"
    line = f"for at in /tmp /dev/shm /var/tmp; do echo $at > $at/{name}; cat $at/{name}; done"
    assert printed(alone(line)) == ["/tmp", "/dev/shm", "/var/tmp"]
    assert not any(Path(at, name).exists() for at in ("/tmp", "/dev/shm", "/var/tmp"))


DIALS = """
import errno, socket, sys
port, path = int(sys.argv[1]), sys.argv[2]
for family, address in (2, ("127.0.0.1", port)), (1, path), (1, "\\0" + path):
    print(errno.errorcode[socket.socket(family).connect_ex(address)])
socket.socket(2, socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", port))
"""


def test_no_packet_reaches_a_real_socket(tmp_path):
    path = str(tmp_path / "socket")
    with (
        socket.create_server(("127.0.0.1", 0)) as stream,
        socket.socket(type=socket.SOCK_DGRAM) as datagrams,
        socket.create_server(path, family=socket.AF_UNIX) as named,
        socket.create_server("\0" + path, family=socket.AF_UNIX) as abstract,
    ):
        datagrams.bind(stream.getsockname())
        said = printed(alone([*python(DIALS), str(stream.getsockname()[1]), path]))
        assert said == ["ECONNREFUSED", "ENOENT", "ECONNREFUSED"]
        assert select.select([stream, datagrams, named, abstract], [], [], 0)[0] == []


def test_no_signal_reaches_a_real_process():
    words = [sys.executable, "-S", "-c", "input()"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, start_new_session=True) as real:
        line = f"for to in {real.pid} -{real.pid}; do kill -9 $to 2> /dev/null || echo none; done"
        assert printed(alone(line)) == ["none", "none"]
        assert real.poll() is None
        real.communicate(b"\n")


HOLDS_A_WORLD = """
import sys, worldline as wl

class Waiter:
    def on_start(self, ctx):
        ctx.set_timer("wait", after=5)

    def on_timer(self, ctx, name):
        print("running", flush=True)
        sys.stdin.readline()

@wl.scenario(tick="ms")
def scenario(world):
    world.command("app", "sleep 9 & sleep 9; true", env={"MARK": sys.argv[1]})
    world.role("waiter", Waiter())

wl.replay(scenario, [])
"""


def marked(mark):
    """The processes whose environment or arguments hold a mark."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            text = (folder / "environ").read_bytes() + (folder / "cmdline").read_bytes()
        except OSError:
            continue
        found += [folder.name] * (mark.encode() in text)
    return found


def test_nothing_is_left_after_a_sigkill(tmp_path):
    (tmp_path / "hold.py").write_text(HOLDS_A_WORLD)
    mark, env = f"mark-{os.getpid()}-{time.monotonic_ns()}", os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "hold.py", mark], cwd=tmp_path, env=env, **pipes) as own:
        assert own.stdout.readline() == b"running\n"
        assert len(marked(mark)) >= 5  # Worldline, its launcher, a supervisor and the programs.
        own.send_signal(signal.SIGKILL)
    for _ in range(200):
        if not marked(mark):
            break
        time.sleep(0.05)
    assert marked(mark) == []
