"""Merging states that differ only in which of several identical roles did what.

Nothing is assumed of the code. Each cached transition is run again with two of the roles swapped,
and must do the same with those two swapped. That defines the image of every role's state, and by
induction the future of a renamed state is the renamed future.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise
from typing import Any

from worldline.hosts.cached import Cache, Call, RoleState, Transition
from worldline.kernel.entries import MESSAGE_FIELDS, PlainMessage
from worldline.kernel.keys import Renaming
from worldline.kernel.state import State
from worldline.model.effects import Decide, Send, Store, fields_of
from worldline.model.errors import Abandon
from worldline.model.inputs import Receive
from worldline.model.targets import TickTarget, links_of
from worldline.search.space import Space


class Asymmetric(Abandon):
    """The roles can be told apart after all."""


def identical_roles(space: Space, cache: Cache) -> list[str]:
    """The largest set of roles that are declared alike, and that the plan treats alike."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name, memory in cache.declared.items():
        alike[memory.text].append(name)
    groups = [
        g for g in alike.values() if all(_is_blind_to(space, {a: b, b: a}) for a, b in pairwise(g))
    ]
    return max(groups, key=len, default=[])


def _is_blind_to(space: Space, swap: dict[str, str]) -> bool:
    plan = space.plan

    def swapped(links: Any) -> frozenset[Any]:
        return frozenset([(swap.get(a, a), swap.get(b, b)) for a, b in links])

    for fault, spots in zip(plan.faults, space.spots, strict=True):
        cuts = {frozenset(links_of(TickTarget(0, fault.kind, who))) for who in spots}
        cuts.add(frozenset(() if spots else fault.links or ()))
        named = [role for role in swap if role in fault.named_roles()]
        if (
            set(map(swapped, cuts)) != cuts
            or len(named) == 1
            or fault.subject is not None  # A glob can tell two roles' names apart.
            or any(map(fault.covers, space.clocks))
        ):
            return False
        if named and any(type(who) is not str for who in spots) and not any(cuts):
            return False
    latencies = plan.latency.items()
    return not any(role in swap for _, role, _ in plan.facts) and all(
        plan.latency.get((swap.get(a, a), swap.get(b, b)), 1) == ticks
        for (a, b), ticks in latencies
    )


class _NoPast:
    """Stands in for the receipts while a handler is run again."""

    may_run = True

    def remember(self, role: str, given: Receive) -> None:
        pass

    def forget(self, role: str) -> None:
        pass

    def recalled(self, role: str, reads: int) -> Hashable:
        return 0, 0

    def received(self, role: str) -> list[Receive]:
        return []

    def require(self, role: str, reads: int) -> None:
        if reads & Cache.PAST:
            raise Asymmetric


