"""Weigh what the searches of a scenario's cases found, and reach a verdict."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence

from worldline.model.assumptions import sentences
from worldline.model.errors import UNKNOWN_SCHEMA
from worldline.model.interventions import count_faults, to_json
from worldline.model.verdicts import FAIL, FAILED, PASS, PROVED, UNKNOWN, VALIDATED
from worldline.run import host_choice
from worldline.run.mistakes import unknown_filters
from worldline.run.run import Run
from worldline.search import exercised
from worldline.search.engine import Search
from worldline.search.fault_usage import idle_faults
from worldline.search.results import Exploration, Failure, assumed, never_held, shrunk_failure


def collect_findings(result: Exploration, searches: Sequence[Search]) -> None:
    """Add each case's failures, unknowns, coverage and assumptions to the result."""
    for search in searches:
        _collect_case(result, search)
    unvaried = {
        pair
        for search in searches
        for pair in search.fault_usage.unvaried
        if search.executor.space().leaves_out(*pair)
    }
    result.assumptions += assumed(unvaried, {read for search in searches for read in search.reads})
    result.sites_left_out = sentences({pair for search in searches for pair in _gaps(search)})


def _gaps(search: Search) -> list[tuple[str, str]]:
    return [pair for pair in search.fault_usage.unvaried if search.executor.space().is_gap(*pair)]


def _collect_case(result: Exploration, search: Search) -> None:
    case, template = search.runner.case, search.runner.template()
    result.hosts |= host_choice.describe(template)
    failures = []
    for cause in search.causes.found.values():
        failure = shrunk_failure(cause.shrunk, cause.invariant)
        failure.failing_worlds = cause.worlds
        failures.append(failure)
    result.failures += failures
    for invariant, (reason, schedule) in search.unknown.items():
        entry = {"invariant": invariant, "case": case, "reason": reason}
        result.unknown.append(entry | {"schedule": to_json(schedule)})
    coverage = search.coverage()
    if template.why_replayed is not None:
        coverage["unmerged"] = template.why_replayed
    if failures:
        coverage.pop("over_budget", None)
    if search.undecided:
        coverage.pop("faults_covered", None)
    covered = math.inf if coverage["complete"] else coverage.get("faults_covered", -1)
    _mark_fewest(
        failures, -1 if search.undecided else min(covered, 0) if _gaps(search) else covered
    )
    most_faults = max(search.by_faults, default=-1)
    result.cases.append(
        {
            "case": case,
            "branches": search.branches,
            "worlds": search.worlds,
            "worlds_by_faults": [search.by_faults[n] for n in range(most_faults + 1)],
            "unknown_worlds": search.undecided,
            "code_paths": len(search.paths),
            **coverage,
            "bounds": search.executor.space().bounds(),
        }
    )
    assumptions = template.plan.assumptions
    result.assumptions += [text for text in assumptions if text not in result.assumptions]


def _mark_fewest(failures: list[Failure], covered: float) -> None:
    """Mark the failures that need fewest faults, given that all worlds up to `covered` ran."""
    sizes = [(failure.invariant, count_faults(failure._run.applied)) for failure in failures]
    for failure, (invariant, size) in zip(failures, sizes, strict=True):
        least = min(other for name, other in sizes if name == invariant)
        failure.fewest = size == least and size - 1 <= covered


def conclude(
    result: Exploration, searches: Sequence[Search], baselines: Sequence[Run], stopped: str | None
) -> None:
    """Set the result's totals, verdict and digest. `stopped` is why it was cut short, if it was."""
    result._searches = searches
    result.branches = sum(search.branches for search in searches)
    result.failing_worlds = sum(search.failing for search in searches)
    result.oracle_calls = sum(search.causes.oracle_calls for search in searches)
    complete = not stopped and all(case["complete"] for case in result.cases)
    reasons = [search.stop_reason for search in searches if search.stop_reason]
    cap = "time_cap" if any(search.timed_out for search in searches) else "branch_cap"
    result.stop_reason = stopped or min(reasons, default="covered" if complete else cap)
    result.exercised = exercised.to_json([search.exercised for search in searches])
    is_mistake = result.stop_reason == "scenario_error"
    is_proof = complete and not result.sites_left_out
    if not (result.failures or result.nondeterminism or is_mistake):
        _check_faults_were_tested(result, searches, complete)
        _check_sometimes(result, searches, proved=is_proof and not result.unknown)
    for search in searches:
        if not (search.worlds or result.failures or stopped or is_mistake):
            reason = f"case {search.runner.case!r} was not run. Raise --branches."
            result.unknown.append({"invariant": "coverage", "reason": reason})
    if result.failures:
        result.verdict, result.evidence = FAIL, FAILED
    elif result.unknown or stopped:
        result.verdict = result.evidence = UNKNOWN
    else:
        result.verdict, result.evidence = PASS, PROVED if is_proof else VALIDATED
    result.digest = _digest(result, searches, baselines)


def _digest(result: Exploration, searches: Sequence[Search], baselines: Sequence[Run]) -> str:
    total = hashlib.sha256(f"{result.verdict} {result.evidence}".encode())
    if result.nondeterminism is None:
        for search in searches:
            total.update(search.digest.digest())
        for run in baselines:
            if run.ended is None:
                total.update(run.digest.encode())
        for failure in result.failures:
            total.update(failure.digest.encode())
    return total.hexdigest()


def _check_faults_were_tested(
    result: Exploration, searches: Sequence[Search], complete: bool
) -> None:
    """Add an UNKNOWN for each reason that the declared faults tested too little to pass."""
    ran = [search for search in searches if search.worlds]
    if not ran:
        return
    result.idle_faults, none_matched = idle_faults(search.fault_usage for search in searches)
    plans = (search.runner.plan() for search in ran)
    for reason in dict.fromkeys(reason for plan in plans for reason in unknown_filters(plan)):
        result.unknown.append({"invariant": UNKNOWN_SCHEMA, "reason": reason})
    reasons = [*exercised.gaps([search.exercised for search in ran], complete)]
    if none_matched and not reasons:
        reasons = ["no declared fault matched anything, so nothing was tested. Check its filters."]
    result.unknown += [{"invariant": "faults", "reason": reason} for reason in reasons]


def not_yet_held(searches: Sequence[Search]) -> dict[str, Search]:
    """Map each `sometimes` that held in no world to the first search whose case declares it."""
    held = {name for search in searches for name in search.held}
    found: dict[str, Search] = {}
    for search in searches:
        for invariant in search.runner.plan().invariants:
            if invariant.mode == "sometimes" and invariant.name not in held:
                found.setdefault(invariant.name, search)
    return found


def _check_sometimes(result: Exploration, searches: Sequence[Search], proved: bool) -> None:
    """Fail each `sometimes` that never held if the space was covered, or else make it UNKNOWN."""
    for name, search in not_yet_held(searches).items():
        result.never_held.append(name)
        if proved:
            result.failures.append(never_held(name, search.runner.replay(()), result.branches))
        elif not any(entry["invariant"] == name for entry in result.unknown):
            reason = (
                f"it held in none of {result.branches:,} branches, so they may have tested "
                "nothing. Search for longer, or see why with `worldline replay --output`."
            )
            result.unknown.append({"invariant": name, "reason": reason})
