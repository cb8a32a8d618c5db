"""The fault space of a plan: which interventions it admits, and how many together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from worldline.api.world import Plan, is_process
from worldline.kernel.host import Host
from worldline.model.assumptions import DRAWS, GAPS
from worldline.model.faults import Fault, Impact
from worldline.model.interventions import Applied, Intervention, Schedule, count_faults
from worldline.model.targets import (
    SEED_FORM,
    ChoiceTarget,
    ClockTarget,
    Link,
    Site,
    TickTarget,
    Who,
    links_of,
    role_of,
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
        self.first_site: int | None = None  # The tick of the baseline's first site, once known.
        self.may_vary = plan.has_processes  # Whether a world may have free children.
        self._cached: dict[Any, Any] = {}
        self._open: dict[Usage, tuple[int, ...]] = {}
        self._room: dict[Usage, tuple[int, ...]] = {}

    @cached_property
    def checked_attributes(self) -> set[str]:
        """The attributes that invariants mention."""
        aliases = self.template and self.template.aliases
        return aliases.checked_attributes if aliases else set()

    @cached_property
    def descriptions(self) -> list[str]:
        return [fault.describe() for fault in self.faults]

    @cached_property
    def _by_kind(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, fault in enumerate(self.faults):
            found.setdefault(fault.kind, []).append(index)
        return found

    def faults_of(self, applied: Iterable[Applied]) -> tuple[int, ...]:
        """List the declared faults that allow each intervention of a world in this space."""
        found: list[int] = []
        for intervention, site in applied:
            same_kind = self._by_kind.get(intervention.kind, [])
            if len(same_kind) > 1:
                same_kind = [n for n in same_kind if self._allows(n, intervention, site)]
            found += same_kind
        return tuple(found)

    def _allows(self, index: int, intervention: Intervention, site: Site) -> bool:
        fault = self.faults[index]
        if fault.is_free:
            return fault.matches(site, ())
        return self._covers(index, site) and intervention.amount in fault.amounts(site.body)

    @cached_property
    def budget(self) -> int:
        """About how many faults one world may have."""
        return max(
            1, self.room((), _MOST_FAULTS)[-1] if self.plan.budget is None else self.plan.budget
        )

    def spots_of(self, index: int, role: str) -> list[Who]:
        """List what a timed fault can be injected into that affects `role`. A fact affects any."""
        if (index, role) not in self._cached:
            fault = self.faults[index]

            def affects(who: Who) -> bool:
                target = TickTarget(0, fault.kind, who)
                if links := links_of(target):
                    return any(role in link for link in links) and not isolates_another(links)
                return fault.impact is Impact.INFORMS or role_of(target) == role

            def isolates_another(links: Sequence[Link]) -> bool:
                """Whether the links cut off some other role."""
                common = set(links[0]).intersection(*links)
                return bool(common) and role not in common

            self._cached[index, role] = [*filter(affects, self.spots[index])]
        return self._cached[index, role]  # type: ignore[no-any-return]

    def peers_of(self, role: str) -> list[str]:
        """List the other roles of a role's class."""
        roles = self.plan.roles
        return [name for name in roles if name != role and type(roles[name]) is type(roles[role])]

    def cached(self, function: Callable[[Fault], T], fault: Fault) -> T:
        if (function, id(fault)) not in self._cached:
            self._cached[function, id(fault)] = function(fault)
        return self._cached[function, id(fault)]  # type: ignore[no-any-return]

    def leaves_out(self, what: str, role: str) -> bool:
        """Whether no declared fault varies something that a world depended on."""
        return what not in DRAWS or not self.covering(site_at(ClockTarget(role, SEED_FORM)))

    def is_gap(self, what: str, role: str) -> bool:
        """Whether a declared fault could strike there on a real machine, and cannot here."""
        return any(f.kind in GAPS.get(what, ()) and f.takes_role(role) for f in self.faults)

    def covering(self, site: Site) -> list[int]:
        return [index for index, fault in enumerate(self.faults) if fault.is_tried_at(site)]

    def admitting(self, kind: str, site: Site) -> list[Fault]:
        """List the faults of one kind whose filters allow them at `site`."""
        return [f for i, f in enumerate(self.faults) if f.kind == kind and self._covers(i, site)]

    def if_allowed(self, site: Site, intervention: Intervention | None) -> Intervention | None:
        """Drop a guessed intervention if its site in this world is outside the filters."""
        if intervention is None or type(site.target) is TickTarget or intervention.is_free:
            return intervention
        return intervention if self.admitting(intervention.kind, site) else None

    def _covers(self, index: int, site: Site) -> bool:
        target = site.target
        if type(target) is TickTarget:
            return target.at in self.windows[index] and target.who in self.spots[index]
        return self.faults[index].covers(site)

    def amounts(self, intervention: Intervention, site: Site) -> Sequence[Any]:
        """List the amounts that an intervention could have instead, mildest first."""
        if type(intervention.target) is ChoiceTarget:
            return self.plan.choices[intervention.target.name]
        if intervention.is_free:
            return site.variants
        options = [fault.amounts(site.body) for fault in self.admitting(intervention.kind, site)]
        return next(
            (amounts for amounts in options if intervention.amount in amounts),
            (intervention.amount,),
        )

    def charge(self, usage: Usage, intervention: Intervention, site: Site) -> Usage:
        """Return the usage after one more intervention. Choices and unlimited faults are free."""
        if intervention.is_choice or (
            intervention.is_free and intervention.fault.is_offered(site, intervention.amount)
        ):
            return usage
        mask = 0
        for index, fault in enumerate(self.faults):
            if fault.kind == intervention.kind and self._covers(index, site):
                mask |= (intervention.amount in fault.amounts(site.body)) << index
        if mask & self._uncapped:  # A fault with no cap allows it, so only the budget limits it.
            if self.plan.budget is None:
                return usage
            mask = self._uncapped
        return tuple(sorted((*usage, mask)))

    def usage(self, applied: Iterable[Applied]) -> Usage:
        usage: Usage = ()
        for intervention, site in applied:
            usage = self.charge(usage, intervention, site)
        return usage

    def admits(self, applied: Sequence[Applied]) -> bool:
        if self.plan.budget is not None and len(applied) > self.plan.budget:
            if count_faults(intervention for intervention, _ in applied) > self.plan.budget:
                return False
        return self._fits(self.usage(applied))

    def outside(self, applied: Iterable[Applied]) -> list[tuple[Intervention, str]]:
        """List the interventions that the space does not admit, each with the reason."""
        usage: Usage = ()
        found = []
        for intervention, site in applied:
            if self._fits(more := self.charge(usage, intervention, site)):
                usage = more
            elif 0 not in more:
                found.append((intervention, "it is over the budget"))
            elif self.admitting(intervention.kind, site):
                found.append((intervention, "no declared fault has that amount"))
            else:
                found.append((intervention, "no declared fault may strike there"))
        return found

    def open_faults(self, usage: Usage) -> tuple[int, ...]:
        """List the faults that could be injected once more."""
        found = self._open.get(usage)
        if found is None:
            found = self._open[usage] = tuple(
                index
                for index, fault in enumerate(self.faults)
                if not fault.is_free and self._fits((*usage, 1 << index))
            )
        return found

    def room(self, usage: Usage, most: int) -> tuple[int, ...]:
        """Count how often each fault could still apply, up to `most`, and then the total."""
        found = self._room.get(usage)
        if found is None:
            each = [
                0 if fault.is_free else self._room_for(index, usage, most)
                for index, fault in enumerate(self.faults)
            ]
            total = most if self.plan.budget is None else self.plan.budget - len(usage)
            found = self._room[usage] = (*each, min(total, sum(each), most))
        return found

    def _room_for(self, index: int, usage: Usage, most: int) -> int:
        return next(n for n in range(most, -1, -1) if self._fits(usage + (1 << index,) * n))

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
        tolerated = sorted(f"{finding} in {role}" for finding, role in plan.tolerated)
        return {
            "budget": plan.budget,
            "stop": plan.stop,
            **({} if plan.heal is None else {"heal": plan.heal}),
            **({"restarts": plan.restarts} if plan.restarts else {}),
            **({"tolerated": tolerated} if tolerated else {}),
            "faults": self.descriptions,
            "choices": {name: len(values) for name, values in plan.choices.items()},
            "invariants": [invariant.name for invariant in plan.invariants],
        }


SpaceFor = Callable[[Schedule], Space]  # A schedule's choices decide its plan.


def mask_of(faults: Iterable[int]) -> int:
    """Make a mask with a bit for each fault, by its position in the plan."""
    return sum(1 << index for index in faults)


def spends_no_more(small: Iterable[int], large: Iterable[int]) -> bool:
    """Whether one usage is a sub-multiset of another. Both are sorted."""
    rest = iter(large)
    return all(mask in rest for mask in small)
