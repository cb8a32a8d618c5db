"""A world's children.

Order a schedule by when its interventions apply. Its parent is the same less the last, so the
worlds form a tree, and a walk of the tree meets each exactly once.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from worldline.model.interventions import BEFORE_START, LASTING_KINDS
from worldline.run import Run
from worldline.search.observer import Observer
from worldline.search.space import Space
from worldline.search.tasks import Family, Opening, pack, pack_amounts


def family(run: Run, space: Space, observer: Observer, reducing: bool) -> Family | None:
    faults = space.open_faults(space.usage(run.kernel.applied))
    openings = list(_before_start(run, space, faults))
    for seen in observer.sites[observer.own_sites :]:
        site = seen.site
        for index in seen.faults:
            fault = space.faults[index]
            if index in faults and (amounts := fault.amounts(site.body)):
                packed = pack_amounts(amounts)
                openings.append(
                    Opening(site.tick, site.tick, fault.kind, site.target, False, packed)
                )
    openings += timed_openings(run, space, faults)
    if not openings:
        return None
    openings.sort(key=lambda opening: opening.first)
    size = whole = sum(opening.count() for opening in openings)
    if reducing and run.plan.stop is not None:
        openings = [_before_stop(opening, run.plan.stop) for opening in openings]
        size = sum(opening.count() for opening in openings)
    return Family(pack(openings), size, whole - size)


def _before_stop(opening: Opening, stop: int) -> Opening:
    """Nothing after the stop runs, so all amounts that reach past it give one world."""
    if opening.kind not in LASTING_KINDS or len(opening.amounts) != 2:
        return opening
    least, end = opening.amounts
    enough = max(least + 1, stop - opening.first + 2)
    return opening if end <= enough else opening._replace(amounts=(least, enough))


def _before_start(run: Run, space: Space, faults: Sequence[int]) -> Iterator[Opening]:
    """Choices, then skews, each as declared."""
    targets = [("choice", name) for name in run.plan.choices] + [s.target for s in space.clocks]
    start = 0
    if applied := run.applied:
        start = (
            targets.index(applied[-1].target) + 1 if applied[-1].target in targets else len(targets)
        )
    for target in targets[start:]:
        if target[0] == "choice":
            options = [("choose", run.plan.choices[target[1]][1:])]
        else:
            site = space.clocks[0]._replace(target=target)
            chosen = (space.faults[index] for index in faults)
            options = [(f.kind, tuple(f.amounts())) for f in chosen if f.covers(site)]
        for kind, amounts in options:
            if amounts:
                yield Opening(
                    BEFORE_START, BEFORE_START, kind, target, False, pack_amounts(amounts)
                )


def timed_openings(run: Run, space: Space, faults: Sequence[int]) -> Iterator[Opening]:
    kernel = run.kernel
    for index in faults:
        fault, window = space.faults[index], space.windows[index]
        last = window.stop - 1 if kernel.ended is None else min(window.stop - 1, kernel.now)
        for who in space.spots[index]:
            first = window.start
            if kernel.applied:
                hit, site = kernel.applied[-1]
                same_tick = hit.target[0] == "tick" and (fault.kind, who) > hit.target[2:]
                first = max(first, site.tick if same_tick else site.tick + 1)
            for hit, site in kernel.applied:  # A role that is down cannot pause or crash.
                if fault.kind in ("pause", "crash") and hit.role == who:
                    if hit.kind == "crash" and hit.amount is None:
                        first = last + 1
                    elif hit.kind == "crash" or (
                        hit.kind == fault.kind and not _crashed_since(run, hit)
                    ):
                        first = max(first, site.tick + hit.amount + 1)
            if first <= last:
                yield Opening(first, last, fault.kind, who, True, pack_amounts(fault.amounts()))


def _crashed_since(run: Run, pause: Any) -> bool:
    later = run.applied[run.applied.index(pause) :]
    return any(hit.kind == "crash" and hit.role == pause.role for hit in later)
