"""Raft's safety properties, from figure 3 of the paper."""

import worldline as wl

from .events import Committed, Elected


@wl.invariant("raft.election_safety")
def election_safety(trace: wl.Trace) -> wl.Pass | wl.Fail:
    first: dict[int, wl.Event] = {}
    for election in trace.decisions(Elected):
        other = first.setdefault(election.body.term, election)
        if other.source != election.source:
            return wl.Fail(f"term {election.body.term} has two leaders", [other, election])
    return wl.Pass()


@wl.invariant("raft.leader_completeness")
def leader_completeness(trace: wl.Trace) -> wl.Pass | wl.Fail:
    elections = trace.decisions(Elected)
    for commit in trace.decisions(Committed):
        log = commit.body.log
        for election in elections:
            if election.body.term > commit.body.term and election.body.log[: len(log)] != log:
                return wl.Fail("a later leader lacks a committed entry", [commit, election])
    return wl.Pass()


@wl.invariant("raft.state_machine_safety")
def state_machine_safety(trace: wl.Trace) -> bool:
    logs = [commit.body.log for commit in trace.decisions(Committed)]
    longest = max(logs, key=len, default=())
    return all(longest[: len(log)] == log for log in logs)


@wl.sometimes("raft.commits")
def commits(trace: wl.Trace) -> bool:
    return bool(trace.decisions(Committed))
