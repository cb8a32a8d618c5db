"""List a world's successors: the worlds with one more intervention.

Order a schedule by when its interventions apply. Its parent is the same less the last, so the
worlds form a tree, and a walk of the tree visits each exactly once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from worldline.model.faults import KINDS, Impact
from worldline.model.interventions import CHOOSE
from worldline.model.targets import BEFORE_START, ChoiceTarget, Target, TickTarget
from worldline.run.run import Run
from worldline.search.observer import Observer, SeenSite
from worldline.search.space import Space
from worldline.search.tasks import Opening, Successors, pack, pack_amounts


def successors(run: Run, space: Space, observer: Observer, reducing: bool) -> Successors | None:
    faults = space.open_faults(space.usage(run.struck))
    openings = list(_before_start(run, space, faults))
    for seen in observer.sites[observer.own_sites :]:
        if seen.weight:
            openings += _at_site(space, seen, faults)
    openings += _at_ticks(run, space, observer, faults)
    of_ancestors = tuple(
        (seen.applied, opening)
        for seen in observer.reopened
        for opening in _at_site(
            space, seen, space.open_faults(space.usage(run.struck[: seen.applied]))
        )
    )
    if not (openings or of_ancestors):
        return None
    openings.sort(key=lambda opening: opening.first)
    size = whole = sum(opening.count() for opening in openings)
    if reducing and run.plan.stop is not None:
        openings = [_before_stop(opening, run.plan.stop) for opening in openings]
        size = sum(opening.count() for opening in openings)
    follow_ups = _follow_ups(openings, observer) if run.struck and run.plan.has_processes else ()
    return Successors(pack(openings), size, whole - size, follow_ups, of_ancestors)


def _at_site(space: Space, seen: SeenSite, faults: Sequence[int]) -> Iterator[Opening]:
    site = seen.site
    if site.variants:
        kind, packed = site.target.kind, pack_amounts(site.variants)  # type: ignore[union-attr]
        yield Opening(site.tick, site.tick, kind, site.target, False, packed)
    for index in seen.faults:
        fault = space.faults[index]
        if index in faults and (amounts := fault.amounts(site.body)):
            packed = pack_amounts(amounts)
            yield Opening(site.tick, site.tick, fault.kind, site.target, False, packed, index)


def _follow_ups(openings: Sequence[Opening], observer: Observer) -> tuple[int, ...]:
    """Find the openings that vary how the last fault turned out, or the first race after it."""
    sites = (seen.site for seen in observer.sites[observer.own_sites :])
    races = [site.target for site in sites if site.crowded][:1]
    return tuple(
        position
        for position, opening in enumerate(openings)
        if opening.is_free or (opening.target in races and KINDS[opening.kind].needs_a_crowd)
    )


def _before_stop(opening: Opening, stop: int) -> Opening:
    """Keep only one of the amounts that reach past the stop, since they all give one world."""
    if not KINDS[opening.kind].lasting or len(opening.amounts) != 2:
        return opening
    least, end = opening.amounts
    enough = max(least + 1, stop - opening.first + 2)
    return opening if end <= enough else opening._replace(amounts=(least, enough))


def _before_start(run: Run, space: Space, faults: Sequence[int]) -> Iterator[Opening]:
    """Yield the openings for choices and then for clocks, in the order declared."""
    clocks = {site.target: site for site in space.clocks}
    targets: list[Target] = [*map(ChoiceTarget, run.plan.choices), *clocks]
    if run.struck:
        last = run.struck[-1].hit.target
        targets = targets[targets.index(last) + 1 :] if last in targets else []
    for target in targets:
        if type(target) is ChoiceTarget:
            options = [(CHOOSE, run.plan.choices[target.name][1:], -1)]
        else:
            chosen = ((space.faults[index], index) for index in faults)
            options = [
                (f.kind, tuple(f.amounts()), n) for f, n in chosen if f.covers(clocks[target])
            ]
        for kind, amounts, index in options:
            if amounts:
                packed = pack_amounts(amounts)
                yield Opening(BEFORE_START, BEFORE_START, kind, target, False, packed, index)


def _at_ticks(
    run: Run, space: Space, observer: Observer, faults: Sequence[int]
) -> Iterator[Opening]:
    """Yield the openings for timed faults, which must come after the last intervention."""
    applied = run.struck
    if len(applied) > 1:
        previous, latest = applied[-2].hit, applied[-1].hit
        if latest.target == previous.fault.detail_of(previous.target):
            applied = applied[:-1]  # The latest only says how the previous one turned out.
    for index in faults:
        fault, window = space.faults[index], space.windows[index]
        last = window.stop - 1 if run.ended is None else min(window.stop - 1, run.last_tick)
        for who in space.spots[index]:
            first = max(window.start, observer.opens[index, who])
            if applied:
                before, tick = applied[-1].hit.target, applied[-1].site.tick
                follows = type(before) is TickTarget and TickTarget(tick, fault.kind, who) > before
                first = max(first, tick if follows else tick + 1)
            spans = [(first, last)] if first <= last else []
            if spans and fault.impact is Impact.SHIFTS_CLOCK and _is_last_fault(run, space):
                # With no fault to follow it, a step is the same as one at the role's next input.
                inputs = {r.tick for r in run.log if r.role == who[0] and first <= r.tick <= last}
                spans = [(tick, tick) for tick in sorted({*inputs, last})]
            for span in spans:
                yield Opening(*span, fault.kind, who, True, pack_amounts(fault.amounts()), index)


def _is_last_fault(run: Run, space: Space) -> bool:
    return len(space.usage(run.struck)) + 1 == space.plan.budget
