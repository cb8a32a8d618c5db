"""A native command is a role like any other."""

import contextlib
import socket
import time

import pytest
from conftest import ROOT
from helpers import search
from natives import alone, need, needs_supervisor, printed, python, ran

import worldline as wl
from worldline.run.loader import load

pytestmark = needs_supervisor

SAVES = """
cd $WORLDLINE_FOLDER
if [ -e state ]; then test "$(cat state)" = saved; exit; fi
echo saved > new
{sync}
mv new state
sleep 0.005
"""


@pytest.mark.parametrize(("sync", "verdict"), [("", "FAIL"), ("sync new", "PASS")])
def test_a_power_cut_loses_what_was_not_synced(sync, verdict):
    crash = wl.Crash(how="power", restart_after=1, between=(1, 1))
    result = search(alone(["sh", "-c", SAVES.format(sync=sync)], crash, stop=9))
    assert result.verdict == verdict


@pytest.mark.parametrize(
    ("then", "how", "left"),
    [
        ("sync log", "power", "70000000 first"),
        ("true", "power", "5 first"),
        ("true", "kill", "70000000 first"),
        ("truncate -s 9 log", "kill", "9 first"),
    ],
)
def test_a_file_keeps_the_room_that_was_reserved_in_it(then, how, left):
    line = f"""cd $WORLDLINE_FOLDER; [ -e log ] && exec echo $(stat -c %s log) $(head -c 5 log)
    printf first > log; sync; truncate -s 70000000 log; {then}; sleep 1"""
    crash = {"kind": "crash", "role": "app", "at": 9, "for": 1, "how": how}
    assert printed(alone(["sh", "-c", line]), crash) == [left]


def test_a_kill_keeps_what_was_written_and_nothing_runs_after_it():
    line = "cd $WORLDLINE_FOLDER; cat log 2> /dev/null; echo a >> log; echo b >> log"
    crash = {"kind": "crash", "role": "app", "after": "file", "subject": "write to log", "for": 1}
    assert printed(alone(line), crash | {"how": "kill"}) == ["a"]


def test_a_pause_stops_it_between_two_writes():
    line = "cd $WORLDLINE_FOLDER; echo a >> log; date +%S"
    pause = {"kind": "pause", "role": "app", "at": 1, "for": 5_000}
    assert printed(alone(f"sleep 0.001; {line}"), pause) == ["25"]


@pytest.mark.parametrize(
    ("clean_up", "said"), [("0.01", ["stopping", "stopped"]), ("9", ["stopping"])]
)
def test_terminate_gives_its_handler_the_grace(clean_up, said):
    line = f"trap 'echo stopping; sleep {clean_up}; echo stopped; exit 1' TERM; sleep 99 & wait"
    assert printed(alone(line), {"kind": "terminate", "role": "app", "at": 5, "grace": 100}) == said


def test_a_service_is_started_again():
    line = "cd $WORLDLINE_FOLDER; echo x >> log; wc -l < log; exit 1"
    assert printed(alone(line, stop=25, restart=10)) == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("checks", "verdict"), [("&& exit 0 || exit 1", "FAIL"), ("; exit 0", "PASS")]
)
def test_a_lack_of_memory_kills_one_process(checks, verdict):
    result = search(alone(f"sleep 0.002 {checks}", wl.Crash(how="oom"), stop=4))
    assert result.verdict == verdict
    for failure in result.failures:
        assert [entry["kind"] for entry in failure.schedule] == ["oom"]
        assert any("killed sleep" in line["text"] for line in failure.output)


COUNTS = """
cd $WORLDLINE_FOLDER; echo 0 > n
add() {{ read n < n; echo $((n + 1)) > $1; mv $1 n; }}
({lock} add a) 9> lock & ({lock} add b) 9> lock & wait
test $(cat n) = 2
"""


@pytest.mark.parametrize(("lock", "verdict"), [("", "FAIL"), ("flock 9;", "PASS")])
def test_preempt_switches_processes_at_system_calls(lock, verdict):
    need("flock")
    result = search(alone(["sh", "-c", COUNTS.format(lock=lock)], wl.Preempt()), branches=60)
    assert result.verdict == verdict


def ask(request, port=6379, host="store"):
    with socket.create_connection((host, port), timeout=1) as connection:
        connection.sendall(request)
        return connection.recv(999)


