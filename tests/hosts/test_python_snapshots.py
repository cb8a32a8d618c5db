"""A Python command that goes on from a snapshot acts as one that is run from the start."""

import platform
import socket
import ssl
import tempfile
import time
from pathlib import Path

import pytest
import trustme
from helpers import search

import worldline as wl
from worldline.model.segments import Encrypted
from worldline.run.runner import Runner
from worldline.run.schedules import parse_schedule
from worldline.search import determinism

# Each reply shows its memory, its disk, how far it has read a real file, and that file's content.
KEEPER = """
import os, pathlib, socket, sys

setting, said = pathlib.Path(sys.argv[1]), []
first, reader = setting.read_bytes(), open(__file__, "rb", buffering=0)
log = pathlib.Path(os.environ["WORLDLINE_FOLDER"], "log")
log.write_text("")
connection, _ = socket.create_server(("", 7000)).accept()
while connection.recv(99):
    said.append(reader.read(3))
    log.write_text(log.read_text() + str(log.stat().st_mtime_ns))
    connection.sendall(repr((first, said, log.read_text())).encode())
"""


def client():
    with socket.create_connection(("keeper", 7000)) as connection:
        return [(connection.send(b"next"), connection.recv(99_999))[1] for _ in range(4)]


def delay(nth, by):
    entry = {"kind": "delay", "from": "client", "to": "keeper", "schema": "Data", "nth": nth}
    return parse_schedule([entry | {"subject": "client:7000/1", "by": by}])


@pytest.fixture
def setting(tmp_path):
    (tmp_path / "setting").write_text("first")
    return tmp_path / "setting"


@pytest.fixture
def runner(setting):
    setting.with_name("keeper.py").write_text(KEEPER)
    words = ["python", str(setting.with_name("keeper.py")), str(setting)]

    @wl.scenario(tick="ms")
    def scenario(world):
        world.command("keeper", words, native=False)
        world.process("client", client, after="keeper:7000")
        world.allow(wl.Delay(up_to=9))
        world.stop(at=99)

    return Runner(scenario)


def test_a_copy_has_all_the_state_of_its_original(runner, setting):
    schedules = [(), *(delay(nth, by) for by in range(1, 7) for nth in (4, 1, 3, 2))]
    copies = [runner.replay(schedule) for schedule in schedules]
    assert [(run.verdict, run.unapplied) for run in copies] == [("PASS", ())] * len(schedules)
    assert len({run.digest for run in copies}) == len(schedules)
    for run in copies[::3]:
        assert runner.replay_afresh(run.schedule).digest == run.digest


def test_a_snapshot_that_has_gone_stale_is_caught(runner, setting):
    determinism.check_from_start(runner.replay(delay(1, 1)))
    setting.write_text("second")
    run = runner.replay(delay(2, 1))
    assert b"first" in run.trace.state("client").result[0]
    with pytest.raises(determinism.Nondeterminism, match="differs from its snapshot"):
        determinism.check_from_start(run)


def test_a_program_that_reads_a_folder_of_the_scenarios_is_run_in_each_world():
    reader = "import sys, time; time.sleep(0.005); assert open(sys.argv[1]).read() == 'good'"

    @wl.scenario(tick="ms")
    def scenario(world):
        note = Path(tempfile.mkdtemp(), "note")

        def writer():
            note.write_text(wl.context().choose("text", ["good", "bad"]))

        world.process("writer", writer)
        world.command("reader", ["python", "-c", reader, note], native=False)

    [failure] = search(scenario).failures
    assert failure.invariant == "process.assertion"


def test_a_program_can_write_a_folder_that_each_world_makes_again(tmp_path):
    writer = "import sys, time; time.sleep(0.005); open(sys.argv[1], 'w').close()"

    @wl.scenario(tick="ms")
    def scenario(world):
        (tmp_path / "made").mkdir()
        world.command("writer", ["python", "-c", writer, tmp_path / "made" / "note"], native=False)

    runner = Runner(scenario)
    assert [runner.replay(()).verdict for _ in range(3)] == ["PASS"] * 3


