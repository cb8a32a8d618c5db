"""A pass says what it left out, and a resumed search is the same search."""

import json
import random
from contextlib import ExitStack

import pytest
from helpers import Note, Recorder, Relay, on, pair, search

import worldline as wl
from worldline.search import determinism, journal


def starting(*roles, check=bool):
    @wl.scenario
    def scenario(world):
        for name, role in zip("acd", roles, strict=False):
            world.role(name, role())
        world.role("b", Recorder())
        world.check(wl.invariant("it")(check))

    return scenario


class Sender:
    def on_start(self, ctx):
        ctx.send("b", Note(ctx.name))


class Decider:
    def on_start(self, ctx):
        ctx.decide(Note(ctx.name))


class Gambler:
    def on_start(self, ctx):
        ctx.random.random()


@pytest.mark.parametrize("strategy", ["guided", "exhaustive", "random"])
@pytest.mark.parametrize(
    ("scenario", "expected"),
    [
        (starting(Sender), []),
        (starting(Sender, Sender), ["A tie within a tick: inputs that fell due together at b "]),
        (starting(Decider, Decider), []),
        (starting(Decider, Decider, check=wl.Trace.decisions), ["decisions that a, c made"]),
        (starting(Gambler), ["A draw from ctx.random: a drew"]),
    ],
)
def test_what_was_not_varied_is_listed(scenario, expected, strategy):
    found = search(scenario, strategy=strategy).assumptions
    assert len(found) == len(expected) and all(map(str.__contains__, found, expected))


def test_a_tie_that_only_the_model_checker_meets_is_listed(monkeypatch):
    monkeypatch.setattr("worldline.search.guided.strategy.Guided._guided", lambda *_: None)
    result = search(pair(wl.Delay(up_to=2)))
    assert result.branches == 1 and "A tie" in result.assumptions[0]


def test_processes_that_share_an_object_or_draw_at_random():
    @wl.scenario
    def scenario(world):
        shared = {}

        async def main():
            shared[len(shared)] = random.random()

        world.process("p", main)
        world.process("q", main)

    assert [text.partition(":")[0] for text in search(scenario).assumptions] == [
        "A draw from random or os.urandom",
        "A shared object",
    ]


def test_assumptions_are_in_the_terminal_and_the_report(cli, tmp_path):
    assert "Assumes  A tie within a tick" in cli("explore", "port_alert:fixed").stdout
    assert (
        "A tie within a tick" in (tmp_path / ".worldline/port_alert-fixed/report.html").read_text()
    )


class Urgent(Note):
    pass


@pytest.mark.parametrize("strategy", ["guided", "exhaustive", "random"])
@pytest.mark.parametrize(
    ("faults", "idle", "verdict"),
    [
        ([wl.Drop(on=[Note])], [], "PASS"),
        ([wl.Drop(on=["Ntoe"])], ["Ntoe"], "UNKNOWN"),
        ([wl.Drop(on=["Note", "Ntoe"])], ["Ntoe"], "UNKNOWN"),
        ([wl.Drop(on=["Note", "Request"])], ["Request"], "PASS"),
        ([wl.Drop(), wl.Delay(up_to=1, links=[("b", "a")])], ["b → a"], "PASS"),
        ([wl.Drop(between=(9, 9))], ["Drop(between=(9, 9))"], "UNKNOWN"),
        ([wl.Corrupt("vlaue", [1])], ["Corrupt(field='vlaue', values=(1,))"], "UNKNOWN"),
        ([wl.Hold(up_to=1, on=["Ntoe"])], ["Ntoe"], "UNKNOWN"),
        ([wl.Partition(up_to=1, links=[("b", "a")])], ["b → a"], "UNKNOWN"),
        ([wl.Crash(on=[Note], roles=["a", "b"])], [], "PASS"),
        ([wl.Crash(on=["Ntoe"], roles=["a"])], ["Ntoe", "a"], "UNKNOWN"),
        ([wl.Skew(up_to=1, roles=["a"]), wl.Split()], ["Split()"], "PASS"),
        ([], [], "PASS"),
    ],
)
def test_idle_faults(faults, idle, verdict, strategy):
    result = search(pair(*faults), strategy=strategy, branches=30)
    assert (result.idle_faults, result.verdict) == (idle, verdict)


def test_a_name_that_only_a_retry_matches_is_not_idle():
    class Patient(Relay):
        def on_start(self, ctx):
            ctx.send("b", Note("first"))
            ctx.set_timer("retry", after=3)

        def on_message(self, ctx, body):
            ctx.cancel_timer("retry")

        def on_timer(self, ctx, name):
            ctx.send("b", Urgent("again"))

    class Echo:
        def on_message(self, ctx, body):
            ctx.send("a", Note("ack"))

    @wl.scenario
    def scenario(world):
        world.role("a", Patient())
        world.role("b", Echo())
        world.allow(wl.Drop(on=[Note]), wl.Delay(up_to=1, on=[Urgent]), budget=2)

    assert search(scenario).idle_faults == [] and search(scenario, budget=0).idle_faults == [
        "Urgent"
    ]


