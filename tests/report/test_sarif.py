import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import pair

import worldline as wl
from worldline.genome.format import library
from worldline.workflows.transfer import transfers

SYSTEM = """
import worldline as wl

class Broken:
    def on_start(self, ctx):
        raise ValueError

@wl.scenario
def scenario(world):
    world.role("a", Broken())
"""


def sarif_run(folder):
    [run] = json.loads(Path(folder, "findings.sarif").read_text())["runs"]
    return run


@pytest.mark.parametrize("command", [wl.explore, wl.replay])
def test_only_a_pass_has_no_results(tmp_path, command):
    def run_with(verdict):
        scenario = pair(checks=[wl.invariant("it")(lambda trace: verdict)])
        return sarif_run(command(scenario, out=tmp_path).run_dir)

    run = run_with(wl.Unknown("who knows"))
    [result], [rule] = run["results"], run["tool"]["driver"]["rules"]
    assert (result["ruleId"], rule["id"], result["level"]) == ("UNKNOWN/it", "UNKNOWN/it", "error")
    assert result["message"]["text"] == "UNKNOWN it: who knows"
    assert run["invocations"][0]["executionSuccessful"] is False
    run = run_with(wl.Pass())
    assert (run["results"], run["invocations"][0]["executionSuccessful"]) == ([], True)


def test_unmet_preconditions_are_an_error_in_both_forms(tmp_path, write):
    spec = write("idle.py", "@wl.scenario\ndef idle(world):\n    world.role('a', object())")
    [(result, _)] = transfers([(library()["late_correction"], "it")], spec, tmp_path)
    assert result.outcome == "PRECONDITIONS_UNMET"
    assert [r["ruleId"] for r in sarif_run(result.run_dir)["results"]] == ["UNKNOWN/preconditions"]
    assert ElementTree.parse(Path(result.run_dir, "junit.xml")).find("*/testcase/error") is not None


@pytest.mark.parametrize("folder", ["repository/other", "."])
def test_paths_are_from_the_top_of_the_repository(tmp_path, monkeypatch, folder):
    for name in (".git", "other", "a:é #1"):
        (tmp_path / "repository" / name).mkdir(parents=True)
    source = tmp_path / "repository/a:é #1/system.py"
    source.write_text(SYSTEM)
    monkeypatch.chdir(tmp_path / folder)
    [result] = sarif_run(wl.replay(source, out=tmp_path / "out").run_dir)["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"] == {
        "uri": "a%3A%C3%A9%20%231/system.py",
        "uriBaseId": "%SRCROOT%",
    }
