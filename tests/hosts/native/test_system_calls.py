"""What a native program sees: Linux's own answers, and nothing that differs between runs."""

import os
import subprocess
import sys

import calls
import pytest
from natives import alone, need, needs_supervisor, printed, python, ran

import worldline as wl
from worldline.hosts.native.serving import watching
from worldline.kernel.host import Runaway

pytestmark = needs_supervisor


@pytest.mark.parametrize("family", [each.__name__ for each in calls.FAMILIES])
def test_each_family_of_calls_answers_as_the_real_machine_does(family):
    words = [sys.executable, "-S", calls.__file__, family]
    real = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert printed(alone(words)) == real.splitlines()


CHANCE = """
import os, random, tempfile, time
print(time.time(), time.monotonic(), os.urandom(4), open("/dev/urandom", "rb").read(4))
print(random.random(), hash("a"), id(object()), os.getpid(), os.getuid(), os.uname())
with tempfile.NamedTemporaryFile() as file:
    print(file.name, os.stat(file.name), os.listdir("/tmp"), os.statvfs("/tmp"), os.times())
print(open("/proc/self/stat").read(), os.stat("/dev/null"), os.fstat(os.pipe()[0]))
"""


def test_nothing_is_left_to_chance_but_a_reseed():
    first, second = (printed(alone(python(CHANCE))) for _ in range(2))
    assert first == second
    reseeded = printed(alone(python(CHANCE)), {"kind": "reseed", "role": "app", "seed": 1})
    assert reseeded[0] != first[0]


def test_nothing_shows_who_runs_worldline():
    code = "import ctypes, os; print(os.getuid(), os.stat('/usr').st_uid, "
    code += "ctypes.CDLL(None).getauxval(11))"
    assert printed(alone(python(code))) == ["1000 1000 1000"]


def test_time_is_the_worlds():
    run = ran(alone("date -u +%T; sleep 15; date -u +%T; timeout 1 sleep 5 || echo $?"))
    assert [(tick, text) for tick, _, text in run.output] == [
        (0, "22:13:20"),
        (15_000, "22:13:35"),
        (16_000, "124"),
    ]


def test_a_clock_reads_the_same_with_a_stop_and_without():
    code = """
import ctypes, os, time
libc, found = ctypes.CDLL(None), (ctypes.c_long * 2)()
def by_call(clock):
    libc.syscall(228, clock, found)
    return found[0] * 10**9 + found[1]
def by_vdso(clock):
    return time.clock_gettime_ns(clock)
for clock in time.CLOCK_REALTIME, time.CLOCK_MONOTONIC:
    time.sleep(1.5)
    reads = [read(clock) for read in (by_vdso, by_vdso, by_call, by_vdso) * 50]
    print({later - earlier for earlier, later in zip(reads, reads[1:])})
libc.gettimeofday(found, None)
print(libc.time(None), found[0], found[1] - by_call(0) % 10**9 // 1000)
"""
    assert printed(alone(python(code))) == ["{1001}", "{1001}", "1700000003 1700000003 -2"]


def test_a_loop_that_reads_the_clock_lets_it_move():
    code = "import time\nend = time.time() + 0.3\nwhile time.time() < end: pass\nprint('done')"
    [(tick, _, _)] = ran(alone(python(code))).output
    assert 300 <= tick <= 301


def test_each_role_has_a_name():
    @wl.scenario(tick="ms")
    def scenario(world):
        world.command("first", "true")
        world.command("second", "hostname; getent hosts first; getent hosts third || echo none")

    assert [line.split() for line in printed(scenario)] == [
        ["second"],
        ["127.198.0.1", "first"],
        ["none"],
    ]


@pytest.mark.parametrize(
    ("line", "reason"),
    [("false; exit 3", "app exited with status 3"), ("true; kill -SEGV $$", "ended by SIGSEGV")],
)
def test_a_failure_of_the_first_process_is_a_finding(line, reason):
    [(name, verdict)] = ran(alone(line)).conclusions
    assert (name, verdict.name) == ("process.exited", "FAIL") and reason in verdict.reason


