"""`--time` ends a phase that would never end, and leaves a verdict and a result."""

import json

import pytest

import worldline as wl
from worldline.run.loader import load
from worldline.search import deadline, engine, explore
from worldline.search.options import Options

SCENARIO = """
    import os, sys, time
    from pathlib import Path

    PHASE = os.environ["PHASE"]

    def spin(phase):
        while phase == PHASE:
            try:
                sum(range(1000))
            except Exception:
                pass

    spin("import")
    if sys.argv[0] == "-c" and __name__ != "__main__":
        spin("check")
    if __name__ == "__main__":
        spin("command")
        sys.exit()

    @dataclass(frozen=True)
    class Note:
        subject: int

    class Sender:
        def on_start(self, ctx):
            spin("baseline")
            ctx.send("b", Note(1))

    class Receiver:
        def on_message(self, ctx, body):
            if "worldline.genome.extract" in sys.modules:
                spin("explanation")
            ctx.decide(body)

    @wl.scenario
    def s(world):
        world.role("a", Sender())
        world.role("b", Receiver())
        if PHASE == "command":
            world.command("c", "python s.py")
        if PHASE == "explanation":
            world.check(wl.invariant("on time")(lambda trace: trace.decisions()[0].time < 3))
        world.allow(wl.Delay(up_to=3))
"""


@pytest.mark.parametrize(
    ("phase", "says"),
    [
        ("import", "the scenario's import"),
        ("baseline", "the search"),
        ("command", "the search"),
        ("check", "the "),  # On a slow machine, the search may be cut off first.
    ],
)
def test_a_phase_that_does_not_end_is_unknown(cli, write, tmp_path, phase, says):
    done = cli("explore", write("s.py", SCENARIO), "--time", "1", "--json", env={"PHASE": phase})
    assert (done.returncode, done.json["stop_reason"]) == (3, "time_cap")
    assert f"the time was up during {says}" in done.json["unknown"][0]["reason"]
    assert json.loads((tmp_path / ".worldline/s/result.json").read_text())["verdict"] == "UNKNOWN"


def test_a_failure_is_kept_if_there_is_no_time_to_explain_it(cli, write, tmp_path):
    done = cli("explore", write("s.py", SCENARIO), "--time", "5", env={"PHASE": "explanation"})
    assert done.returncode == 1 and "no time to explain it" in done.stdout
    assert json.loads((tmp_path / ".worldline/s/schedule.json").read_text())[0]["kind"] == "delay"


@pytest.mark.timeout(0)  # Its timer would be set again by the clock that this test moves.
def test_a_search_that_runs_out_of_time_is_a_sample(monkeypatch):
    """Each branch takes a minute on the test's clock, so the machine's speed does not matter."""
    clock = [0]
    for module in (deadline, engine, explore):
        monkeypatch.setattr(module, "monotonic", lambda: clock[-1])
    options = Options(time=6000, progress=lambda branches, _: clock.append(60 * branches))
    result = explore.Explorer(load("raft:fixed"), options).explore()
    assert (result.stop_reason, result.evidence) == ("time_cap", "EMPIRICALLY_VALIDATED")
    assert 80 < result.branches <= 100


def test_the_time_must_be_positive():
    with pytest.raises(wl.InputError, match="seconds above 0"):
        wl.explore("raft:fixed", time=0)
