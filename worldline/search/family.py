"""A world's children, and the reductions that leave some out.

Order a schedule by when its interventions apply. Its parent is the same less the last, so the
worlds form a tree, and a walk of the tree meets each exactly once. docs/search.md gives the
argument for each reduction.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

from worldline.api.trace import DECISION_TIMES, DECISIONS, EVERYTHING, receipts_of
from worldline.model.interventions import BEFORE_START, SPAN_KINDS
from worldline.run import Run
from worldline.search.observer import Observer, Seen
from worldline.search.space import Space
from worldline.search.tasks import REDUCED, Family, Opening, pack, pack_amounts
from worldline.sim.fingerprint import body_print, short


def family(run: Run, space: Space, observer: Observer, footprint: frozenset[str]) -> Family | None:
    usage = space.usage(run.kernel.applied)
    faults = space.open_faults(usage)
    reducing = observer.detail >= REDUCED and EVERYTHING not in footprint
    openings = list(_before_start(run, space, faults))
    whole = sum(opening.count() for opening in openings)
    for seen in observer.sites[observer.own_sites :]:
        site = seen.site
        for index in seen.faults:
            if index in faults:
                fault = space.faults[index]
                amounts = fault.amounts(site.body)
                whole += len(amounts)
                if reducing and fault.kind == "drop" and _inert(run, seen, footprint):
                    continue
                if reducing:
                    amounts = _before_stop(fault.kind, amounts, site.tick, run.plan.stop)
                if amounts:
                    packed = pack_amounts(amounts)
                    openings.append(
                        Opening(site.tick, site.tick, fault.kind, site.target, False, packed)
                    )
    for opening in timed_openings(run, space, faults):
        whole += opening.count()
        openings += _while_idle(opening, run, observer) if reducing else [opening]
    if not whole:
        return None
    openings.sort(key=lambda opening: opening.first)
    size = sum(opening.count() for opening in openings)
    states = (
        _states(run, observer, footprint, max(o.last for o in openings))
        if reducing and size
        else ()
    )
    return Family(pack(openings), size, whole - size, usage, states)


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


def _inert(run: Run, seen: Seen, footprint: frozenset[str]) -> bool:
    """Whether a delivery changed nothing, so that dropping it only wastes budget."""
    step = seen.step
    return (
        step is not None
        and step.calm
        and not step.changed
        and step.end == step.first + 1
        and not seen.site.ordered
        and receipts_of(seen.site.target[2]) not in footprint
    )


def _before_stop(kind: str, amounts: Sequence[Any], tick: int, stop: int | None) -> Sequence[Any]:
    """All amounts that reach past the stop give one world; a copy that does gives the parent."""
    if stop is None or not isinstance(amounts, range):
        return amounts
    if kind == "duplicate":
        return range(amounts.start, min(amounts.stop, stop - tick + 1))
    if kind == "delay" or kind in SPAN_KINDS:
        return range(amounts.start, min(amounts.stop, max(amounts.start + 1, stop - tick + 2)))
    return amounts


def struck_roles(kind: str, who: Any) -> set[str]:
    if kind in ("hold", "partition"):
        return {to for _, to in who[0]}
    return {who[0] if kind == "revoke" else who}


def _while_idle(opening: Opening, run: Run, observer: Observer) -> Iterator[Opening]:
    """A span that starts after an idle tick equals one that starts a tick sooner and is longer."""
    first, last, kind, who, _, packed = opening
    if kind == "revoke" or observer.watched_from is None or run.plan.has_processes:
        yield opening
        return
    roles = struck_roles(kind, who)
    amounts = range(*packed) if len(packed) == 2 else packed[0]
    if first < observer.watched_from:
        roles_busy = set(range(first - 1, min(observer.watched_from, last)))
    else:
        roles_busy = {first - 1}
    roles_busy.update(step.tick for step in observer.steps if step.role in roles)
    known_to = min(last, observer.watched_to + 1)
    starts = sorted(tick + 1 for tick in roles_busy if first <= tick + 1 <= known_to)
    for start, following in zip(starts, [*starts[1:], known_to + 1], strict=False):
        kept = _before_stop(kind, amounts, start, run.plan.stop)
        yield opening._replace(first=start, last=start, amounts=pack_amounts(kept))
        if start + 1 < following and amounts[-1] is not None:
            yield opening._replace(first=start + 1, last=following - 1, amounts=((amounts[-1],),))
    if known_to < last:
        yield opening._replace(first=max(first, known_to + 1))


def _states(
    run: Run, observer: Observer, footprint: frozenset[str], last_opening: int
) -> tuple[tuple[int, bytes], ...]:
    """For each tick, a digest of the state, and of as much of the past as anyone reads."""
    readers = {name for name in run.kernel.nodes if receipts_of(name) in footprint}
    dated = bool(readers) or any(f.until is not None or f.between for f in run.plan.faults)
    history = hashlib.blake2b(repr((sorted(footprint), run.plan.chosen)).encode(), digest_size=16)
    log, done, states = run.log, 0, []
    for tick, length, state, send_times in observer.states:
        if tick >= last_opening:
            break
        for kind, when, role, peer, body, cause, detail in log[done:length]:
            if kind == "decide" and DECISIONS in footprint:
                item: Any = (role, when if DECISION_TIMES in footprint else 0)
            elif kind == "truth":
                item = (when, role)
            elif kind == "receive" and role in readers:
                item = (when, role, peer, log[cause][1])
            elif kind == "fault" and role in readers and detail.kind == "crash":
                item, body = role, None  # It parts what `ctx.receipts` holds from what it lost.
            else:
                continue
            history.update(ascii((kind, item, body_print(body, observer.bodies))).encode())
        done = length
        states.append((tick, short(f"{tick}{history.hexdigest()}{state}{dated and send_times}")))
    return tuple(states)
