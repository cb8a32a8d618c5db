"""Schedules with fewer faults that may do what a given one does."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from worldline.model.faults import Effect, Fault
from worldline.model.interventions import Intervention, Schedule
from worldline.model.targets import MessageTarget, TickTarget
from worldline.search.space import Space

Placed = tuple[Intervention, int]  # And the tick at which it applies, or the earliest that it can.


class Edit(NamedTuple):
    promise: float
    gone: Collection[int]  # Positions in the schedule.
    added: Sequence[Placed] = ()


def arrange(world: Sequence[Placed], start: int) -> tuple[Schedule, tuple[int, ...]]:
    """The schedule and ticks of a task, for a world that is known only up to tick `start`."""
    return tuple([hit for hit, _ in world]), (*[min(tick, start) for _, tick in world], start)


def edited(world: Sequence[Placed], edit: Edit) -> tuple[Schedule, tuple[int, ...]] | None:
    """As `arrange` gives it. None if two interventions would have one target."""
    pairs = [pair for n, pair in enumerate(world) if n not in edit.gone] + list(edit.added)
    if len({hit.target for hit, _ in pairs}) < len(pairs):
        return None
    return arrange(pairs, min(tick for _, tick in (*edit.added, *(world[n] for n in edit.gone))))


def substitutes(space: Space, world: Sequence[Placed]) -> list[Edit]:
    """The likeliest first."""
    costly = [n for n, (hit, _) in enumerate(world) if not hit.is_free]
    edits = [*_spans(space, world, costly), *_merges(space, world, costly)]
    edits += _shifts(space, world, costly) if len(costly) > 1 else ()
    return sorted(edits, key=lambda edit: -edit.promise)


def length_of(hit: Intervention) -> int:
    return hit.amount if hit.fault.lasting and hit.amount else 0


def _nearest(amounts: Sequence[Any], wanted: int) -> Any:
    return max(amounts[0], min(amounts[-1], wanted)) if amounts[0] else amounts[0]


def _is_under(hit: Intervention, span: Intervention) -> bool:
    """Whether a fault that strikes a role or some links keeps out what `hit` kept out."""
    target, links = hit.target, span.fault.struck_links(span.target)
    if hit.effect not in (Effect.LOSES, Effect.DELAYS, Effect.CUTS, Effect.STALLS, Effect.KILLS):
        return False
    if type(target) is MessageTarget:
        return target.link in links if links else target.to == span.role
    if own := hit.fault.struck_links(target):
        return set(own) <= set(links) if links else all(span.role in link for link in own)
    return all(hit.role in link for link in links) if links else hit.role == span.role


def _spans(space: Space, world: Sequence[Placed], costly: list[int]) -> Iterator[Edit]:
    """One partition, hold, pause or crash, in place of the faults that it covers."""
    for index, fault in enumerate(space.faults):
        for who in space.spots[index] if fault.lasting else ():
            amounts, span = (
                fault.amounts(),
                Intervention(fault.kind, TickTarget(0, fault.kind, who)),
            )
            under = [n for n in costly if _is_under(world[n][0], span)]
            for first, position in enumerate(under):
                start = world[position][1]
                for last in range(first + 1, len(under)) if start in space.windows[index] else ():
                    hit, tick = world[under[last]]
                    if amounts[-1] and tick - start >= amounts[-1]:
                        break
                    lasts = 1 if type(hit.target) is MessageTarget else length_of(hit) or 1
                    amount = _nearest(amounts, tick - start + lasts)
                    added = Intervention(fault.kind, TickTarget(start, fault.kind, who), amount)
                    yield Edit(last - first + 0.5, under[first : last + 1], [(added, start)])


def _delays(space: Space) -> list[Fault]:
    return [fault for fault in space.faults if fault.effect is Effect.DELAYS and fault.puts_off]


def _merges(space: Space, world: Sequence[Placed], costly: list[int]) -> Iterator[Edit]:
    """One fault on a message, in place of those on it and on its retries."""
    addresses: dict[Any, list[int]] = {}
    for n in costly:
        if type(target := world[n][0].target) is MessageTarget:
            addresses.setdefault(target[:4], []).append(n)
    for group in addresses.values():
        for first in range(len(group) - 1):
            hit, start = world[group[first]]
            for last in range(first + 1, len(group)):
                later, tick = world[group[last]]
                gone, wanted = group[first : last + 1], tick - start + length_of(later)
                kinds = [f for f in space.faults if f.kind == later.kind and f.lasting]
                for fault in kinds[:1] or _delays(space)[:1]:
                    added = Intervention(fault.kind, hit.target, _nearest(fault.amounts(), wanted))
                    yield Edit(last - first + 0.25, gone, [(added, start)])


def _shifts(space: Space, world: Sequence[Placed], costly: list[int]) -> Iterator[Edit]:
    """One fault fewer, and the others moved or lengthened to make up for it."""
    longest: dict[str, Any] = {f.kind: f.amounts()[-1] for f in space.faults if f.lasting}
    for n in costly:
        gone, since = world[n]
        earlier: dict[int, Placed] = {}
        sooner: dict[int, Placed] = {}
        longer: dict[int, Placed] = {}
        for other in costly:
            hit, tick = world[other]
            target: Any = hit.target
            if other > n and getattr(target, "nth", 1) > 1:
                earlier[other] = hit._replace(target=target._replace(nth=target.nth - 1)), since
            if other > n and type(target) is TickTarget and length_of(gone):
                at = max(since, tick - length_of(gone))
                sooner[other] = hit._replace(target=target._replace(at=at)), at
            if other != n and length_of(hit) and length_of(hit) < (longest.get(hit.kind) or 0):
                longer[other] = hit._replace(amount=longest[hit.kind]), tick
        for promise, changed in ((1.0, earlier), (0.8, longer), (0.6, sooner)):
            if changed:
                yield Edit(promise, {n, *changed}, [*changed.values()])
            for other in changed if len(changed) > 1 else ():
                yield Edit(promise / 2, {n, other}, [changed[other]])
