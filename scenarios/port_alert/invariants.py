"""What must hold of the officer's decisions."""

import worldline as wl

from .events import Escalate, Monitor, Report

DEADLINE = 240


@wl.invariant("decision.consistent_with_truth")
def consistent_with_truth(trace: wl.Trace) -> wl.Pass | wl.Fail:
    for decision in trace.decisions():
        facts = [f for f in trace.truth(Report, decision.subject) if f.time <= decision.time]
        status = facts[-1].body.status if facts else "unreported"
        if type(decision.body) is not (Escalate if status == "hostile" else Monitor):
            known = [event.body for event in trace.as_known_at(decision.source, decision.time)]
            lacked = [fact for fact in facts if fact.body not in known]
            reason = f"{decision.subject} was {status} when the officer decided {decision.schema}"
            return wl.Fail(reason, witness=lacked or [decision])
    return wl.Pass()


@wl.invariant("officer.acts")
def officer_acts(trace: wl.Trace) -> wl.Pass | wl.Fail:
    """One decision for each track: after the last word on it, and by the deadline."""
    for track, last in {fact.subject: fact for fact in trace.truth(Report)}.items():
        times = [decision.time for decision in trace.decisions() if decision.subject == track]
        if len(times) != 1 or not last.time <= times[0] <= DEADLINE:
            reason = f"{track} needs one decision from {last.time} to {DEADLINE}, and got {times}"
            return wl.Fail(reason, witness=[last])
    return wl.Pass()
