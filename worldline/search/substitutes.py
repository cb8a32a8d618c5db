"""Propose schedules with fewer faults that may have the same effect as a given one."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from worldline.model.faults import Fault, Impact
from worldline.model.interventions import Intervention, Schedule
from worldline.model.targets import MessageTarget, TickTarget, links_of
from worldline.search.space import Space

# An intervention, and the tick at which it applies, or the earliest at which it can.
Placed = tuple[Intervention, int]

_BLOCKING = (Impact.LOSES, Impact.DELAYS, Impact.CUTS, Impact.STALLS, Impact.KILLS)


class Edit(NamedTuple):
    promise: float
    removed: Collection[int]  # Positions in the schedule.
    added: Sequence[Placed] = ()


def schedule_of(world: Sequence[Placed]) -> Schedule:
    return tuple([intervention for intervention, _ in world])


def arrange(world: Sequence[Placed], start: int) -> tuple[Schedule, tuple[int, ...]]:
    """Return a task's schedule and ticks, for a world that is known only up to tick `start`."""
    return schedule_of(world), (*[min(tick, start) for _, tick in world], start)


def edited(world: Sequence[Placed], edit: Edit) -> tuple[Schedule, tuple[int, ...]] | None:
    """Apply an edit and arrange the result. Return None if two interventions share a target."""
    pairs = [pair for n, pair in enumerate(world) if n not in edit.removed] + list(edit.added)
    if len({intervention.target for intervention, _ in pairs}) < len(pairs):
        return None
    return arrange(pairs, min(tick for _, tick in (*edit.added, *(world[n] for n in edit.removed))))


def substitutes(space: Space, world: Sequence[Placed]) -> list[Edit]:
    """List edits that may keep a failure with fewer faults, the most promising first."""
    costly = [n for n, (intervention, _) in enumerate(world) if not intervention.is_free]
    edits = [*_covering_spans(space, world, costly), *_merges(space, world, costly)]
    edits += _shifts(space, world, costly) if len(costly) > 1 else ()
    return sorted(edits, key=lambda edit: -edit.promise)


def length_of(intervention: Intervention) -> int:
    return intervention.amount if intervention.fault.lasting and intervention.amount else 0


def _nearest(amounts: Sequence[Any], wanted: int) -> Any:
    return max(amounts[0], min(amounts[-1], wanted)) if amounts[0] else amounts[0]


def _is_covered(intervention: Intervention, span: Intervention) -> bool:
    """Whether `span`, a fault on a role or on links, blocks all that `intervention` blocked."""
    target, links = intervention.target, links_of(span.target)
    if intervention.impact not in _BLOCKING:
        return False
    if type(target) is MessageTarget:
        return target.link in links if links else target.to == span.role
    if own := links_of(target):
        return set(own) <= set(links) if links else all(span.role in link for link in own)
    role = intervention.role
    return all(role in link for link in links) if links else role == span.role


def _covering_spans(space: Space, world: Sequence[Placed], costly: list[int]) -> Iterator[Edit]:
    """Put one partition, hold, pause or crash in place of the faults that it covers."""
    for index, fault in enumerate(space.faults):
        for who in space.spots[index] if fault.lasting else ():
            amounts = fault.amounts()
            span = Intervention(fault.kind, TickTarget(0, fault.kind, who))
            covered = [n for n in costly if _is_covered(world[n][0], span)]
            for first, position in enumerate(covered):
                start = world[position][1]
                for last in range(first + 1, len(covered)) if start in space.windows[index] else ():
                    intervention, tick = world[covered[last]]
                    if amounts[-1] and tick - start >= amounts[-1]:
                        break
                    is_on_message = type(intervention.target) is MessageTarget
                    lasts = 1 if is_on_message else length_of(intervention) or 1
                    amount = _nearest(amounts, tick - start + lasts)
                    added = Intervention(fault.kind, TickTarget(start, fault.kind, who), amount)
                    yield Edit(last - first + 0.5, covered[first : last + 1], [(added, start)])


def _delays(space: Space) -> list[Fault]:
    return [fault for fault in space.faults if fault.impact is Impact.DELAYS and fault.puts_off]


def _merges(space: Space, world: Sequence[Placed], costly: list[int]) -> Iterator[Edit]:
    """Put one fault on a message in place of the faults on it and on its retries."""
    addresses: dict[Hashable, list[int]] = {}
    for n in costly:
        if type(target := world[n][0].target) is MessageTarget:
            addresses.setdefault(target[:4], []).append(n)
    for group in addresses.values():
        for first in range(len(group) - 1):
            intervention, start = world[group[first]]
            for last in range(first + 1, len(group)):
                later, tick = world[group[last]]
                removed, wanted = group[first : last + 1], tick - start + length_of(later)
                kinds = [f for f in space.faults if f.kind == later.kind and f.lasting]
                for fault in kinds[:1] or _delays(space)[:1]:
                    amount = _nearest(fault.amounts(), wanted)
                    added = Intervention(fault.kind, intervention.target, amount)
                    yield Edit(last - first + 0.25, removed, [(added, start)])


def _shifts(space: Space, world: Sequence[Placed], costly: list[int]) -> Iterator[Edit]:
    """Remove one fault, and move or lengthen the others to make up for it."""
    longest: dict[str, Any] = {f.kind: f.amounts()[-1] for f in space.faults if f.lasting}
    for n in costly:
        removed, since = world[n]
        earlier: dict[int, Placed] = {}
        sooner: dict[int, Placed] = {}
        longer: dict[int, Placed] = {}
        for other in costly:
            intervention, tick = world[other]
            target: Any = intervention.target
            if other > n and getattr(target, "nth", 1) > 1:
                previous_try = target._replace(nth=target.nth - 1)
                earlier[other] = intervention._replace(target=previous_try), since
            if other > n and type(target) is TickTarget and length_of(removed):
                at = max(since, tick - length_of(removed))
                sooner[other] = intervention._replace(target=target._replace(at=at)), at
            length = length_of(intervention)
            if other != n and length and length < (longest.get(intervention.kind) or 0):
                longer[other] = intervention._replace(amount=longest[intervention.kind]), tick
        for promise, changed in ((1.0, earlier), (0.8, longer), (0.6, sooner)):
            if changed:
                yield Edit(promise, {n, *changed}, [*changed.values()])
            for other in changed if len(changed) > 1 else ():
                yield Edit(promise / 2, {n, other}, [changed[other]])
