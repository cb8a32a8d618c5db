"""What a fault changed, and so where a further one is likeliest to add to it."""

from __future__ import annotations

from collections import Counter

from worldline.model.faults import Effect
from worldline.model.interventions import Intervention
from worldline.model.targets import MessageTarget
from worldline.search.guided.lineage import MATTERS, Lineage
from worldline.search.guided.profile import Act, Profile

STRANGER = 0.25  # For an act that has nothing to do with the last fault.


def surprises(profile: Profile, parent: Profile) -> set[int]:
    """The acts that went a way, or made a decision, that their role did not in the parent."""

    def ways(act: Act) -> list[tuple[str, int]]:
        decided = [(act.role, text) for kind, _, text in act.outputs if kind == "decide"]
        return [(act.role, act.path), *decided]

    usual = {way for act in parent.acts for way in ways(act)}
    seen: Counter[tuple[str, int]] = Counter()
    found = set()
    for at, act in enumerate(profile.acts):
        for way in ways(act) if act.tick >= profile.since else ():
            if way not in usual and seen[act.role, act.path] < 3:
                seen[act.role, act.path] += 1
                found.add(at)
    return found


def affinities(
    lineage: Lineage, parent: Profile, surprising: set[int], hits: tuple[Intervention, ...]
) -> list[float]:
    """For each act, how much it has to do with `hits`. Faults with nothing in common seldom add."""
    acts = lineage.acts
    if any(hit.is_choice or hit.effect is Effect.SHIFTS_CLOCK for hit in hits):
        return [1.0] * len(acts)
    same = {(a.role, a.tick, a.peer, a.content, a.path) for a in parent.acts}
    support = 0
    near: set[int] = set()
    for at in surprising:
        support |= lineage.support[at]
        near.update(lineage.inputs[at])
    roles = {
        role for hit in hits for role in (*struck_roles(hit), getattr(hit.target, "sender", None))
    }
    earlier = [
        at
        for at, act in enumerate(acts)
        if act.tick < lineage.profile.since and act.role in roles and act.peer
    ]
    near.update([at for at in earlier if lineage.weight[at] >= MATTERS][-2:])
    by_first = {act.first: act for act in parent.acts}
    targets = {hit.target for hit in hits}
    struck = [by_first[s.act] for s in parent.spots if s.target in targets and s.act in by_first]
    messages = [
        act for act in struck if act.peer and any(type(h.target) is MessageTarget for h in hits)
    ]
    halted = {
        role for hit in hits if type(hit.target) is not MessageTarget for role in struck_roles(hit)
    }
    found: list[float] = []
    for at, act in enumerate(acts):
        cause = lineage.parent[at]
        if at in surprising:
            value = 1.4
        elif (act.role, act.tick, act.peer, act.content, act.path) not in same:
            value = max(0.8, 0.95 * found[cause] if cause >= 0 else 0.0)
        else:
            value = 1.2 if at in near else 0.55 if support >> at & 1 else STRANGER
        if act.role in halted or (act.peer and act.peer in halted):
            value = max(value, 0.6)  # A crash or a pause matters most to that role's traffic.
        found.append(max([value, *(_likeness(message, act) for message in messages)]))
    return found


def _likeness(struck: Act, act: Act) -> float:
    if act.subject != struck.subject:
        return 0.3 if act.role == struck.role else 0.0
    if act.schema == struck.schema:
        return 0.7  # A copy of it.
    return 0.5 if {act.peer, act.role} == {struck.peer, struck.role} else 0.3


def struck_roles(hit: Intervention) -> set[str | None]:
    return {to for _, to in hit.fault.struck_links(hit.target)} or {hit.role}
