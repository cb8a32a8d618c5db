"""Track which declared faults have matched a site, and what the search did not vary."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from worldline.api.world import Plan
from worldline.model.assumptions import DRAWS
from worldline.model.faults import Fault
from worldline.model.interventions import Intervention
from worldline.model.targets import SEED_FORM, ClockTarget, Site, TickTarget, site_at
from worldline.search.space import Space

Match = tuple[str, str]  # A fault's description, and a name in its filters, or "" for the fault.


def _wanted(fault: Fault) -> list[Match]:
    return [(fault.describe(), name) for name in ("", *fault.names())]


class FaultUsage:
    def __init__(self) -> None:
        self.declared: dict[Match, None] = {}
        self.matched: set[Match] = set()
        self.unvaried: set[tuple[str, str]] = set()  # See `model/assumptions.py`.
        self._has_choices = False

    def declare(self, plan: Plan) -> None:
        self.declared.update((match, None) for fault in plan.faults for match in _wanted(fault))
        self._has_choices |= bool(plan.choices)

    def known(self) -> tuple[Match, ...] | None:
        """Return the matches that a world need not look for, or None if none is left to find."""
        if len(self.matched) == len(self.declared) and self.declared and not self._has_choices:
            return None
        return tuple(sorted(self.matched))


def idle_faults(searches: Iterable[FaultUsage]) -> tuple[list[str], bool]:
    """List the names that no world matched, and say whether no declared fault matched at all.

    A fault that matched nothing and has no names is listed by its description.
    """
    searches = list(searches)
    declared = [match for fault_usage in searches for match in fault_usage.declared]
    matched = set().union(*(fault_usage.matched for fault_usage in searches))
    named = {fault for fault, name in declared if name}
    idle = [
        name or fault
        for fault, name in declared
        if (fault, name) not in matched and (name or fault not in named)
    ]
    return list(dict.fromkeys(idle)), bool(declared) and not matched


class Matcher:
    """Watches a world's sites for the faults and filter names that have not matched yet."""

    def __init__(self, space: Space, known: Collection[Match]) -> None:
        self.space = space
        self.found: list[Match] = []
        self.wanted: dict[int, list[Match]] = {}
        for index, fault in enumerate(space.faults):
            if missing := [match for match in space.cached(_wanted, fault) if match not in known]:
                self.wanted[index] = missing
        for index in list(self.wanted):  # These sites are in every world.
            window, kind = space.windows[index], space.faults[index].kind
            for who in space.spots[index] if window else ():
                self._offer(index, site_at(TickTarget(window.start, kind, who), window.start))
            for role in space.plan.roles:
                site = site_at(ClockTarget(role))
                self._offer(index, site._replace(crowded=role in space.processes))

    def note_draws(self, unvaried: Iterable[tuple[str, str]]) -> None:
        for role in sorted(role for what, role in unvaried if what in DRAWS) if self.wanted else ():
            self.visit(site_at(ClockTarget(role, SEED_FORM))._replace(crowded=True), None)

    def visit(self, site: Site, intervention: Intervention | None) -> Intervention | None:
        if self.wanted and type(site.target) is not TickTarget:
            for index in list(self.wanted):
                self._offer(index, site)
        return intervention

    def _offer(self, index: int, site: Site) -> None:
        fault = self.space.faults[index]
        if index in self.wanted and fault.matches(site, self.space.spots[index]):
            names = {"", *fault.names_at(site)}
            self.found += [match for match in self.wanted[index] if match[1] in names]
            self.wanted[index] = [match for match in self.wanted[index] if match[1] not in names]
            if not self.wanted[index]:
                del self.wanted[index]
