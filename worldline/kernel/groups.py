"""Under `Race`: the groups of roles whose order within a tick can change a world."""

from __future__ import annotations

from collections import defaultdict

from worldline.api.invariants import STEP
from worldline.api.world import Plan, is_process


def groups_of(plan: Plan) -> dict[str, frozenset[str]]:
    """For each role that is in one, its group."""
    feeders = defaultdict(list)  # Their messages join one feed in the order of sending.
    for sender, to in plan.ordered:
        feeders[to].append(sender)
    instant = [link for link, ticks in plan.latency.items() if not ticks]
    has_always = any(check.mode == STEP for check in plan.invariants)
    guarded = [name for name, role in plan.roles.items() if has_always and not is_process(role)]
    groups: dict[str, frozenset[str]] = {}
    for roles in (*feeders.values(), *instant, guarded, *plan.together):
        group = frozenset(roles).union(*(groups.get(role, ()) for role in roles))
        if len(group) > 1:
            groups |= dict.fromkeys(group, group)
    return groups
