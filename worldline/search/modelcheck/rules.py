"""What all the states of one plan share: its cached transitions, and how much past they keep."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import msgpack

from worldline.api import trace
from worldline.check.knowledge import reveals
from worldline.hosts.cached import Cache, MemoryLimit
from worldline.hosts.value_numbers import Uncached
from worldline.kernel.keys import Renaming
from worldline.kernel.state import MAX_PENDING, Checks, Constants
from worldline.model.errors import Abandon
from worldline.model.faults import KINDS, Impact
from worldline.model.interventions import choice
from worldline.model.targets import FOREVER, Site, TickTarget, site_at
from worldline.model.values import subject_of
from worldline.search.fault_usage import FaultUsage, Matcher
from worldline.search.modelcheck.symmetry import Symmetry, identical_roles
from worldline.search.space import Space

SECRETS = "secrets"
# Beside the parts of the past, a footprint may say that roles choose, or rule out a reduction.
CHOOSES, NAMES = "choices", "the names of identical roles"


class Untracked(Abandon):
    """Something read a part of the past that states do not keep. Its argument names the part."""


def latest_of(role: str) -> str:
    return f"latest of {role}"


def own_receipts_of(role: str) -> str:
    return f"own receipts of {role}"


class Rules:
    def __init__(
        self, number: int, space: Space, fault_usage: FaultUsage, limit: MemoryLimit
    ) -> None:
        plan, template = space.plan, space.template
        assert template is not None
        if template.why_unmerged is not None or template.aliases is None:
            raise Uncached(template.why_unmerged)
        if (plan.stop or 0) >= FOREVER // 2:
            raise Uncached("the stop is too late")
        self.number, self.space, self.plan = number, space, plan
        self.picks = tuple(choice(name, value) for name, value in plan.chosen.items())
        self.cache = Cache(template.aliases, limit)
        self.numbers = self.cache.numbers
        self.constants = Constants(plan)
        guards = self.constants.guards
        self.checks = Checks(guards, judge=self.cache.verdicts)
        self.pack = msgpack.Packer(unicode_errors="surrogatepass", default=repr).pack
        fault_usage.declare(plan)
        self.matcher = Matcher(space, fault_usage.matched)
        self.waits_to_settle = any(check.mode == "eventually" for check in plan.invariants)
        roles = list(plan.roles)
        self.struck_after = [frozenset(fault.output_roles(roles)) for fault in plan.faults]
        self.ever_struck_after = frozenset[str]().union(*self.struck_after)
        spots: dict[tuple[str, Any], list[int]] = {}
        for index, fault in enumerate(plan.faults):
            for who in space.spots[index]:
                spots.setdefault((fault.kind, who), []).append(index)
        self._spots = sorted(spots.items())
        self.is_unordered = self._races_everywhere()
        self.same_names = Renaming({}) if self.is_unordered else None
        group = identical_roles(space, self.cache) if self.is_unordered and not guards else []
        self.symmetry = Symmetry(group, self.cache, self.ever_struck_after) if group[1:] else None
        self.busiest: dict[int, int] = {}  # For each tick, the most that any world scheduled in it.
        self._steps = len(plan.facts) + len(plan.roles)
        self.links: list[tuple[int, Any]] = [(0, None)]  # Each is an earlier link, and an item.
        self._link_numbers: dict[tuple[int, Any], int] = {}
        self._latest: dict[tuple[int, int], int] = {}
        self._revealing: dict[tuple[str, int], bool] = {}
        self._tick_sites: dict[Any, list[tuple[Any, list[int]]]] = {}
        self._quiet: dict[tuple[int, ...], int] = {}
        self._targets: dict[tuple[int, ...], tuple[frozenset[str], list[range]]] = {}

    def _races_everywhere(self) -> bool:
        """Whether the order of scheduling decides only how the roles of a tick take turns."""
        plan = self.plan
        races = [f for f in plan.faults if f.window(FOREVER) == range(FOREVER + 1)]
        return (
            all(any(fault.races(role) for fault in races) for role in plan.roles)
            and not plan.ordered
            and all(plan.latency.values())
            and not any(fault.impact is Impact.REORDERS for fault in plan.faults)
        )

    def track(self, footprint: Collection[str]) -> None:
        """Say what states must keep of the past, and what a view holds."""
        roles = self.plan.roles
        self.times_read = trace.DECISION_TIMES in footprint
        self.lives_read = [role for role in roles if trace.life_of(role) in footprint]
        self.states_read = [role for role in roles if trace.state_of(role) in footprint]
        pasts = (trace.DECISIONS, trace.TRUTH, *map(trace.receipts_of, roles))
        self.viewed = [name for name in pasts if name in footprint]
        self.viewed += [SECRETS] if self.plan.secrets else []
        recalled = (*map(latest_of, roles), *map(own_receipts_of, roles))
        self.tracked = [*self.viewed, *(name for name in recalled if name in footprint)]
        # The parts of the past that a role's receipt adds to, or None for one that is not kept:
        # what invariants see of it, and what the role recalls.
        self.on_receipt: dict[str, str | None] = {}
        self.on_recall: dict[str, list[str | None]] = {}
        for role in roles:
            judged, recalls = trace.receipts_of(role), (own_receipts_of(role), latest_of(role))
            if self.plan.secrets or judged in footprint:
                self.on_receipt[role] = judged if judged in footprint else None
            if any(part in footprint for part in recalls):
                self.on_recall[role] = [part if part in footprint else None for part in recalls]
        self.chooses = CHOOSES in footprint
        of_roles = (self.on_receipt, self.on_recall, self.states_read, self.lives_read)
        if NAMES in footprint or any(of_roles):
            self.symmetry = self.cache.unchecked = None
        self.numbers.timed = {
            role
            for role in roles
            if trace.receipts_of(role) in footprint or own_receipts_of(role) in footprint
        }

    def chain(self, before: int, item: Any) -> int:
        """Equal histories get equal numbers."""
        number = self._link_numbers.setdefault((before, item), len(self.links))
        if number == len(self.links):
            self.links.append((before, item))
        return number

    def items(self, link: int) -> list[Any]:
        found = []
        while link:
            link, item = self.links[link]
            found.append(item)
        return found[::-1]

    def with_latest(self, before: int, body: int) -> int:
        """`ctx.latest` sees only the last body of each class and subject, and their order."""
        if (before, body) not in self._latest:
            kept = [other for other in self.items(before) if self._kind(other) != self._kind(body)]
            link = 0
            for number in (*kept, body):
                link = self.chain(link, number)
            self._latest[before, body] = link
        return self._latest[before, body]

    def _kind(self, number: int) -> Any:
        body = self.numbers.values[number]
        return type(body), subject_of(body)

    def reveals(self, role: str, body: int) -> bool:
        if (role, body) not in self._revealing:
            labels = (label for label, hidden_from in self.plan.secrets if hidden_from == role)
            value = self.numbers.values[body]
            self._revealing[role, body] = any(reveals(value, label) for label in labels)
        return self._revealing[role, body]

    def targets_of(self, usable_faults: tuple[int, ...]) -> tuple[frozenset[str], list[range]]:
        """The roles after whose outputs these faults can strike, and their windows of ticks."""
        if usable_faults not in self._targets:
            roles = frozenset[str]().union(*(self.struck_after[index] for index in usable_faults))
            windows = [
                self.space.windows[index] for index in usable_faults if self.space.spots[index]
            ]
            self._targets[usable_faults] = (roles, [window for window in windows if window])
        return self._targets[usable_faults]

    def quiet_from(self, usable_faults: tuple[int, ...]) -> int:
        """The tick from which these faults can strike no message and no output."""
        if usable_faults not in self._quiet:
            slowest = max([1, *self.plan.latency.values()])
            faults = (i for i in usable_faults if self.struck_after[i] or not self.space.spots[i])
            self._quiet[usable_faults] = max(
                [0, *(self.space.windows[i].stop + slowest for i in faults)]
            )
        return self._quiet[usable_faults]

    def tick_sites(self, tick: int, usable_faults: tuple[int, ...]) -> list[tuple[Any, list[int]]]:
        """Where these faults may strike at the start of a tick, in the order that they would."""
        if (tick, usable_faults) not in self._tick_sites:
            usable = {index for index in usable_faults if tick in self.space.windows[index]}
            self._tick_sites[tick, usable_faults] = [
                (site_at(TickTarget(tick, *spot), tick), faults)
                for spot, indexes in self._spots
                if (faults := [index for index in indexes if index in usable])
            ]
        return self._tick_sites[tick, usable_faults]

    def longest_delay(self, site: Site, kind: str) -> int:
        """If a path may leave open how long this fault puts a message off: the longest. Or 0."""
        faults = self.space.admitting(kind, site) if KINDS[kind].puts_off else ()
        return len(faults[0].amounts()) if len(faults) == 1 else 0

    def note_work(self, tick: int, work: int) -> None:
        """No world may come near a step limit, though it took the busiest way through each tick."""
        self._steps += work - self.busiest.get(tick, 0)
        self.busiest[tick] = work
        if self._steps >= min(self.plan.max_steps, MAX_PENDING):
            raise Uncached("a world may meet the step limit")
