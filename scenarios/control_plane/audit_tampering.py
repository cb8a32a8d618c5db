"""An audit log whose entries are only hashed one by one can lose one unnoticed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import worldline as wl

from ._chain import Auditor, Entry, chain
from ._gateway import Agent

LOG = chain(["grant", "read", "write", "revoke"])
EDITS = ["none", "change", "change and rehash", "remove", "swap", "truncate"]


@dataclass(frozen=True)
class Submitted:
    entries: tuple[Entry, ...]


@dataclass(frozen=True)
class Finding:
    first_bad: int | None


class EachAlone(Auditor):
    """It recomputes each digest from the `previous` stored beside it, and compares the last."""

    def first_bad(self, entries: Sequence[Entry], head: str) -> int | None:
        for position, entry in enumerate(entries):
            if Entry.after(entry.previous, entry.event).digest != entry.digest:
                return position
        return None if entries and entries[-1].digest == head else len(entries)


@dataclass
class Inspector:
    auditor: Auditor
    head: str  # Kept apart from the log, where its keeper cannot reach.

    def on_message(self, ctx: wl.Context, body: Submitted) -> None:
        ctx.decide(Finding(self.auditor.first_bad(body.entries, self.head)))


def tampered(edit: str, at: int) -> tuple[Entry, ...]:
    entries = list(LOG)
    if edit == "change":
        entries[at] = replace(entries[at], event="nothing")
    elif edit == "change and rehash":
        entries[at] = Entry.after(entries[at].previous, "nothing")
    elif edit == "remove":
        del entries[at]
    elif edit == "swap":
        entries[at - 1], entries[at] = entries[at], entries[at - 1]
    elif edit == "truncate":
        del entries[at:]
    return tuple(entries)


@wl.invariant("audit.tampering_is_found")
def tampering_is_found(trace: wl.Trace) -> wl.Pass | wl.Fail:
    intact = trace.truth.latest(Submitted).entries == LOG
    [finding] = trace.decisions(Finding)
    if intact != (finding.body.first_bad is None):
        return wl.Fail(
            "an intact log was refused" if intact else "an altered log passed", [finding]
        )
    return wl.Pass()


def declare(world: wl.World, auditor: Auditor) -> None:
    world.role("inspector", Inspector(auditor, LOG[-1].digest))
    world.role("keeper", Agent("inspector"))
    entries = tampered(world.choose("edit", EDITS), world.choose("entry", range(len(LOG))))
    world.observe("keeper", Submitted(entries), at=1)
    world.check(tampering_is_found)


@wl.scenario
def audit_tampering(world: wl.World) -> None:
    declare(world, EachAlone())


@wl.scenario
def fixed(world: wl.World) -> None:
    declare(world, Auditor())
