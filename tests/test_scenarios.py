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
from scenarios.capability_workspace.manifest import BadManifest, read_manifest
from worldline.run.loader import bundled, catalogue, load

BUILT_IN = ("secret.never_in_view", "decision.used_only_receipts")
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
    assert failure.invariant in (*twin.cases[0]["bounds"]["invariants"], *BUILT_IN)
    assert not twin.never_held


def isolate(server, at, span):
    others = {"s1", "s2", "s3"} - {server}
    return {
        "kind": "partition",
        "links": [p for o in others for p in ([server, o], [o, server])],
        "at": at,
        "for": span,
    }


def test_the_other_two_raft_bugs():
    assert "duplicate" in [e["kind"] for e in search("raft:duplicate_vote").failures[0].schedule]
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
    assert [(d.time, d.body.running) for d in trace.decisions("Status")] == [(tick, running)]
    assert [write.time for write in trace.decisions("Write")] == [*range(100, 130, 5)]


def test_a_tenth_of_the_authority_experiment_tells_broken_from_fixed(monkeypatch):
    monkeypatch.setattr(authority, "OPERATIONS", authority.OPERATIONS // 10)
    figures = authority.measure()
    for models in (figures["authorization"], figures["locks"]):
        assert all(
            (model["violations"] == 0) == (name == "fixed") for name, model in models.items()
        )
    assert figures["audit"]["intact"] is None
    assert figures["audit"]["located"] == figures["audit"]["altered"]
    recorded = json.loads((ROOT / "experiments/out/authority.json").read_text())
    assert (figures["locks"], figures["audit"]) == (recorded["locks"], recorded["audit"])


def test_another_seed_gives_other_operations():
    runs = [authority.locking(authority.lock_aba.IfLocked(), seed) for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("revoked_in_flight", "revoke"),
        ("misplaced_chunk", "corrupt"),
        ("last_writer_wins", "skew"),
        ("overtaken_cancel", "reorder"),
        ("leaky_error", "secret.never_in_view"),
        ("fail_open", "decision.used_only_receipts"),
    ],
)
def test_each_rarer_fault_and_check_has_a_scenario(name, cause):
    [failure] = search(name).failures
    assert cause in (failure.invariant, *(hit["kind"] for hit in failure.schedule))


@pytest.mark.parametrize(
    ("after", "subject", "nth"),
    [("disk", 9, 1), ("disk", "head", 10), ("disk", "head", 11), ("decide", "revoke", 1)],
)
def test_the_workspace_comes_back_from_a_crash_with_its_log(after, subject, nth):
    crash = {"kind": "crash", "role": "workspace", "after": after, "to": None, "for": 1}
    crash |= {"schema": "Allowed" if after == "decide" else None, "subject": subject, "nth": nth}
    kept = wl.replay("capability_workspace:fixed", [crash])
    assert (kept.verdict, kept.unapplied) == ("PASS", [])
    if after == "decide":
        lost = wl.replay("capability_workspace:lost_entry", [crash])
        assert lost.failed == ["audit.tells_all"]
        assert "peek" in kept.trace.state("workspace").revoked
        assert "peek" not in lost.trace.state("workspace").revoked


def test_a_user_can_see_what_an_app_holds_and_was_refused():
    attack = [{"kind": "choose", "name": "attack", "value": "a stolen handle"}]
    log = AuditLog.on_disk(wl.replay("capability_workspace:fixed", attack).trace.disk("workspace"))
    assert log.inspect("malware").splitlines() == [
        "holds own (delegate, modify, read, revoke, snapshot) from the owner",
        "lost peek (delegate, read) from editor, under root",
        "lost stash (delegate, read) from malware, under peek",
        "refused: read notes with root (it is another's handle)",
    ]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"read"', '"reed"', "'reed' is no right"),
        ('["read"]', '"read"', "rights are a list"),
        ('["read"]', '[["read"]]', "is no right"),
        ("rights", "rites", "'rites' is no key"),
        ('"0.9.2"', "0.9", "three numbers"),
        ('"indexer"', '"editor"', "named after its file"),
        ("]", "", "cannot be read as TOML"),
    ],
)
def test_a_bad_manifest_is_refused(tmp_path, old, new, cause):
    good = (ROOT / "scenarios/capability_workspace/manifests/indexer.toml").read_text()
    path = tmp_path / "indexer.toml"
    path.write_bytes(good.replace("\n", "\r\n").encode("utf-8-sig"))
    assert read_manifest(path).rights == {"read"}
    path.write_text(good.replace(old, new))
    with pytest.raises(BadManifest, match=cause):
        read_manifest(path)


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


@pytest.mark.parametrize(
    "fault",
    [
        {"kind": "hold", "links": [["A>B", "B"]], "at": 4, "for": 4},
        {"kind": "crash", "role": "B", "at": 3, "for": 2},
        {
            "kind": "drop",
            "from": "A>B",
            "to": "B",
            "schema": "Routed",
            "subject": "orders",
            "nth": 1,
        },
    ],
)
def test_an_endpoint_sees_a_gap_in_its_view_and_has_it_filled(fault):
    safe = wl.replay("ordered_router:fixed", [fault])
    assert safe.trace.disk("B")["read"] == (b"open;", b"buy;", b"close;")
    assert safe.trace.as_known_at("router", 40).latest("Resend").position == 0
    view = safe.trace.state("router").view("B")
    assert [(routed.number, routed.position) for routed in view] == [(1, 0), (2, 1), (4, 2)]
    assert wl.replay("ordered_router", [fault]).failed == ["feed.in_router_order"]
    assert "not that the router conforms" in safe.assumptions[0]
