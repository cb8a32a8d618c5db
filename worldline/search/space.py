"""The fault space of a plan: which interventions it admits, and how many together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from worldline.api.world import Plan, is_process
from worldline.kernel.host import Host
from worldline.model.assumptions import DRAWS
from worldline.model.faults import Effect, Fault, Link
from worldline.model.interventions import Applied, Intervention, Schedule, count_faults
from worldline.model.targets import (
    SEED_FORM,
    ChoiceTarget,
    ClockTarget,
    Site,
    TickTarget,
    settings_of,
    site_at,
)
from worldline.run.template import Template

T = TypeVar("T")

Usage = tuple[int, ...]  # For each intervention, a bit for each fault that admits it. Sorted.

_NO_LAST_TICK = 1 << 60
_MOST_FAULTS = 8


class Space:
    def __init__(self, plan: Plan, template: Template | None = None) -> None:
        self.plan, self.faults, self.template = plan, plan.faults, template
        roles = list(plan.roles)
        self.spots = [fault.spots(roles) for fault in plan.faults]
        last = _NO_LAST_TICK if plan.stop is None else plan.stop
        self.windows = [fault.window(last) for fault in plan.faults]
        self.clocks = [*map(site_at, settings_of(roles))]
        self.processes = {
            name
            for name, role in plan.roles.items()
            if is_process(role) or (isinstance(role, Host) and role.is_process)
        }
        self._uncapped = mask_of(n for n, fault in enumerate(plan.faults) if fault.at_most is None)
        timed = (w.start for w, whom in zip(self.windows, self.spots, strict=True) if whom)
        self.first_timed_tick = min(timed, default=_NO_LAST_TICK)
        self.first_site: int | None = None  # The tick of the baseline's, once it is known.
        self.may_vary = plan.has_processes  # Whether a world may have children that cost nothing.
        self._cached: dict[Any, Any] = {}
        self._open: dict[Usage, tuple[int, ...]] = {}
        self._room: dict[Usage, tuple[int, ...]] = {}

    @cached_property
    def named(self) -> set[str]:
        """The attributes that invariants mention."""
        aliases = self.template and self.template.aliases
        return aliases.checked_attributes if aliases else set()

    @cached_property
    def budget(self) -> int:
        """About how many faults one world may have."""
        return max(
            1, self.room((), _MOST_FAULTS)[-1] if self.plan.budget is None else self.plan.budget
        )

    def spots_of(self, index: int, role: str) -> list[Any]:
        """The spots of a fault that bear on a role. A fact may bear on any."""
        if (index, role) not in self._cached:
            fault = self.faults[index]

            def bears(who: Any) -> bool:
                target = TickTarget(0, fault.kind, who)
                if links := fault.struck_links(target):
                    return any(role in link for link in links) and not lopsided(links)
                return fault.effect is Effect.INFORMS or fault.struck_role(target) == role

            def lopsided(links: Sequence[Link]) -> bool:
                """Whether it is another role that they cut off."""
                common = set(links[0]).intersection(*links)
                return bool(common) and role not in common

            self._cached[index, role] = [*filter(bears, self.spots[index])]
        return self._cached[index, role]  # type: ignore[no-any-return]

    def cached(self, function: Callable[[Fault], T], fault: Fault) -> T:
        if (function, id(fault)) not in self._cached:
            self._cached[function, id(fault)] = function(fault)
        return self._cached[function, id(fault)]  # type: ignore[no-any-return]

    def leaves_out(self, what: str, role: str) -> bool:
        """Whether no fault varies something that a world met."""
        return what not in DRAWS or not self.covering(site_at(ClockTarget(role, SEED_FORM)))

    def covering(self, site: Site) -> list[int]:
        return [index for index, fault in enumerate(self.faults) if fault.is_tried_at(site)]

    def admitting(self, kind: str, site: Site) -> list[Fault]:
        """The faults of one kind whose filters let them strike at `site`."""
        return [f for i, f in enumerate(self.faults) if f.kind == kind and self._covers(i, site)]

    def if_allowed(self, site: Site, hit: Intervention | None) -> Intervention | None:
        """A chooser for guesses: one addressed by name may have drifted out of its filters."""
        if hit is None or type(site.target) is TickTarget or hit.is_free:
            return hit
        return hit if self.admitting(hit.kind, site) else None

    def _covers(self, index: int, site: Site) -> bool:
        target = site.target
        if type(target) is TickTarget:
            return target.at in self.windows[index] and target.who in self.spots[index]
        return self.faults[index].covers(site)

    def amounts(self, hit: Intervention, site: Site) -> Sequence[Any]:
        """What `hit`'s amount could be instead, mildest first."""
        if type(hit.target) is ChoiceTarget:
            return self.plan.choices[hit.target.name]
        if hit.is_free:
            return site.variants
        options = [fault.amounts(site.body) for fault in self.admitting(hit.kind, site)]
        return next((amounts for amounts in options if hit.amount in amounts), (hit.amount,))

    def charge(self, usage: Usage, hit: Intervention, site: Site) -> Usage:
        """The usage after one more intervention. Choices and faults with no limit spend nothing."""
        if hit.is_choice or (hit.is_free and hit.fault.is_offered(site, hit.amount)):
            return usage
        mask = 0
        for index, fault in enumerate(self.faults):
            if fault.kind == hit.kind and self._covers(index, site):
                mask |= (hit.amount in fault.amounts(site.body)) << index
        if mask & self._uncapped:  # Then only the budget counts it, whichever fault it is.
            if self.plan.budget is None:
                return usage
            mask = self._uncapped
        return tuple(sorted((*usage, mask)))

    def usage(self, applied: Iterable[Applied]) -> Usage:
        usage: Usage = ()
        for hit, site in applied:
            usage = self.charge(usage, hit, site)
        return usage

    def admits(self, applied: Sequence[Applied]) -> bool:
        if self.plan.budget is not None and len(applied) > self.plan.budget:
            if count_faults(hit for hit, _ in applied) > self.plan.budget:
                return False
        return self._fits(self.usage(applied))

    def outside(self, applied: Iterable[Applied]) -> list[tuple[Intervention, str]]:
        """The interventions that the space does not admit, each with the reason."""
        usage: Usage = ()
        found = []
        for hit, site in applied:
            if self._fits(more := self.charge(usage, hit, site)):
                usage = more
            elif 0 not in more:
                found.append((hit, "it is over the budget"))
            elif self.admitting(hit.kind, site):
                found.append((hit, "no declared fault has that amount"))
            else:
                found.append((hit, "no declared fault may strike there"))
        return found

    def open_faults(self, usage: Usage) -> tuple[int, ...]:
        """The faults that could strike once more."""
        found = self._open.get(usage)
        if found is None:
            found = self._open[usage] = tuple(
                index
                for index, fault in enumerate(self.faults)
                if not fault.is_free and self._fits((*usage, 1 << index))
            )
        return found

    def room(self, usage: Usage, most: int) -> tuple[int, ...]:
        """How many more times each fault could strike alone, up to `most`; then all together."""
        found = self._room.get(usage)
        if found is None:
            each = [
                next(n for n in range(most, -1, -1) if self._fits(usage + (1 << index,) * n))
                * (not fault.is_free)
                for index, fault in enumerate(self.faults)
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
            **({} if plan.heal is None else {"heal": plan.heal}),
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
