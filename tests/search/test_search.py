import os
import signal
import subprocess
import sys

import pytest
from conftest import ROOT
from helpers import on, pair, search

import worldline as wl
from worldline.search import engine

DELAY = {
    "kind": "delay",
    "from": "patrol",
    "to": "officer",
    "schema": "Report",
    "subject": "track-7",
    "nth": 1,
}


@pytest.mark.parametrize("strategy", ["guided", "random", "exhaustive"])
def test_port_alert_shrinks_to_one_delay(strategy):
    [failure] = wl.explore("port_alert", strategy=strategy).failures
    assert (failure.invariant, failure.schedule) == (
        "decision.consistent_with_truth",
        [DELAY | {"by": 46}],
    )
    assert [(w["kind"], w["event_time"], w["text"]) for w in failure.witness] == [
        ("truth", 60, "Report(track-7, benign) becomes true")
    ]
    assert failure.one_minimal and failure.recheck["where"] == "a fresh process"
    assert wl.replay("port_alert", [DELAY | {"by": 45}]).verdict == "PASS"


def test_the_smallest_amount_is_found_when_failure_is_not_monotonic():
    check = wl.invariant("odd")(
        lambda trace: (
            not any(
                d.time in (5, 12, 13, 14, 15, 16) and d.subject == "x" for d in trace.decisions()
            )
        )
    )
    [failure] = search(pair(wl.Delay(up_to=15), checks=[check])).failures
    assert failure.schedule == [on("delay", nth=1, by=4)] and failure.smallest_amounts


def test_all_groups_by_cause():
    lost = wl.invariant("lost")(lambda trace: len(trace.decisions()) >= 2)
    late = wl.invariant("late")(lambda trace: all(d.time < 9 for d in trace.decisions()))
    result = search(pair(wl.Drop(), wl.Delay(up_to=10), budget=2, checks=[lost, late]), all=True)
    assert sorted(
        (f.invariant, f.schedule[0]["kind"], len(f.schedule)) for f in result.failures
    ) == [("late", "delay", 1), ("lost", "drop", 1)]
    assert result.failing_worlds > 50 and result.stop_reason == "covered"


def test_a_cap_gives_a_sample_and_every_case_gets_a_share():
    result = search("port_alert:fixed", branches=200, strategy="exhaustive")
    assert (result.evidence, result.stop_reason, result.branches) == (
        "EMPIRICALLY_VALIDATED",
        "branch_cap",
        200,
    )
    assert [(case["branches"], case["faults_covered"]) for case in result.cases] == [
        (100, 0),
        (100, 0),
    ]
    assert search("port_alert:fixed", branches=1).verdict == "UNKNOWN"
    assert (
        search("checkout:fixed", branches=7, strategy="exhaustive").evidence
        == "PROVED_WITHIN_MODEL"
    )
    assert (
        search("checkout:fixed", branches=50, strategy="random").evidence == "EMPIRICALLY_VALIDATED"
    )


def test_choices_cost_no_budget_and_shrink_to_the_earliest():
    @wl.scenario
    def scenario(world):
        size = world.choose("size", range(9))
        world.choose("noise", ["a", "b"])
        pair(wl.Drop(), checks=[wl.invariant("it")(lambda t: size < 4 or len(t.decisions()) == 2)])(
            world
        )

    for strategy in ("guided", "random", "exhaustive"):
        schedule = search(scenario, strategy=strategy).failures[0].schedule
        assert schedule[0] == {"kind": "choose", "name": "size", "value": 4} and len(schedule) == 2


def outline(result):
    return result.verdict, result.digest, result.branches, [f.schedule for f in result.failures]


@pytest.mark.parametrize("strategy", ["guided", "random"])
def test_the_worker_count_changes_nothing(strategy):
    one, three = (
        search("lock_aba", strategy=strategy, all=True, branches=300, workers=n) for n in (1, 3)
    )
    assert outline(one) == outline(three) and one.failures


def test_a_killed_worker_loses_nothing():
    import multiprocessing

    def kill(branches, failing):
        if branches in (50, 200):
            os.kill(multiprocessing.active_children()[0].pid, signal.SIGKILL)

    assert outline(search("blind_retry:fixed", workers=2, progress=kill)) == outline(
        search("blind_retry:fixed")
    )


def test_a_dask_cluster_gives_the_same_result_though_a_worker_dies():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as cluster:

        def kill(branches, failing):
            if branches == 20:
                os.kill(cluster.workers[0].pid, signal.SIGKILL)

        remote = search(
            "port_alert", all=True, branches=80, cluster=cluster.scheduler_address, progress=kill
        )
    assert outline(remote) == outline(search("port_alert", all=True, branches=80))


