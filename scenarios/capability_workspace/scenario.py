"""A revoked capability lives on in its descendant. Each case takes out one guard."""

from pathlib import Path

import worldline as wl

from .events import Begin, Capability, End, Request
from .invariants import (
    all_or_nothing,
    attack_refused,
    audit_tells_all,
    editor_served,
    indexer_unharmed,
)
from .manifest import RIGHTS, read_manifests
from .roles import GUARDS, App, GroupCommit, Workspace


def rights(names: str) -> frozenset[str]:
    return frozenset(names.split())


MANIFESTS = read_manifests(Path(__file__).with_name("manifests"))
ROOTS = (
    Capability("root", "editor", "home", frozenset(RIGHTS)),
    Capability("index", "indexer", "home", rights("read"), parent="root"),
    Capability("own", "malware", "sandbox", rights("read modify delegate revoke snapshot")),
)
ATTACKS = {
    "none": None,
    "a stolen handle": Request("attack", "read", "root"),
    "beyond its manifest": Request("attack", "snapshot", "own", "sandbox"),
    "another workspace": Request("attack", "read", "own"),
    "a right it lacks": Request("attack", "modify", "peek", data="ransom"),
    "create by modifying": Request("attack", "modify", "own", "sandbox", "dropper"),
    "widen by delegating": Request(
        "attack", "delegate", "own", "sandbox", "wide", "malware", rights("create")
    ),
    "take over a handle": Request(
        "attack", "delegate", "own", "sandbox", "index", "malware", rights("read")
    ),
    "revoke another's": Request("attack", "revoke", "own", "sandbox", "index"),
    "revoke with no right": Request("attack", "revoke", "peek", target="stash"),
}


def declare(world: wl.World, missing: str | None, kind: type[Workspace] = Workspace) -> None:
    files = {("home", "notes"): "first", ("sandbox", "notes"): ""}
    ceilings = {app: manifest.rights for app, manifest in MANIFESTS.items()}
    world.role("workspace", kind(ceilings, files, ROOTS, missing))
    for app in MANIFESTS:
        world.role(app, App())
    lent = rights("read delegate")
    world.observe(
        "editor", Request("lend", "delegate", "root", "home", "peek", "malware", lent), at=1
    )
    world.observe(
        "malware", Request("stash", "delegate", "peek", "home", "stash", "malware", lent), at=3
    )
    if attack := ATTACKS[world.choose("attack", list(ATTACKS))]:
        world.observe("malware", attack, at=5)
    world.observe(
        "malware", Request("peek again", "read", world.choose("handle", ["stash", "peek"])), at=7
    )
    world.observe("editor", Request("revoke", "revoke", "root", target="peek"), at=9)
    world.observe("editor", Request("snapshot", "snapshot", "root", target="before"), at=11)
    second = world.choose("second_step", ["create", "modify"])  # There is no such file to modify.
    batch = (
        Begin("save"),
        Request("step 1", "modify", "root", data="second", batch="save"),
        Request("step 2", second, "root", target="appendix", batch="save"),
        End("save", steps=2),
    )
    for position, body in enumerate(batch):
        world.observe("editor", body, at=13 + position)
    world.observe("editor", Request("restore", "restore", "root", target="before"), at=19)
    world.observe("indexer", Request("index", "read", "index"), at=21)
    world.allow(
        wl.Delay(up_to=4, links=[("malware", "workspace")]),
        wl.Crash(roles=["editor", "malware"], until=20, mid_handler=False),
        wl.Crash(roles=["workspace"], restart_after=1, until=21),
        budget=1,
    )
    world.check(audit_tells_all, attack_refused, all_or_nothing, indexer_unharmed, editor_served)
    world.stop(at=40)


@wl.scenario(cases={f"no_{guard}": {"missing": guard} for guard in GUARDS})
def capability_workspace(world: wl.World, missing: str) -> None:
    declare(world, missing)


@wl.scenario
def lost_entry(world: wl.World) -> None:
    """The workspace answers before its log is on disk, so a crash takes entries with it."""
    declare(world, None, GroupCommit)


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, None)
