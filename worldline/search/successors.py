"""A world's successors.

Order a schedule by when its interventions apply. Its parent is the same less the last, so the
worlds form a tree, and a walk of the tree meets each exactly once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from worldline.model.faults import KINDS
from worldline.model.interventions import CHOOSE
from worldline.model.targets import BEFORE_START, ChoiceTarget, Target, TickTarget
from worldline.run.run import Run
from worldline.search.observer import Observer
from worldline.search.space import Space
from worldline.search.tasks import Opening, Successors, pack, pack_amounts


def successors(run: Run, space: Space, observer: Observer, reducing: bool) -> Successors | None:
    faults = space.open_faults(space.usage(run.struck))
    openings = list(_before_start(run, space, faults))
    for seen in observer.sites[observer.own_sites :]:
        site = seen.site
        if site.variants:
            kind, packed = site.target.kind, pack_amounts(site.variants)  # type: ignore[union-attr]
            openings.append(Opening(site.tick, site.tick, kind, site.target, False, packed))
        for index in seen.faults:
            fault = space.faults[index]
            if index in faults and (amounts := fault.amounts(site.body)):
                packed = pack_amounts(amounts)
                openings.append(
                    Opening(site.tick, site.tick, fault.kind, site.target, False, packed)
                )
    openings += _at_ticks(run, space, observer, faults)
    if not openings:
        return None
    openings.sort(key=lambda opening: opening.first)
    size = whole = sum(opening.count() for opening in openings)
    if reducing and run.plan.stop is not None:
        openings = [_before_stop(opening, run.plan.stop) for opening in openings]
        size = sum(opening.count() for opening in openings)
    sequels = _sequels(openings, observer) if run.struck and run.plan.has_processes else ()
    return Successors(pack(openings), size, whole - size, sequels)


def _sequels(openings: Sequence[Opening], observer: Observer) -> tuple[int, ...]:
    sites = (seen.site for seen in observer.sites[observer.own_sites :])
    races = [site.target for site in sites if site.crowded][:1]
    return tuple(
        position
        for position, opening in enumerate(openings)
        if opening.is_free or (opening.target in races and KINDS[opening.kind].needs_a_crowd)
    )


def _before_stop(opening: Opening, stop: int) -> Opening:
    """Nothing after the stop runs, so all amounts that reach past it give one world."""
    if not KINDS[opening.kind].lasting or len(opening.amounts) != 2:
        return opening
    least, end = opening.amounts
    enough = max(least + 1, stop - opening.first + 2)
    return opening if end <= enough else opening._replace(amounts=(least, enough))


def _before_start(run: Run, space: Space, faults: Sequence[int]) -> Iterator[Opening]:
    """Choices, then clocks, each as declared."""
    clocks = {site.target: site for site in space.clocks}
    targets: list[Target] = [*map(ChoiceTarget, run.plan.choices), *clocks]
    if run.struck:
        last = run.struck[-1].hit.target
        targets = targets[targets.index(last) + 1 :] if last in targets else []
    for target in targets:
        if type(target) is ChoiceTarget:
            options = [(CHOOSE, run.plan.choices[target.name][1:])]
        else:
            chosen = (space.faults[index] for index in faults)
            options = [(f.kind, tuple(f.amounts())) for f in chosen if f.covers(clocks[target])]
        for kind, amounts in options:
            if amounts:
                yield Opening(
                    BEFORE_START, BEFORE_START, kind, target, False, pack_amounts(amounts)
                )


def _at_ticks(
    run: Run, space: Space, observer: Observer, faults: Sequence[int]
) -> Iterator[Opening]:
    struck = run.struck
    if struck[1:] and struck[-1].hit.target == struck[-2].hit.fault.detail_of(
        struck[-2].hit.target
    ):
        struck = struck[:-1]  # It only says how the one before it turned out.
    for index in faults:
        fault, window = space.faults[index], space.windows[index]
        last = window.stop - 1 if run.ended is None else min(window.stop - 1, run.last_tick)
        for who in space.spots[index]:
            first = max(window.start, observer.opens[index, who])
            if struck:
                before, tick = struck[-1].hit.target, struck[-1].site.tick
                follows = type(before) is TickTarget and TickTarget(tick, fault.kind, who) > before
                first = max(first, tick if follows else tick + 1)
            if first <= last:
                yield Opening(first, last, fault.kind, who, True, pack_amounts(fault.amounts()))
