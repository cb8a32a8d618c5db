"""Compare the addresses of interventions, at two levels of detail."""

from __future__ import annotations

from collections.abc import Hashable

from worldline.model.interventions import Intervention
from worldline.model.targets import MessageTarget, OutputTarget, PointTarget, TickTarget


def address_of(intervention: Intervention) -> Hashable:
    """Return an intervention's kind and address, ignoring the tick at which it starts."""
    target = intervention.target
    return intervention.kind, target.who if type(target) is TickTarget else target


def address_class(intervention: Intervention) -> str:
    """Name an intervention's kind and address, ignoring its subject, `nth` and amount."""
    target = intervention.target
    if type(target) is MessageTarget:
        return repr((intervention.kind, target.link, target.schema))
    if type(target) is OutputTarget:
        key = target.subject if target.output == "disk" else None
        where = (target.form, target.output, target.to, target.schema, key)
        return repr((intervention.kind, target.role, *where))
    if type(target) is PointTarget:
        return repr(
            (
                intervention.kind,
                target.role,
                "" if intervention.is_free else target.name.partition("#")[0],
            )
        )
    return repr((address_of(intervention), intervention.amount if intervention.is_choice else None))
