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


def carried_out(trace: wl.Trace) -> list[str]:
    """By the log, since a crash can fall between a request's record and its answer."""
    outcomes = AuditLog.on_disk(trace.disk("workspace")).outcomes()
    return [asked["subject"] for asked, end in outcomes if end["type"] != "rollback"]


@wl.invariant("batch.all_or_nothing")
def all_or_nothing(trace: wl.Trace) -> bool:
    return sum(subject in ("step 1", "step 2") for subject in carried_out(trace)) in (0, 2)


@wl.invariant("indexer.unharmed")
def indexer_unharmed(trace: wl.Trace) -> wl.Pass | wl.Fail:
    """No crash, sibling's revocation or undone edit reaches it."""
    read, done = trace.decisions(Allowed).latest(subject="index"), carried_out(trace)
    is_edited = "step 1" in done and "restore" not in done
    if read is None or read.result != ("second" if is_edited else "first"):
        return wl.Fail(f"the indexer's read gave {read}", trace.decisions(Refused))
    return wl.Pass()


@wl.invariant("audit.tells_all")
def audit_tells_all(trace: wl.Trace) -> wl.Pass | wl.Fail:
    """The log on disk only ever grew, holds every answer in order, and rebuilds who may do what."""
    log, state = AuditLog.on_disk(trace.disk("workspace")), trace.state("workspace")
    records = log.records()
    heads = {log.head, *(record["previous"] for record in records)}
    told = ((a["subject"], a["app"], end["type"] != "rollback") for a, end in log.outcomes())
    for answer in trace.decisions():
        said = (answer.subject, answer.body.caller, isinstance(answer.body, Allowed))
        if answer.body.head not in heads or said not in told:
            return wl.Fail("the log has lost or moved the entry for this answer", [answer])
    reserved = [position for position, r in enumerate(records) if r["type"] == "reserve"]
    if reserved != sorted(entry for r in records for entry in r.get("entries", ())):
        return wl.Fail("an audit entry was reserved and not settled once")
    live = {h for h in state.capabilities if state.revoked.isdisjoint([h, *state.ancestors(h)])}
    if set(log.authority()) != live:
        return wl.Fail("the log does not rebuild the authority graph")
    return wl.Pass()


@wl.sometimes("editor.served")
def editor_served(trace: wl.Trace) -> bool:
    served = {event.subject for event in trace.decisions(Allowed)}
    return served >= {"lend", "stash", "revoke", "snapshot", "step 1", "step 2", "restore"}
