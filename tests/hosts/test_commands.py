"""Command lines, run as roles."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SERVER = """
import http.server

SERVED = []

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        SERVED.append(self.path)
        print("serving", self.path)
        assert len(SERVED) == 1, "charged twice"
        self.send_response(204)
        self.end_headers()

http.server.ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""
SCENARIO = """
import urllib.request
import worldline as wl

def client():
    for _ in range({tries}):
        try:
            return urllib.request.urlopen("http://shop:8000/pay", b"", timeout=0.05).status
        except OSError:
            pass

@wl.scenario
def shop(world):
    world.command("shop", "python server.py", native=False)
    world.process("client", client, after="shop:8000")
    world.allow(wl.Delay(up_to=100), budget=1)
    world.stop(at=400)
"""


def explore(folder, server, tries=1):
    (folder / "server.py").write_text(server)
    (folder / "scenario.py").write_text(SCENARIO.format(tries=tries))
    words = [sys.executable, "-m", "worldline", "explore", "scenario.py", "--branches", "60"]
    return subprocess.run([*words, "--json"], cwd=folder, capture_output=True, text=True)


def test_a_retry_against_an_unchanged_server_is_found(tmp_path):
    done = explore(tmp_path, SERVER, tries=2)
    assert done.returncode == 1, done.stdout + done.stderr
    failure = json.loads(done.stdout)["failures"][0]
    assert failure["invariant"] == "process.assertion"
    assert [line["text"] for line in failure["output"]].count("serving /pay") == 2


def test_each_world_has_a_new_server(tmp_path):
    done = explore(tmp_path, SERVER)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["branches"] > 1


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        ("import subprocess; subprocess.run(['true'])", "server.py:1"),
        pytest.param(
            "import ctypes; ctypes.CDLL(None).socket(2, 1, 0)",
            "server.py:1",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="needs seccomp"),
        ),
    ],
)
def test_what_cannot_be_simulated_is_never_a_pass(tmp_path, server, cause):
    done = explore(tmp_path, server)
    assert done.returncode not in (0, 1)
    assert cause in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_the_new_service_has_the_bug_that_it_promises(tmp_path):
    def run(*words):
        command = [sys.executable, "-m", "worldline", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert run("new", "shop", "--service").returncode == 0
    done = run("explore", "shop")
    assert done.returncode == 1 and "charged 2 times" in done.stdout, done.stdout + done.stderr


SERVICES = f"{Path(__file__).parents[2]}/experiments/services/scenario.py"


def test_a_lost_update_in_flask_is_shown_with_both_lines(cli):
    [failure] = cli("explore", f"{SERVICES}:lost_update", "--json").json["failures"]
    assert [entry["kind"] for entry in failure["schedule"]] == ["preempt"]
    said = "\n".join(line["text"] for line in failure["output"])
    assert "is preempted at flask_app.py:2" in said and "goes first, at flask_app.py:24" in said
    assert "\x1b" not in said


@pytest.mark.parametrize("pair", ["fastapi_httpx", "sqlalchemy_sqlite3"])
def test_popular_libraries_run_unchanged(cli, pair):
    result = cli("explore", f"{SERVICES}:{pair}", "--json", "--branches=6").json
    assert (result["verdict"], result["branches"]) == ("PASS", 6), result