def test_a_dask_worker_is_sent_the_files_that_a_command_needs(cli, tmp_path):
    from distributed import LocalCluster

    assert cli("new", "shop", "--service").returncode == 0
    with LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as cluster:
        remote = search(tmp_path / "shop", cluster=cluster.scheduler_address)
    assert remote.failures and outline(remote) == outline(search(tmp_path / "shop"))


def test_a_stopped_search_resumes_without_running_a_world_twice(tmp_path, monkeypatch):
    monkeypatch.setattr("worldline.search.journal._OUTCOMES_IN_FRAME", 4)
    whole = wl.explore("blind_retry:fixed")
    wl.explore("blind_retry:fixed", branches=6, out=tmp_path)
    journal = tmp_path / "blind_retry-fixed/search-1.journal"
    journal.write_bytes(journal.read_bytes()[:-5])  # As a crash would leave it.
    ran, execute = [], engine.Executor.execute
    monkeypatch.setattr(
        engine.Executor, "execute", lambda self, task: ran.append(task) or execute(self, task)
    )
    with pytest.raises(wl.InputError, match="the seed changed"):
        wl.explore("blind_retry:fixed", resume=True, seed=1, out=tmp_path)
    resumed = wl.explore("blind_retry:fixed", resume=True, out=tmp_path)
    assert outline(resumed) == outline(whole) and not journal.exists()
    assert (resumed.resumed_branches, len(ran)) == (4, whole.branches - 4)


def test_a_saved_failure_goes_first_unless_it_is_out_of_the_space(tmp_path):
    first = wl.explore("relay_retries", out=tmp_path)
    again = wl.explore("relay_retries", out=tmp_path)
    assert (again.branches, again.tried_first[0]["outcome"]) == (1, "still fails")
    assert wl.explore("relay_retries", out=tmp_path, fresh=True).digest == first.digest
    narrow = wl.explore("relay_retries", out=tmp_path, budget=1)
    assert (narrow.verdict, narrow.tried_first[0]["outcome"]) == ("PASS", "outside the fault space")


def test_digests_are_equal_across_processes_hash_seeds_and_folders(cli):
    runs = [
        cli(
            "explore",
            "kafka_replication",
            "--all",
            "--branches",
            80,
            "--json",
            "--out",
            f"out{n}",
            env={"PYTHONHASHSEED": n},
        )
        for n in "12"
    ]
    assert (
        runs[0].json["digest"]
        == runs[1].json["digest"]
        == wl.explore("kafka_replication", all=True, branches=80).digest
    )


def test_ctrl_c_keeps_what_was_found(tmp_path):
    command = [
        sys.executable,
        "-m",
        "worldline",
        "explore",
        "dedup_cache",
        "--all",
        "--branches",
        "10000000",
    ]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell starts a background job with SIGINT ignored, and a child inherits that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        try:
            assert "branches" in child.stderr.readline()
            child.send_signal(signal.SIGINT)
            out, errors = child.communicate(timeout=120)
        finally:
            child.kill()
    assert child.returncode == 1 and "it was interrupted" in out and "Traceback" not in errors
    assert (
        wl.replay("dedup_cache", tmp_path / ".worldline/dedup_cache/schedule.json").verdict
        == "FAIL"
    )


@pytest.mark.parametrize(
    ("name", "advantage"), [("relay_retries", 10), ("shard_lease", 5), ("three_phase_commit", 2)]
)
def test_guided_search_needs_fewer_branches_than_random(name, advantage):
    guided, random = (
        sum(search(name, strategy=strategy, seed=seed).branches for seed in range(10))
        for strategy in ("guided", "random")
    )
    assert advantage * guided < random


def test_the_benchmark_writes_what_it_ran(cli, tmp_path):
    [row] = cli("benchmark", "price_feed", "--seeds", 1, "--all-branches", 30, "--json").json[
        "scenarios"
    ]
    assert row["branches"]["guided"] == search("price_feed").branches_to_first_failure
    assert (
        row["strategies"]["random-swarm"]["branches_to_first_failure"]["median"]
        == search("price_feed", strategy="random-swarm").branches
    )
    assert "price_feed" in (tmp_path / "experiments/out/benchmark.svg").read_text()


def test_no_level_is_claimed_covered_once_uncounted_faults_were_merged():
    checked = search("ack_delivery", branches=20)._searches[0].strategy.coverage.checker.progress()
    assert checked["merged"] and "faults_covered" not in checked