@pytest.mark.parametrize(("policy", "verdict"), [("everysec", "FAIL"), ("always", "PASS")])
def test_redis_loses_an_acknowledged_write_unless_it_syncs_each(policy, verdict):
    server = need("redis-server")

    def client():
        time.sleep(0.01)
        assert ask(b"SET key value\r\n") == b"+OK\r\n"
        time.sleep(0.1)
        assert ask(b"GET key\r\n") == b"$5\r\nvalue\r\n", "the write was lost"

    @wl.scenario(tick="ms")
    def scenario(world):
        options = f"--protected-mode no --appendonly yes --appendfsync {policy}"
        world.command("store", f"{server} --dir $WORLDLINE_FOLDER {options}")
        world.process("client", client, after="store:6379")
        world.allow(wl.Crash(roles=["store"], how="power", restart_after=5, between=(20, 20)))
        world.stop(at=200)

    result = search(scenario, branches=12)
    assert result.verdict == verdict
    assert all("the write was lost" in failure.reason for failure in result.failures)


SERVER = """
import socket
served = 0
with socket.create_server(("", 7000)) as listener:
    while True:
        with listener.accept()[0] as peer:
            try:
                served += bool(peer.recv(9))
                peer.sendall(b"%d" % served)
            except OSError:
                pass
"""


@pytest.mark.parametrize(
    "fault", [wl.Delay(up_to=2_000), wl.Reset(), wl.Pause(up_to=2_000, roles=["store"])], ids=repr
)
def test_both_hosts_give_a_python_program_the_same_verdict_and_schedule(fault):
    def client():
        for _ in range(2):
            with contextlib.suppress(OSError):
                assert ask(b"buy", 7000) == b"1", "it was served twice"
                return

    def explored(native):
        @wl.scenario(tick="ms")
        def scenario(world):
            world.command("store", ["python", "-c", SERVER], native=native)
            world.process("client", client, after="store:7000")
            world.allow(fault)
            world.stop(at=2_500)

        return scenario

    [failure] = search(explored(False)).failures
    replay = wl.replay(explored(True), failure.schedule)
    assert (replay.failed, replay.unapplied) == ([failure.invariant], [])
    assert wl.replay(explored(True), []).digest == wl.replay(explored(False), []).digest


@pytest.mark.parametrize(("name", "verdict"), [("broken", "FAIL"), ("fixed", "PASS")])
def test_a_sentinel_failover_loses_a_write_that_the_replica_lacks(name, verdict):
    need("redis-server")
    pairs = [[near, far] for near in ("first", "client") for far in ("second", "sentinel")]
    links = sorted(pairs + [pair[::-1] for pair in pairs])
    cut = {"kind": "partition", "links": links, "at": 2_300, "for": 2_500}
    run = ran(load(f"{ROOT}/examples/sentinel/scenario.py:{name}"), cut)
    assert (run.verdict, run.unapplied) == (verdict, ())
    assert any("+switch-master" in text for _, _, text in run.output)
    assert all("are lost" in each.verdict.reason for each in run.conclusions)


def test_a_python_program_gets_the_supervisor_only_if_it_needs_it():
    @wl.scenario(tick="ms")
    def scenario(world):
        world.command("plain", ["python", "-c", "pass"])
        world.command("forks", ["python", "-c", "import os; os.fork() and os.wait()"])
        world.command("flagged", python("pass"))
        world.command("shell", "true")

    result = search(scenario)
    assert result.verdict == "PASS"
    assert {name: chosen["host"] for name, chosen in result.hosts.items()} == {
        "plain": "python",
        "forks": "native",
        "flagged": "native",
        "shell": "native",
    }
    assert "subprocess" in result.hosts["forks"]["reason"]


def test_a_native_program_that_calls_its_world_is_a_mistake_and_no_finding():
    with pytest.raises(wl.InputError, match="only under the Python host"):
        wl.replay(alone(["python", "-c", "import worldline as wl; wl.context()"]), [])


def test_doctor_says_what_the_machine_can_run(cli):
    checks = {check["name"]: check["problem"] for check in cli("doctor", "--json").json["checks"]}
    assert checks["Any Linux program"] is None
    assert "apt install" in cli("doctor", "--json", env={"PATH": ""}).json["checks"][-1]["problem"]
