"""From a minimal failure to its genome."""

from __future__ import annotations

from collections import Counter
from typing import Any

from worldline.genome.format import MAX_SELECTORS, PLACES, VERSION, Genome, reading
from worldline.genome.moments import Moment, Survey
from worldline.model.faults import Effect
from worldline.model.interventions import Intervention
from worldline.run.run import Run
from worldline.search.results import Failure

MAX_EVENTS = 100_000  # A longer trace yields selectors with no relations.

# What a fault's mechanism turns on, likeliest first. The first that holds becomes a requirement.
_DEFINING = {
    "message": (
        "corrects",
        "retries",
        "confirms_effect",
        "acts_on_reply",
        "acknowledges",
        "corrected",
        "requests",
        "supports_decision",
    ),
    "output": ("before_record", "acts_on_reply", "is_record", "mid_handler"),
    "tick": ("corrects", "acts_on_reply", "after_effect", "supports_decision"),
}
_CLASSES = {
    "always": "safety",
    "step": "safety",
    "eventually": "liveness",
    "sometimes": "reachability",
}


def extract(failure: Failure) -> Genome:
    run: Run = failure._run
    schedule = run.applied
    selectors: list[dict[str, Any]] = []
    preconditions: list[str] = []
    baseline = None
    for position, (hit, site) in enumerate(run.struck):
        if hit.is_free or hit.target.form not in PLACES or len(selectors) == MAX_SELECTORS:
            continue
        survey = Survey(run.runner, schedule[:position])
        moment = survey.at(hit.target) if len(survey.log) <= MAX_EVENTS else None
        amount = _amount(run, survey, hit, site.tick, moment)
        selectors.append(_selector(hit, moment.relations if moment else frozenset(), amount))
        if baseline is None:
            baseline, preconditions = survey.run, selectors[0]["requires"]
    symptom = _symptom(baseline or run, run)
    return {
        "version": VERSION,
        "reading": reading(selectors, symptom),
        "selectors": selectors,
        "preconditions": list(preconditions),
        "expects": {
            "failure": class_of(run, failure.invariant),
            "symptom": symptom,
        },
        "provenance": {
            "scenario": run.runner.scenario.name,
            "case": failure.case,
            "invariant": failure.invariant,
            "trace_digest": failure.digest,
        },
    }


def _selector(hit: Intervention, relations: frozenset[str], amount: str) -> dict[str, Any]:
    form = hit.target.form
    order = ("corrected",) if amount == "past_correction" else _DEFINING.get(form, ())
    requires = [relation for relation in order if relation in relations][:1]
    if requires == ["corrects"] and "supports_decision" in relations:
        requires.append("supports_decision")
    prefers = sorted(relations.difference(requires))
    return {
        "fault": hit.kind,
        "at": form,
        "requires": requires,
        "prefers": prefers,
        "amount": amount,
    }


def _amount(run: Run, before: Survey, hit: Intervention, tick: int, moment: Moment | None) -> str:
    """A minimal amount ends just past whatever it had to outlast. Name that thing."""
    if hit.amount is None:
        return "none"
    if not hit.fault.lasting or moment is None:
        return "any"
    end = tick + hit.amount
    if any(end - 1 <= when <= end for when in before.anchors("past_correction", moment, hit.role)):
        return "past_correction"
    if (
        hit.effect is Effect.KILLS
        and hit.amount == before.space.amounts(hit, run.struck[run.applied.index(hit)].site)[0]
    ):
        return "least"
    passed = [record for record in run.log if record.tick == end - 1 and record.tick >= tick]
    if any(record.kind == "decide" and hit.role in (record.role, None) for record in passed):
        return "past_decision"
    if any(record.kind == "timer" for record in passed):
        return "past_deadline"
    if hit.amount == 1:
        return "least"
    return "past_delivery" if any(record.kind == "receive" for record in passed) else "most"


def class_of(run: Run, invariant: str) -> str:
    mode = next((each.mode for each in run.plan.invariants if each.name == invariant), "")
    return _CLASSES.get(mode, "built_in")


def _symptom(baseline: Run, run: Run) -> str:
    before, after = (Counter(r.log[index].body for index in r.decided) for r in (baseline, run))
    if after - before:
        return "changed_decision" if before - after else "extra_decision"
    return "missing_decision" if before - after else "wrong_state"
