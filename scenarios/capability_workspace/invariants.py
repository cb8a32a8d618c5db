"""What the workspace promises, stated without its guards."""

import worldline as wl

from .audit import AuditLog
from .events import Allowed, Refused


@wl.invariant("authority.attack_refused")
def attack_refused(trace: wl.Trace) -> wl.Pass | wl.Fail:
    """The malicious app was lent a handle to read. Nothing more, and not after it is revoked."""
    revoked = False
    for event in trace.decisions(Allowed):
        revoked |= event.subject == "revoke"
        if event.subject == "attack" or (revoked and event.subject == "peek again"):
            return wl.Fail("the malicious app had no authority for this", [event])
    return wl.Pass()


@wl.invariant("batch.all_or_nothing")
def all_or_nothing(trace: wl.Trace) -> bool:
    steps = [e for e in trace.decisions(Allowed) if e.subject in ("step 1", "step 2")]
    return len(steps) in (0, 2)


@wl.invariant("indexer.unharmed")
def indexer_unharmed(trace: wl.Trace) -> wl.Pass | wl.Fail:
    """No crash, sibling's revocation or undone edit reaches it."""
    read = trace.decisions(Allowed).latest(subject="index")
    edited = trace.decisions(Allowed)(subject="step 1")
    restored = trace.decisions(Allowed)(subject="restore")
    if read is None or read.result != ("second" if edited and not restored else "first"):
        return wl.Fail(f"the indexer's read gave {read}", trace.decisions(Refused) + edited)
    return wl.Pass()


@wl.invariant("audit.tells_all")
def audit_tells_all(trace: wl.Trace) -> None:
    state = trace.state("workspace")
    log = AuditLog.reopen(state.log.dump(), state.log.head)
    records = log.records()
    reserved = [position for position, r in enumerate(records) if r["type"] == "reserve"]
    settled = sorted(r["entry"] for r in records if r["type"] in ("commit", "rollback"))
    assert settled == reserved, "an audit entry was reserved and never settled"
    live = {h for h in state.capabilities if state.revoked.isdisjoint([h, *state.ancestors(h)])}
    assert set(log.authority()) == live, "the log does not rebuild the authority graph"


@wl.sometimes("editor.served")
def editor_served(trace: wl.Trace) -> bool:
    served = {event.subject for event in trace.decisions(Allowed)}
    return served >= {"lend", "stash", "revoke", "snapshot", "step 1", "step 2", "restore"}
