"""The fault space of a plan: which interventions it admits, and how many together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from worldline.api.faults import Fault, Site
from worldline.api.world import Plan
from worldline.model.interventions import BEFORE_START, Intervention, Schedule, Target
from worldline.sim.sharing import Outside, names_in

Applied = Sequence[tuple[Intervention, Site]]
Usage = tuple[int, ...]  # For each intervention, a bit for each fault that admits it. Sorted.

_NO_LAST_TICK = 1 << 60


class Space:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.faults = plan, plan.faults
        roles = list(plan.roles)
        self.spots = [fault.spots(roles) for fault in plan.faults]
        last = _NO_LAST_TICK if plan.stop is None else plan.stop
        self.windows = [fault.window(last) for fault in plan.faults]
        self.clocks = [Site(("clock", role), BEFORE_START, BEFORE_START) for role in roles]
        self._free = mask_of(
            index
            for index, fault in enumerate(plan.faults)
            if plan.budget is None and fault.at_most is None
        )
        timed = (w.start for w, whom in zip(self.windows, self.spots, strict=True) if whom)
        self.first_timed_tick = min(timed, default=_NO_LAST_TICK)
        self._reach: dict[Any, int] = {}
        self._open: dict[Usage, tuple[int, ...]] = {}
        self._room: dict[Usage, tuple[int, ...]] = {}

    @cached_property
    def outside(self) -> Outside:
        return Outside(self.plan)

    @cached_property
    def named(self) -> set[str]:
        """The attributes that invariants mention."""
        checks = (invariant.check for invariant in self.plan.invariants)
        return names_in(checks, {type(role) for role in self.plan.roles.values()})

    def covering(self, site: Site) -> list[int]:
        return [index for index, fault in enumerate(self.faults) if fault.covers(site)]

    def ever(self, site: Site) -> int:
        """A bit for each fault that would cover `site` at some tick."""
        return sum(
            fault.covers(site._replace(tick=window.start, sent=window.start)) << index
            for index, (fault, window) in enumerate(zip(self.faults, self.windows, strict=True))
        )

    def reach(self, address: Target, body: Any) -> int:
        """The same, for a message."""
        key = (address[1:3], type(body))
        if key not in self._reach:
            ordered = key[0] in self.plan.ordered
            self._reach[key] = self.ever(Site((*address, 1), 0, 0, body, ordered))
        return self._reach[key]

    def options(self, faults: int) -> Iterator[tuple[str, Any]]:
        """Each kind and amount that these faults allow, where amounts do not depend on a body."""
        for index, fault in enumerate(self.faults):
            if faults >> index & 1:
                for amount in fault.amounts():
                    yield fault.kind, amount

    def spend(self, usage: Usage, covering: int, hit: Intervention) -> Usage | None:
        """The usage after `hit`, or None if none of the faults that cover its site admits it."""
        mask = 0
        for index, fault in enumerate(self.faults):
            if covering >> index & 1 and fault.kind == hit.kind and hit.amount in fault.amounts():
                mask |= 1 << index
        if not mask:
            return None
        return usage if mask & self._free else tuple(sorted((*usage, mask)))

    def open_mask(self, usage: Usage) -> int:
        return mask_of(self.open_faults(usage))

    def admitting(self, kind: str, site: Site) -> list[Fault]:
        """The faults of one kind whose filters let them strike at `site`."""
        return [f for i, f in enumerate(self.faults) if f.kind == kind and self._covers(i, site)]

    def _covers(self, index: int, site: Site) -> bool:
        target = site.target
        if target[0] == "tick":
            return target[1] in self.windows[index] and target[3] in self.spots[index]
        return self.faults[index].covers(site)

    def amounts(self, hit: Intervention, site: Site) -> Sequence[Any]:
        """What `hit`'s amount could be instead, mildest first."""
        if hit.kind == "choose":
            return self.plan.choices[hit.target[1]]
        options = [fault.amounts(site.body) for fault in self.admitting(hit.kind, site)]
        return next((amounts for amounts in options if hit.amount in amounts), (hit.amount,))

    def usage(self, applied: Applied) -> Usage:
        """What the interventions have spent. Faults with no limit spend nothing."""
        masks = []
        for hit, site in applied:
            if hit.kind != "choose":
                mask = 0
                for index, fault in enumerate(self.faults):
                    same = fault.kind == hit.kind and self._covers(index, site)
                    if same and hit.amount in fault.amounts(site.body):
                        mask |= 1 << index
                if not mask & self._free:
                    masks.append(mask)
        return tuple(sorted(masks))

    def admits(self, applied: Applied) -> bool:
        return self._fits(self.usage(applied))

    def open_faults(self, usage: Usage) -> tuple[int, ...]:
        """The faults that could strike once more."""
        found = self._open.get(usage)
        if found is None:
            found = self._open[usage] = tuple(
                index for index in range(len(self.faults)) if self._fits((*usage, 1 << index))
            )
        return found

    def room(self, usage: Usage, most: int) -> tuple[int, ...]:
        """How many more times each fault could strike alone, up to `most`; then all together."""
        found = self._room.get(usage)
        if found is None:
            each = [
                next(n for n in range(most, -1, -1) if self._fits(usage + (1 << index,) * n))
                for index in range(len(self.faults))
            ]
            total = most if self.plan.budget is None else self.plan.budget - len(usage)
            found = self._room[usage] = (*each, min(total, sum(each), most))
        return found

    def _fits(self, usage: Usage) -> bool:
        """Whether each intervention can be charged to a fault with room: a bipartite matching."""
        if self.plan.budget is not None and len(usage) > self.plan.budget:
            return False
        charged: list[list[int]] = [[] for _ in self.faults]

        def charge(mask: int, tried: set[int]) -> bool:
            for index, fault in enumerate(self.faults):
                if mask >> index & 1 and index not in tried:
                    tried.add(index)
                    if fault.at_most is None or len(charged[index]) < fault.at_most:
                        charged[index].append(mask)
                        return True
                    for position, other in enumerate(charged[index]):
                        if charge(other, tried):
                            charged[index][position] = mask
                            return True
            return False

        return all(charge(mask, set()) for mask in usage)

    def bounds(self) -> dict[str, Any]:
        plan = self.plan
        return {
            "budget": plan.budget,
            "stop": plan.stop,
            "faults": [fault.describe() for fault in plan.faults],
            "choices": {name: len(values) for name, values in plan.choices.items()},
            "invariants": [invariant.name for invariant in plan.invariants],
        }


SpaceFor = Callable[[Schedule], Space]  # A schedule's choices decide its plan.


def mask_of(faults: Iterable[int]) -> int:
    """A bit for each fault, by its position in the plan."""
    return sum(1 << index for index in faults)


def spends_no_more(small: Iterable[int], large: Iterable[int]) -> bool:
    """Whether one usage is a sub-multiset of another. Both are sorted."""
    rest = iter(large)
    return all(mask in rest for mask in small)
