"""One run's files never replace another's, or the user's; and a full disk loses no verdict."""

import json
import resource
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT

import worldline as wl
from worldline.report.location import run_folder
from worldline.run.loader import load

FAILS = """
    class Role:
        pass

    @wl.scenario
    def s(world):
        world.role("a", Role())
        world.check(wl.invariant("NAME")(lambda trace: False))
"""


def test_scenarios_with_one_name_keep_their_own_runs(write, tmp_path):
    paths = {}
    for name in ("one", "two"):
        (tmp_path / name).mkdir()
        paths[name] = write(f"{name}/s.py", FAILS.replace("NAME", name))
    out = tmp_path / "out"
    folders = [wl.explore(paths[name], out=out).run_dir for name in ("one", "two", "two", "one")]
    assert folders[0] == folders[3] == str(out / "s") != folders[1] == folders[2]
    for name, folder in zip(paths, folders, strict=False):
        result = json.loads((out / folder / "result.json").read_text())
        assert result["failures"][0]["invariant"] == name
    (out / "s/source.json").unlink()  # As an earlier release left it.
    shutil.rmtree(folders[1])
    assert [run_folder(out, load(path), "") for path in paths.values()] == [
        out / f for f in folders[:2]
    ]


def test_version_1_of_the_note_of_a_runs_scenario(write, tmp_path):
    (tmp_path / "out/s").mkdir(parents=True)
    shutil.copy(ROOT / "tests/golden/v1/source.json", tmp_path / "out/s")
    (tmp_path / "other").mkdir()
    own, other = (load(write(name, FAILS)) for name in ("s.py", "other/s.py"))
    assert run_folder(tmp_path / "out", own, "").name == "s"
    assert run_folder(tmp_path / "out", other, "").name.startswith("s-")


@pytest.mark.parametrize("name", ["schedule.json", "./link", "s.py", "helper.py"])
def test_a_trace_never_replaces_what_replay_reads(cli, write, tmp_path, name):
    write("helper.py", "")
    write("s.py", "    import helper\n" + FAILS)
    (tmp_path / "link").symlink_to(write("schedule.json", "[]"))
    before = (tmp_path / name).read_text()
    done = cli("replay", "s.py", "schedule.json", "--trace", name)
    assert done.returncode == 2 and "which this command reads" in done.stderr
    assert (tmp_path / name).read_text() == before


def test_replay_keeps_a_schedule_that_lies_in_its_own_folder(write, tmp_path):
    (tmp_path / "out/s-replay").mkdir(parents=True)
    text = '[{"kind": "crash", "role": "gone", "at": 1, "for": 1}]'
    for name in ("schedule.json", "schedule-2.json"):
        schedule = write(f"out/s-replay/{name}", text)
        assert wl.replay(write("s.py", FAILS), schedule, out=tmp_path / "out").verdict == "FAIL"
        assert (tmp_path / schedule).read_text() == text


def test_a_full_disk_loses_no_verdict(tmp_path):
    def explore(limit):
        return subprocess.run(
            [sys.executable, "-B", "-m", "worldline", "explore", "port_alert", "--fresh"],
            cwd=tmp_path,
            capture_output=True,
            text=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        )

    for limit in (4096, 0):  # Only the report is too large; and then everything is.
        done = explore(limit)
        assert done.returncode == 1 and done.stdout.startswith("FAIL"), done.stderr
        assert "Nothing was saved" in done.stdout and '[{"kind": "delay"' in done.stdout
        assert not (tmp_path / ".worldline/port_alert/result.json").exists()
