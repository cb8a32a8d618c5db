"""From a minimal failure to its genome, which is then tried on its own source."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from worldline.genome import pins
from worldline.genome.binder import Binder
from worldline.genome.format import (
    MAX_SELECTORS,
    PLACES,
    VERSION,
    Genome,
    Selector,
    defining,
    reading,
)
from worldline.genome.means import Arsenal
from worldline.genome.pattern import (
    ECHOES,
    EXTRA,
    FORGETS,
    MISSING,
    OUTCOME,
    REPEATS,
    STALE,
    WITHOUT,
    Pattern,
    pattern_of,
)
from worldline.genome.ranking import Mark, Ties, mark_of
from worldline.genome.survey import Moment, Survey, Worlds
from worldline.hosts.children import ProcessDied
from worldline.machine import ambient
from worldline.model.errors import InputError
from worldline.model.faults import Effect
from worldline.model.interventions import Applied
from worldline.model.targets import ClockTarget, MessageTarget, TickTarget
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.search.results import Failure

MAX_EVENTS = 100_000  # A longer trace yields selectors with no relations.
# Within these it must find its own failure, or be pinned.
OWN_BINDINGS, OWN_FORKED_BINDINGS = 18, 6

# The turns that each kind of fault can lead to, the most telling first.
_TURNS = {
    Effect.KILLS: (FORGETS, REPEATS, WITHOUT),
    Effect.REPEATS: (STALE, REPEATS, ECHOES),
    **dict.fromkeys(
        (Effect.LOSES, Effect.DELAYS, Effect.REORDERS, Effect.CUTS, Effect.STALLS),
        (STALE, REPEATS, ECHOES, WITHOUT),
    ),
}
# What a mechanism turns on, likeliest first. The first that holds becomes a requirement.
_DEFINING = {
    ("message", STALE): ("acts_on_reply", "corrected", "triggers_decision"),
    ("message", REPEATS): ("confirms_effect", "acknowledges", "triggers_decision"),
    ("message", ECHOES): ("acknowledges",),
    ("message", WITHOUT): ("routine", "corrects", "acknowledges", "supports_decision"),
    ("output", FORGETS): ("before_record", "answers"),
    ("output", WITHOUT): ("before_send", "mid_handler"),
    ("tick", FORGETS): ("after_effect", "answers"),
}


def extract(failure: Failure) -> Genome:
    run: Run = failure._run
    runner = run.runner if run.runner.budget is None else Runner(run.runner.scenario, failure.case)
    with ambient.patched():
        worlds = Worlds(runner)
        genome = _genome(run, failure.invariant, worlds)
        genome["provenance"] = {
            "scenario": runner.scenario.name,
            "case": failure.case,
            "invariant": failure.invariant,
            "trace_digest": failure.digest,
        }
        limit = OWN_FORKED_BINDINGS if runner.forks(()) else OWN_BINDINGS
        reproduces = _reproduces(genome, worlds, limit)
        if not reproduces and (found := pins.pins_of(run, worlds)) is not None:
            genome["pins"] = {"shape": pins.shape_of(worlds.baseline), "interventions": found}
            reproduces = _reproduces(genome, worlds, 1)
    failure.genome_reproduces = genome["reproduces_on_source"] = reproduces
    return genome


def _reproduces(genome: Genome, worlds: Worlds, limit: int) -> bool:
    binder = Binder(genome, worlds)
    with suppress(InputError, ProcessDied):  # Trouble in another world must not hide this one.
        return binder.bind(limit) is not None
    return False


def _genome(run: Run, invariant: str, worlds: Worlds) -> Genome:
    failing = worlds.survey(run.applied)
    pattern = pattern_of(failing, invariant)
    timed_out = {role for role, _ in failing.graph.alarms - worlds.baseline.graph.alarms}
    selectors: list[Selector] = []
    last: Mark | None = None
    for done, struck in enumerate(run.struck):
        hit = struck.hit
        if hit.is_free or hit.target.form not in PLACES or len(selectors) == MAX_SELECTORS:
            continue
        survey, turn = worlds.survey(run.applied[:done]), _turn(struck, pattern)
        if len(survey.run.log) > MAX_EVENTS:
            moment = None
        elif hit.effect in (Effect.CUTS, Effect.STALLS):
            moment = _held_back(survey, struck, pattern.subjects, timed_out)
        else:
            moment = _moment(survey, struck, turn)
        if moment is None:
            selectors.append(_selector(struck, hit.target.form, frozenset(), turn))
            continue
        is_lost = hit.effect is Effect.LOSES or getattr(hit.fault, "loses", False)
        is_lost_request = is_lost and "acknowledges" not in moment.relations
        if is_lost_request and turn == REPEATS and pattern.symptom != EXTRA:
            turn = WITHOUT  # Its retry reaches others twice, which matters only if they act twice.
        selector = _selector(struck, moment.form, Ties(survey, last).with_them(moment), turn)
        selector["amount"] = _amount(survey, struck, moment, selector)
        mark = mark_of(survey, moment)
        if last and _is_copy(selectors[-1], selector, last, mark):
            selectors[-1]["copies"] = "every"
        else:
            selectors.append(selector)
        last = mark
    key: Selector = {"requires": [], "at": "message"}
    if selectors:
        key = selectors[defining(selectors)]
    present = set().union(*(moment.relations for moment in worlds.baseline.moments(key["at"])))
    return {
        "version": VERSION,
        "reading": reading(selectors, pattern.symptom),
        "selectors": selectors,
        "preconditions": [name for name in key["requires"] if name in present],
        "expects": {"failure": pattern.failure, "symptom": pattern.symptom},
    }


def _is_copy(first: Selector, second: Selector, last: Mark, mark: Mark) -> bool:
    """Whether it strikes the same message again: a retry, or one more of a broadcast."""
    is_alike = first["at"] == second["at"] == "message" and first["fault"] == second["fault"]
    is_same = is_alike and (last.schema, last.subject) == (mark.schema, mark.subject)
    return is_same and (last.peer == mark.peer or (last.role, last.tick) == (mark.role, mark.tick))


def _turn(struck: Applied, pattern: Pattern) -> str:
    hit = struck.hit
    able = _TURNS.get(Effect.LOSES if hit.kind == "reset" else hit.effect, ())
    shown = [turn for turn in able if turn in pattern.turns or turn == WITHOUT]
    if hit.effect is Effect.REPEATS and ECHOES in shown:
        return ECHOES  # Whether the request or its answer was copied, it is the answer that counts.
    if pattern.symptom == MISSING and WITHOUT in shown and STALE not in shown:
        return WITHOUT
    if pattern.symptom == EXTRA and REPEATS in shown and FORGETS not in shown:
        return REPEATS
    return shown[0] if shown else OUTCOME


def _moment(survey: Survey, struck: Applied, turn: str) -> Moment | None:
    """What an intervention strikes, in the world that the earlier ones made."""
    (hit, site), graph = struck, survey.graph
    target = hit.target
    if type(target) is MessageTarget:
        send = survey.send_of(target)
        if send is not None and send not in graph.sends:  # It is a part, or opens a stream.
            send = next((n for n in graph.sends if n > send), None)
        return None if send is None else survey.message(send)
    if type(target) is ClockTarget:
        return survey.clock(site)
    if type(target) is not TickTarget:
        return next((survey.at_site(s, n) for s, n in survey.sites if s.target == target), None)
    is_fact = hit.effect is Effect.INFORMS
    steps = [s for s in graph.foreground if is_fact or s.record.role == hit.role]
    before = [step for step in steps if step.record.tick < target.at]
    after = steps[len(before) :]
    if before and (turn == FORGETS or not after):
        busy = [step for step in before if step.outputs]
        return survey.step((busy or before)[-1].position, True)
    return survey.step(after[0].position, False) if after else None


def _held_back(
    survey: Survey, struck: Applied, subjects: Collection[Any], timed_out: Collection[str]
) -> Moment | None:
    """Of the messages and decisions that a span holds back, the first of those that matter most.

    `subjects` are the failure's. Each role in `timed_out` had a timer fire that is new.
    """
    (hit, site), log = struck, survey.graph.log
    links, end = hit.fault.struck_links(hit.target), site.tick + hit.amount
    since = next((n for s, n in survey.sites if s.target == hit.target), -1)

    def is_held(moment: Moment) -> bool:
        due = survey.due.get(moment.position)
        if due and ((moment.role, moment.peer) in links or moment.peer == hit.role):
            return site.tick <= due.tick < end
        is_own = moment.role == hit.role and moment.position > since
        return is_own and site.tick <= log[moment.position].tick < end

    def matters(moment: Moment) -> tuple[Any, ...]:
        is_sent = bool(links) or moment.role == hit.role
        bears = {"triggers_decision", "confirms_effect"} & moment.relations
        is_missed = moment.peer in timed_out and "cancels_timer" in moment.relations
        is_on_subject = survey.graph.about(moment.position) in subjects
        is_work = "routine" not in moment.relations
        is_own_work = is_work and is_sent and is_on_subject and "acts_on_reply" in moment.relations
        return (
            is_own_work,
            is_missed,
            is_work,
            is_on_subject,
            bool(bears),
            is_sent,
            -moment.position,
        )

    return max(filter(is_held, survey.moments("message")), key=matters, default=None)


def _selector(struck: Applied, form: str, relations: frozenset[str], turn: str) -> Selector:
    requires = [name for name in _DEFINING.get((form, turn), ()) if name in relations][:1]
    if requires == ["corrects"] and "supports_decision" in relations:
        requires.append("supports_decision")
    return {
        "fault": struck.hit.kind,
        "at": form,
        "requires": requires,
        "prefers": sorted(relations.difference(requires)),
        "amount": "none" if struck.hit.amount is None else "any",
        "leads_to": turn,
    }


def _amount(before: Survey, struck: Applied, moment: Moment, selector: Selector) -> str:
    """A minimal amount ends just past whatever it had to outlast. Name that thing."""
    hit, site = struck
    if hit.amount is None or not hit.fault.lasting:
        return str(selector["amount"])
    if hit.effect is Effect.KILLS and hit.amount == before.space.amounts(hit, site)[0]:
        return "least"
    end, arsenal = site.tick + hit.amount, Arsenal(before, selector)
    for name in ("past_correction", "past_decision", "past_deadline", "past_delivery"):
        if {end - 1, end}.intersection(arsenal.anchors(name, moment, site.tick)[:2]):
            return name
    return "least" if hit.amount == 1 else "most"