@pytest.mark.parametrize("fault", [wl.Drop(on=[Note]), wl.Partition(up_to=3, on=["Note"])])
def test_on_matches_subclasses(fault):
    @wl.scenario
    def scenario(world):
        pair(fault, notes=(), checks=[wl.invariant("it")(lambda t: bool(t.decisions()))])(world)
        world.observe("a", Urgent("x"))

    assert search(scenario).verdict == "FAIL"


@pytest.mark.parametrize(
    ("schedule", "reasons"),
    [
        ([on("delay", by=2)], []),
        ([on("delay", by=3)], ["no declared fault has that amount"]),
        ([on("drop")], ["no declared fault may strike there"]),
        ([on("delay", by=1), on("delay", "y", by=1)], ["it is over the budget"]),
    ],
)
def test_replay_says_what_is_outside_the_fault_space(schedule, reasons):
    result = wl.replay(pair(wl.Delay(up_to=2)), schedule)
    assert [entry["reason"] for entry in result.outside_fault_space] == reasons


def test_the_terminal_says_so_too(cli, write):
    report = {"from": "patrol", "to": "officer", "schema": "Report", "subject": "track-7"}
    told = cli("replay", "port_alert", write("s.json", json.dumps([{"kind": "drop", **report}])))
    assert "outside the declared fault space" in told.stdout


@pytest.mark.parametrize("strategy", ["guided", "exhaustive"])
def test_an_interrupted_search_keeps_its_frontier_and_its_level(strategy):
    def interrupt(branches, failing):
        if branches == 200:
            raise KeyboardInterrupt

    every = wl.invariant("it")(lambda trace: bool(trace.events))
    scenario = pair(wl.Delay(up_to=15), budget=2, checks=[every])
    result = search(scenario, strategy=strategy, progress=interrupt)
    [case] = result.cases
    assert (result.verdict, result.stop_reason, case["complete"]) == (
        "UNKNOWN",
        "interrupted",
        False,
    )
    assert case["frontier"] > 0 and case["faults_covered"] == 1


READER = """
    import os
    from pathlib import Path

    def limit():
        return int(Path(__file__).with_name("limit.txt").read_text())

    @dataclass(frozen=True)
    class Note:
        pass

    {top}

    class Role:
        def on_start(self, ctx):
            ctx.send("a", Note())

        def on_message(self, ctx, body):
            assert ctx.now == 1 or ctx.now != {limit}

    @wl.scenario
    def scenario(world):
        world.role("a", Role()).limit = {declared}
        world.allow(wl.Delay(up_to=9))
"""


@pytest.fixture
def in_one_process(monkeypatch):
    """Skip the determinism check's fresh processes, which are slow and never see a journal."""
    monkeypatch.setattr(determinism.Elsewhere, "begin", lambda *_: None)
    monkeypatch.setattr(determinism.Elsewhere, "check", lambda *_: determinism.THIS_PROCESS)


@pytest.mark.usefixtures("in_one_process")
@pytest.mark.parametrize(
    ("top", "declared", "limit", "change"),
    [
        ("LIMIT = limit()", "0", "LIMIT", "file .*limit.txt"),
        ("", "limit()", "self.limit", "file .*limit.txt"),
        ("", "0", "limit()", "file .*limit.txt"),  # Only a world with a fault reads it.
        ("", "int(os.environ['LIM' + 'IT'])", "self.limit", ".*data"),
        ("", "0", "int(os.environ['LIMIT'])", "code"),
    ],
)
def test_resume_refuses_a_search_whose_data_has_changed(
    write, tmp_path, monkeypatch, top, declared, limit, change
):
    path = write("reader.py", READER.format(top=top, declared=declared, limit=limit))

    def explore(value, **options):
        write("limit.txt", value)
        monkeypatch.setenv("LIMIT", value)
        return wl.explore(path, strategy="exhaustive", out=tmp_path, **options)

    explore("99", branches=4)
    assert explore("99", branches=5, resume=True).resumed_branches == 4
    with pytest.raises(wl.InputError, match=f"cannot resume: the {change}.* changed"):
        explore("2", resume=True)


@pytest.mark.usefixtures("in_one_process")
def test_one_search_at_a_time_has_a_journal(tmp_path):
    options = {"strategy": "exhaustive", "out": tmp_path}
    wl.explore("checkout:fixed", branches=3, **options)
    path = tmp_path / "checkout-fixed/search-1.journal"
    before = path.read_bytes()
    with ExitStack() as other_search:
        assert journal.lock(path.parent, other_search)
        with pytest.raises(wl.InputError, match="another search is running"):
            wl.explore("checkout:fixed", resume=True, **options)
        assert wl.explore("checkout:fixed", **options).evidence == "PROVED_WITHIN_MODEL"
    assert path.read_bytes() == before
    assert wl.explore("checkout:fixed", resume=True, **options).resumed_branches == 3


@pytest.mark.usefixtures("in_one_process")
def test_another_releases_journal_is_searched_again_from_the_start(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("worldline.search.explore.ENGINE", 2)
        wl.explore("checkout:fixed", strategy="exhaustive", branches=3, out=tmp_path)
    result = wl.explore("checkout:fixed", strategy="exhaustive", resume=True, out=tmp_path)
    assert (result.evidence, result.resumed_branches) == ("PROVED_WITHIN_MODEL", 0)
