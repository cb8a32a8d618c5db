"""The bundled scenarios give the verdicts that they are meant to."""

import ast
import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT
from helpers import search

import worldline as wl
from experiments import authority
from scenarios.capability_workspace.audit import TYPES, AuditLog, Tampered
from worldline.run.loader import bundled, catalogue, load

SAMPLED = {"capability_workspace", "raft", "dedup_cache", "quorum_read"}
TWINS = [entry["name"] for entry in catalogue() if entry["has_fixed"]]

# Alvaro, Rosen and Hellerstein (2015): the settings at which each fails, and is safe.
PUBLISHED = {
    "simple_delivery": (["6/3/0"], []),
    "retry_delivery": (["6/3/1"], ["6/3/0"]),
    "classic_delivery": (["6/3/0"], ["6/0/2"]),
    "redundant_delivery": ([], ["6/3/0", "6/3/1"]),
    "ack_delivery": ([], ["6/3/1"]),
    "two_phase_commit": (["6/3/1", "6/0/1", "6/0/2"], ["7/3/0"]),
    "two_phase_timeout": (["6/0/1", "6/0/2"], []),
    "two_phase_cooperative": (["6/0/1", "6/0/2"], []),
    "three_phase_commit": (["9/7/1"], ["8/0/1"]),
    "kafka_replication": (["7/4/1"], ["7/4/0"]),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_verdicts(name):
    fails, safe = PUBLISHED[name]
    for setting in fails:
        [failure] = search(name, case=setting).failures
        assert failure.schedule and failure.invariant != "role.raised"
    for setting in safe:
        assert (
            search(f"{name}:safe" if fails else name, case=setting).evidence
            == "PROVED_WITHIN_MODEL"
        )


@pytest.mark.parametrize("name", TWINS)
def test_each_broken_scenario_fails_and_its_twin_passes_the_same_invariant(name):
    [failure] = search(name).failures
    assert failure.schedule and failure.one_minimal and failure.witness
    sample = 60 if name == "capability_workspace" else 400  # Each of its worlds needs a process.
    twin = search(
        f"{name}:fixed", branches=sample if name in SAMPLED else 20_000, strategy="exhaustive"
    )
    assert twin.evidence == ("EMPIRICALLY_VALIDATED" if name in SAMPLED else "PROVED_WITHIN_MODEL")
    assert failure.invariant in twin.cases[0]["bounds"]["invariants"] and not twin.never_held


def isolate(server, at, span):
    others = {"s1", "s2", "s3"} - {server}
    return {
        "kind": "partition",
        "links": [p for o in others for p in ([server, o], [o, server])],
        "at": at,
        "for": span,
    }


def test_the_other_two_raft_bugs():
    assert search("raft:duplicate_vote").failures[0].schedule[0]["kind"] == "duplicate"
    figure_8 = [isolate("s1", 13, 19), isolate("s3", 28, 19), isolate("s3", 51, 16)]
    assert "raft.leader_completeness" in wl.replay("raft:old_term_commit", figure_8).failed
    assert wl.replay("raft:fixed", figure_8, case="partitions").verdict == "PASS"


def guards():
    for path in sorted((ROOT / "scenarios").glob("*/*.py")):
        for cls in ast.parse(path.read_text()).body:
            for method in cls.body if isinstance(cls, ast.ClassDef) and not cls.bases else ():
                if getattr(method, "name", "").startswith("guard_"):
                    yield pytest.param(path, method, id=f"{path.stem}.{method.name}")


@pytest.mark.parametrize(("path", "guard"), list(guards()))
def test_taking_out_any_one_guard_breaks_a_fixed_model(path, guard, tmp_path):
    folder = Path(shutil.copytree(path.parent, tmp_path / path.parent.name))
    lines = path.read_text().splitlines()
    lines.insert(guard.body[0].lineno - 1, "        return True")
    (folder / path.name).write_text("\n".join(lines))
    users = [file.name for file in bundled().values() if file.parent == path.parent]
    users = [
        name
        for name in users
        if name == path.name or f".{path.stem} import" in (folder / name).read_text()
    ]
    assert any(search(f"{folder / name}:fixed").verdict == "FAIL" for name in users)


@pytest.mark.parametrize(
    ("tick", "running"), [(101, True), (129, True), (130, False), (131, False)]
)
def test_a_job_ends_with_its_grant(tick, running):
    trace = wl.replay(
        "job_outlives_grant:fixed", [{"kind": "choose", "name": "polled_at", "value": tick}]
    ).trace
    assert [(d.time, d.body.running) for d in trace.decisions()] == [(tick, running)]


def test_the_authority_experiment_matches_its_recorded_figures():
    figures = authority.measure()
    for models in (figures["authorization"], figures["locks"]):
        assert all(
            (model["violations"] == 0) == (name == "fixed") for name, model in models.items()
        )
    assert figures["audit"] == {"events": 10_000, "intact": None, "located": 4322}
    assert (
        figures.items() <= json.loads((ROOT / "experiments/out/authority.json").read_text()).items()
    )


def test_the_workspace_log_reopens_only_whole():
    written = (
        wl.replay(
            load("capability_workspace:fixed"),
            [{"kind": "choose", "name": "attack", "value": "a stolen handle"}],
        )
        .trace.state("workspace")
        .log
    )
    log = AuditLog.reopen(written.dump(), written.head)
    assert {record["type"] for record in log.records()} == set(TYPES)
    assert (
        set(log.authority()) == {"root", "index", "own"}
        and "index: indexer may read" in log.show_authority()
    )
    lines = log.lines
    for at in range(len(lines)):
        edited = [*lines[:at], lines[at].replace('"type"', '"a": 1, "type"'), *lines[at + 1 :]]
        swapped = [*lines[:at], *lines[at : at + 2][::-1], *lines[at + 2 :]]
        for changed in (
            edited,
            lines[:at] + lines[at + 1 :],
            lines[:at],
            *[swapped] * (swapped != lines),
        ):
            with pytest.raises(Tampered):
                AuditLog.reopen("\n".join(changed), log.head)


def test_a_held_link_lets_others_go_on_unless_the_feed_is_ordered():
    hold = [{"kind": "hold", "links": [["A>B", "B"]], "at": 4, "for": 4}]
    plain, safe = (wl.replay(name, hold) for name in ("ordered_router", "ordered_router:fixed"))
    assert [(e.time, e.body.number) for e in plain.trace.as_known_at("B", 8)] == [(6, 2), (8, 1)]
    assert [(e.time, e.body.number) for e in safe.trace.as_known_at("B", 8)] == [(8, 1), (8, 2)]
    assert "not that the router conforms" in safe.assumptions[0]
