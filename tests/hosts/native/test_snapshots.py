"""A world that goes on from a snapshot is the world that a run from the start gives."""

import socket
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import need_servers
from helpers import search
from natives import needs_supervisor

import worldline as wl
from worldline.run.runner import Runner
from worldline.run.schedules import parse_schedule

pytestmark = needs_supervisor


def client(requests):
    with socket.create_connection(("keeper", 7000)) as connection:
        return [(connection.send(b"next"), connection.recv(99_999))[1] for _ in range(requests)]


def keeping(setting, requests):
    @wl.scenario(tick="ms")
    def scenario(world):
        words = [sys.executable, "-S", Path(__file__).with_name("keeper.py"), setting]
        world.command("keeper", words, native=True)
        world.process("client", client, requests, after="keeper:7000")
        world.allow(wl.Delay(up_to=9))
        world.stop(at=99)

    return scenario


def delay(nth, by):
    entry = {"kind": "delay", "from": "client", "to": "keeper", "schema": "Data", "nth": nth}
    return parse_schedule([entry | {"subject": "client:7000/1", "by": by}])


@pytest.fixture
def setting(tmp_path):
    (tmp_path / "setting").write_text("first")
    return tmp_path / "setting"


def test_a_copy_has_all_the_state_of_its_original(setting):
    runner = Runner(keeping(setting, 6))
    schedules = [(), *(delay(nth, by) for by in (1, 2) for nth in (6, 1, 4, 2, 5, 3))]
    copies = [runner.replay(schedule) for schedule in schedules]
    assert [(run.verdict, run.unapplied) for run in copies] == [("PASS", ())] * len(schedules)
    assert len({run.digest for run in copies}) == len(schedules)
    setting.write_text("second")
    last = runner.replay_in_place(delay(6, 3)).trace.state("client").result
    assert last[-1] == b"first"  # So it was a copy.
    assert [said.count(b"True") - (b"PosixPath('old')" in said) for said in last[:5]] == [
        1,
        1,
        1,
        2,
        3,
    ]
    setting.write_text("first")
    for run in copies[-6:]:
        assert runner.replay_afresh(run.schedule).digest == run.digest


def test_a_run_from_the_start_uses_nothing_of_an_earlier_one(setting):
    runner = Runner(keeping(setting, 6))
    before = runner.replay(()).digest
    setting.write_text("second")
    assert runner.replay(()).digest == before != runner.replay_afresh(()).digest


def test_a_program_that_acts_differently_on_the_same_inputs_is_unknown(setting):
    @wl.scenario(tick="ms")
    def scenario(world):
        world.command("app", f"sleep $(cat {setting}); sleep 1")
        world.allow(wl.Terminate(grace=9, between=(0, 999)))

    def stopped_at(tick):
        return runner.replay(
            parse_schedule([{"kind": "terminate", "role": "app", "at": tick, "grace": 9}])
        )

    setting.write_text("1")
    runner = Runner(scenario)
    assert stopped_at(400).verdict == "PASS"
    setting.write_text("2")
    run = stopped_at(500)
    assert run.verdict == "UNKNOWN"
    assert "same inputs twice" in str(run.conclusions)


def test_a_program_that_uses_a_folder_of_the_scenarios_is_run_in_each_world():
    @wl.scenario(tick="ms")
    def scenario(world):
        note = Path(tempfile.mkdtemp(), "note")

        def writer():
            note.write_text(wl.context().choose("text", ["good", "bad"]))

        world.process("writer", writer)
        world.command("reader", ["grep", "good", note], at=5)

    [failure] = search(scenario).failures
    assert failure.invariant == "process.exited"


TALKER = """
import socket

def client():
    with socket.create_connection(("store", 6379)) as connection:
        for word in {order}({{"one", "two", "three"}}):
            connection.sendall(f"ECHO {{word}}\\r\\n".encode())
            connection.recv(99)

@wl.invariant("empty")
def empty(trace):
    return not trace.state("store").query("DBSIZE")

@wl.scenario(tick="ms")
def scenario(world):
    world.redis("store")
    world.process("client", client)
    world.allow(wl.Delay(up_to=2), wl.Crash(roles=["store"], between=(50, 50), restart_after=1))
    world.check(empty)
    world.stop(at=60)
"""


@pytest.mark.parametrize(("order", "verdict"), [("sorted", "PASS"), ("list", "UNKNOWN")])
def test_fresh_processes_borrow_replies_and_still_find_the_order_of_a_set(
    cli, write, order, verdict
):
    need_servers()
    path = write("scenario.py", TALKER.format(order=order))
    result = cli("explore", path, "--branches=4", "--json").json
    assert result["verdict"] == verdict, result
    assert ("in another process" in str(result["nondeterminism"])) == (verdict == "UNKNOWN")
