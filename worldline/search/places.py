"""Where an intervention strikes, at two levels of detail."""

from __future__ import annotations

from typing import Any

from worldline.model.interventions import Intervention
from worldline.model.targets import MessageTarget, OutputTarget, PointTarget, TickTarget


def place_of(hit: Intervention) -> Any:
    """Where it strikes. A span is the same whenever it starts."""
    return hit.kind, hit.target.who if type(hit.target) is TickTarget else hit.target


def kind_of_place(hit: Intervention) -> str:
    """Where it strikes, whatever the subject, the count or the amount."""
    target = hit.target
    if type(target) is MessageTarget:
        return repr((hit.kind, target.link, target.schema))
    if type(target) is OutputTarget:
        key = target.subject if target.output == "disk" else None
        return repr((hit.kind, target.role, target.output, target.to, target.schema, key))
    if type(target) is PointTarget:
        return repr((hit.kind, target.role, "" if hit.is_free else target.name.partition("#")[0]))
    return repr((place_of(hit), hit.amount if hit.is_choice else None))