SECURE = """
import socket, ssl, sys

context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1])
with context.wrap_socket(socket.create_server(("", 443)), server_side=True) as listener:
    while True:
        with listener.accept()[0] as connection:
            connection.sendall(connection.recv(99))
"""


@pytest.fixture
def secure(tmp_path):
    authority = trustme.CA()
    pem = authority.issue_cert("api").private_key_and_cert_chain_pem
    pem.write_to_path(tmp_path / "api.pem")
    (tmp_path / "secure.py").write_text(SECURE)
    trusted = authority.cert_pem.bytes().decode()

    def ask_twice():
        context = ssl.create_default_context(cadata=trusted)
        for _ in range(2):
            plain = socket.create_connection(("api", 443))
            with context.wrap_socket(plain, server_hostname="api") as connection:
                connection.sendall(b"hello")
                assert connection.recv(99) == b"hello"

    @wl.scenario(tick="ms")
    def scenario(world):
        world.command("api", "python secure.py api.pem", cwd=tmp_path)
        world.process("client", ask_twice, after="api:443")
        world.allow(wl.Delay(up_to=3), wl.Pause(up_to=3, roles=["api"], until=15))
        world.stop(at=100)

    return scenario


def test_a_command_that_serves_tls_can_be_run_again_from_a_snapshot(secure):
    result = search(secure, branches=20)
    assert (result.verdict, result.unknown) == ("PASS", [])


def test_the_ciphertext_of_a_world_is_the_same_in_a_later_second(secure):
    def ciphertext():
        log = Runner(secure).replay(()).log
        return [record.body.payload for record in log if isinstance(record.body, Encrypted)]

    first = ciphertext()
    time.sleep(1)
    assert first and first == ciphertext()
    assert ssl.RAND_bytes(16) != ssl.RAND_bytes(16)


WAITS_IN_IMPORT = """
import socket, time

connection, _ = socket.create_server(("", 7000)).accept()
for _ in range(4):
    connection.recv(99)
    sum(range(2_000_000))  # It takes long enough to be worth a snapshot.
    connection.sendall(b"ok")
"""


def test_a_library_that_waits_as_it_is_imported_is_not_imported_ahead(tmp_path):
    (tmp_path / "service.py").write_text(WAITS_IN_IMPORT)
    (tmp_path / "service-1.dist-info").mkdir()
    (tmp_path / "service-1.dist-info/RECORD").write_text("service.py,,\n")

    @wl.scenario(tick="ms")
    def scenario(world):
        world.command("keeper", "python -c 'import service'", cwd=tmp_path)
        world.process("client", client, after="keeper:7000")
        world.allow(wl.Delay(up_to=2, on=["Data"]))

    assert search(scenario).evidence == "PROVED_WITHIN_MODEL"


DRAWS_FROM_C = """
import ctypes

for _ in range(2):
    ctypes.CDLL(None).syscall(318, salt := ctypes.create_string_buffer(16), 16, 0)
    print(salt.raw.hex())
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only there is the call trapped")
def test_what_a_command_draws_from_c_is_seeded(tmp_path):
    (tmp_path / "salt.py").write_text(DRAWS_FROM_C)
    scenario = wl.scenario(lambda world: world.command("app", "python salt.py", cwd=tmp_path))
    reseeded = [{"kind": "reseed", "role": "app", "seed": 1}]
    one, again, other = (wl.replay(scenario, s, output=True).output for s in ([], [], reseeded))
    assert one == again and len({str(line) for line in (*one, *other)}) == 4


def test_a_command_that_does_not_repeat_on_the_python_host_moves_to_the_supervisor(tmp_path):
    (tmp_path / "app.py").write_text(
        "import socket\n"
        "stat = open('/proc/self/stat', 'rb').read().split()[0]\n"
        "socket.socket(type=socket.SOCK_DGRAM).sendto(stat, ('other', 9))\n"
    )

    @wl.scenario
    def scenario(world):
        world.command("app", "python app.py", cwd=tmp_path)
        world.process("other", time.sleep, 1)

    result = wl.explore(scenario)
    assert (result.verdict, result.hosts["app"]["host"]) == ("PASS", "native")