def test_a_daemon_outlives_the_process_that_started_it():
    assert printed(alone("(sleep 1; echo later) & exit 0")) == ["later"]


def test_an_unknown_call_is_named():
    run = ran(alone(python("import ctypes; ctypes.CDLL(None).syscall(68, 0, 0)")))
    assert run.verdict == "UNKNOWN" and "the system call msgget" in run.unknown[0][1]


SPINNER = """
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
volatile int flag;
void *set(void *unused) { usleep(3000); flag = 1; return 0; }
int main(int count, char **words) {
  pthread_t thread;
  if (count > 1) pthread_create(&thread, 0, set, 0);
  while (!flag) {}
  puts("set");
}
"""


def test_a_spin_on_memory_gives_up_its_turn_or_is_reported(tmp_path):
    (tmp_path / "spin.c").write_text(SPINNER)
    subprocess.run(
        [need("cc"), "-O1", "-pthread", "-o", "spin", "spin.c"], cwd=tmp_path, check=True
    )
    [(tick, _, text)] = ran(alone("./spin helped", cwd=tmp_path)).output
    assert (tick, text) == (3, "set")
    assert ran(alone("./spin", cwd=tmp_path)).names("FAIL") == ["process.livelock"]


def test_a_fault_of_the_supervisors_own_fails_no_world():
    with pytest.raises(Runaway, match="supervisor of app failed, with KeyError"), watching("app"):
        raise KeyError


NAMED_PIPES = """
cd $WORLDLINE_FOLDER; mkfifo p
(sleep 1; echo first > p) & cat p
(cat p; echo ended) & seq 100000 | tail -c 7 > p; wait
exec 3<>p; echo both >&3; head -n 1 <&3; exec 3>&-
timeout 1 cat p; echo $?
dd if=/dev/zero of=p oflag=nonblock count=1 2>&1 | grep -o 'No such device'
"""


def test_named_pipes_act_as_real_ones(tmp_path):
    words = ["sh", "-c", NAMED_PIPES]
    env = {"WORLDLINE_FOLDER": tmp_path, "PATH": os.defpath}
    real = subprocess.run(words, env=env, capture_output=True, text=True).stdout.splitlines()
    assert (
        printed(alone(words))
        == real
        == ["first", "100000", "ended", "both", "124", "No such device"]
    )


def test_its_interfaces_can_be_listed():
    code = """
import fcntl, socket
own = fcntl.ioctl(socket.socket(), 0x8915, b"eth0".ljust(40, bytes(1)))[20:24]
print(socket.if_nameindex(), socket.inet_ntoa(own) == socket.gethostbyname("app"))
"""
    assert printed(alone(python(code))) == ["[(1, 'lo'), (2, 'eth0')] True"]


@pytest.mark.parametrize(
    ("then", "verdict"), [("raise", "UNKNOWN"), ("raise SystemExit('no file')", "FAIL")]
)
def test_an_exit_for_lack_of_ipv6_is_no_finding(then, verdict):
    run = ran(alone(python(f"import socket\ntry: socket.socket(10)\nexcept OSError: {then}")))
    assert run.verdict == verdict
    assert ("a world has no IPv6" in str(run.conclusions)) == (verdict == "UNKNOWN")


def test_a_program_can_tell_its_output_from_dev_null():
    assert printed(alone("echo one | grep one; seq 99999 | grep 1 > /dev/null")) == ["one"]


def test_proc_lists_its_own_processes_and_no_others():
    line = "sleep 9 & sleep 1; ls /proc; cat /proc/$!/comm; cut -d' ' -f1-4 /proc/$!/stat"
    assert printed(alone(line)) == ["100", "101", "103", "sleep", "101 (sleep) S 100"]
