"""Where a failure's interventions struck, by position alone.

A genome has pins only if its selectors do not soon find its own failure again. They are used only
on a target whose baseline has the source's shape, whatever its names and its unit of time.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from worldline.genome.survey import Survey, Worlds
from worldline.model.interventions import CHOOSE, Intervention
from worldline.model.targets import ChoiceTarget, PointTarget, Site, TickTarget, site_at
from worldline.run.run import Run

Pin = dict[str, Any]


def shape_of(baseline: Survey) -> str:
    plan = baseline.run.plan
    places = {role: place for place, role in enumerate(plan.roles)}
    events = [(r.kind, places.get(r.role), places.get(r.peer)) for r in baseline.run.log]
    space = [fault.kind for fault in plan.faults], [*map(len, plan.choices.values())]
    return hashlib.sha256(repr((events, space)).encode()).hexdigest()[:16]


def _sites(survey: Survey) -> list[Site]:
    choices = survey.run.plan.choices.items()
    inputs = [site_at(ChoiceTarget(name))._replace(variants=(*values,)) for name, values in choices]
    return [*inputs, *survey.space.clocks, *(site for site, _ in survey.sites)]


def _span(survey: Survey) -> int:
    return survey.run.plan.stop or survey.baseline.run.last_tick or 1


def _options(survey: Survey, site: Site, fault: int | None) -> Sequence[Any]:
    return site.variants if fault is None else survey.space.faults[fault].amounts(site.body)


def pins_of(run: Run, worlds: Worlds) -> list[Pin] | None:
    """None if some intervention is outside the fault space, or has no place."""
    pins: list[Pin] = []
    for done, (hit, site) in enumerate(run.struck):
        survey = worlds.survey(run.applied[:done])
        faults, target, pin = survey.space.faults, hit.target, Pin()
        if not hit.is_free:
            able = survey.space.admitting(hit.kind, site)
            able = [fault for fault in able if hit.amount in fault.amounts(site.body)]
            if not able:
                return None
            pin["fault"] = next(n for n, fault in enumerate(faults) if fault is able[0])
        if type(target) is TickTarget:
            pin["spot"] = survey.space.spots[pin["fault"]].index(target.who)
            pin["at"] = target.at / _span(survey)
        else:
            sites = _sites(survey)
            if target not in (targets := [each.target for each in sites]):
                return None
            site = sites[pin.setdefault("site", targets.index(target))]
        options = _options(survey, site, pin.get("fault"))
        if hit.amount not in options:
            return None
        pins.append(pin | {"amount": (options.index(hit.amount) + 1) / len(options)})
    return pins


def intervention_of(pin: Pin, survey: Survey) -> Intervention | None:
    """None if this world has no such place."""
    space, fault = survey.space, pin.get("fault")
    try:
        if "spot" in pin:
            at, kind = round(pin["at"] * _span(survey)), space.faults[pin["fault"]].kind
            site = site_at(TickTarget(at, kind, space.spots[pin["fault"]][pin["spot"]]), at)
        else:
            site = _sites(survey)[pin["site"]]
        target, options = site.target, _options(survey, site, fault)
        amount = options[round(pin["amount"] * len(options)) - 1]
    except (IndexError, KeyError):
        return None
    if fault is None:
        return Intervention(target.kind if type(target) is PointTarget else CHOOSE, target, amount)
    kind = space.faults[fault].kind
    return Intervention(kind, target, amount) if space.admitting(kind, site) else None