class Symmetry:
    def __init__(self, group: list[str], cache: Cache, interruptible: frozenset[str]) -> None:
        """A fault can fall between an `interruptible` role's outputs, so their order counts."""
        self.group, self._cache, self._interruptible = group, cache, interruptible
        self._swaps = [{a: b, b: a} for a, b in pairwise(group)]
        self._images: list[dict[int, RoleState]] = [{} for _ in self._swaps]
        self._orbits: dict[int, int] = {}
        self._renamings: dict[tuple[int, ...], tuple[Renaming, list[int], dict[int, int]]] = {}
        cache.unchecked = []

    def _image(self, swap: int, role: str, own: RoleState) -> RoleState:
        """A state that no transition has led to is the declared one, with some disk."""
        if own.memory is self._cache.declared[role]:
            other = self._cache.declared[self._swaps[swap].get(role, role)]
            return self._images[swap].setdefault(
                own.number, self._cache.state(other, own.stored, None)
            )
        return self._images[swap][own.number]

    def check(self) -> None:
        """Raises Asymmetric, unless every new transition has its mirror image."""
        unchecked = self._cache.unchecked
        for own, call, transition in unchecked or ():  # It grows by the images.
            for swap in range(len(self._swaps)):
                self._mirror(swap, own, call, transition)
        if unchecked:
            unchecked.clear()

    def _mirror(self, swap: int, own: RoleState, call: Call, transition: Transition) -> None:
        names, role, given = self._swaps[swap], call.role, call.given
        other = names.get(role, role)
        if isinstance(given, Receive) and given.sender in names:
            given = given._replace(sender=names[given.sender])
        image = self._image(swap, role, own).transition(other, given, _NoPast(), call.answers)
        after = transition.after
        if after.memory is self._cache.declared[role]:
            self._image(swap, role, after)
        if (
            self._images[swap].setdefault(after.number, image.after) is not image.after
            or after.stream is not None
            or transition.raised
            or image.raised
            or self._effects(transition, role, names) != self._effects(image, other, {})
        ):
            raise Asymmetric

    def _effects(self, transition: Transition, role: str, names: dict[str, str]) -> Any:
        sends: list[tuple[str, int]] = []
        rest: list[Any] = []
        values = self._cache.numbers
        for effect in transition.effects:
            if isinstance(effect, Send):
                sent = (names.get(effect.to, effect.to), values.of_value(effect.body))
                (rest if role in self._interruptible else sends).append(sent)
            elif isinstance(effect, Store):
                rest.append(
                    (values.of_value(effect.key), effect.data and values.of_data(effect.data))
                )
            elif isinstance(effect, Decide) and role in self.group:
                raise Asymmetric  # An invariant can see who decided.
            else:
                rest.append((type(effect), values.of_value(fields_of(effect))))
        return sorted(sends), rest

    def canonical(self, state: State, states: dict[str, RoleState]) -> tuple[Renaming, list[int]]:
        """A renaming that sorts the identical roles by their state; and the states under it."""
        self.check()
        traits: dict[str, list[int]] = {role: [] for role in self.group}
        of_value = self._cache.numbers.of_value
        for tick, entries in state.agenda.ticks.items():
            for entry in entries:
                if len(entry) == MESSAGE_FIELDS:
                    message: PlainMessage = entry  # type: ignore[assignment]
                    route, body = message[2], message[3]
                    if route.to in traits:
                        traits[route.to].append(of_value(body) + (tick << 20))
                    if route.sender in traits:
                        traits[route.sender].append(~of_value(body) - (tick << 20))
        ranks = [
            (role in state.roles.away, self._orbit(position, states[role]), sorted(traits[role]))
            for position, role in enumerate(self.group)
        ]
        renaming, swaps, known = self._renaming(
            tuple(sorted(range(len(ranks)), key=ranks.__getitem__))
        )
        numbers = {}
        for role, own in states.items():
            if own.number not in known:
                name, image = role, own
                for swap in swaps:
                    name, image = self._swaps[swap].get(name, name), self._image(swap, name, image)
                known[own.number] = image.number
            numbers[renaming.roles.get(role, role)] = known[own.number]
        return renaming, [numbers[role] for role in states]

    def _orbit(self, position: int, own: RoleState) -> int:
        """The number of its state, were it the first of the group."""
        if own.number not in self._orbits:
            image = own
            for swap in range(position - 1, -1, -1):
                image = self._image(swap, self.group[swap + 1], image)
            self._orbits[own.number] = image.number
        return self._orbits[own.number]

    def _renaming(self, order: tuple[int, ...]) -> tuple[Renaming, list[int], dict[int, int]]:
        """It moves the role at `order[n]` to position n, as a series of swaps of neighbours."""
        if order not in self._renamings:
            goals, swaps = [order.index(position) for position in range(len(order))], []
            roles = {role: self.group[goal] for role, goal in zip(self.group, goals, strict=True)}
            while goals != sorted(goals):
                swap = next(n for n, (a, b) in enumerate(pairwise(goals)) if a > b)
                goals[swap : swap + 2] = goals[swap + 1], goals[swap]
                swaps.append(swap)
            self._renamings[order] = (Renaming(roles), swaps, {})
        return self._renamings[order]
