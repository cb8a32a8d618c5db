"""Merging states that differ only in which of several identical roles did what.

Nothing is assumed of the code. Each cached transition is run again with two of the roles swapped,
and must do the same with those two swapped. That defines the image of every role's state, and by
induction the future of a renamed state is the renamed future.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from worldline.hosts.cached import Cache, CachedHost, Call, Transition
from worldline.kernel.kernel import Kernel
from worldline.kernel.keys import Renaming
from worldline.kernel.state import State
from worldline.model.errors import Abandon
from worldline.model.targets import TickTarget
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
        cuts = {frozenset(fault.struck_links(TickTarget(0, fault.kind, who))) for who in spots}
        cuts.add(frozenset(() if spots else fault.links or ()))
        named = [role for role in swap if role in fault.named_roles()]
        if (
            set(map(swapped, cuts)) != cuts
            or len(named) == 1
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


class _Moment:
    """Stands in for the kernel while a handler is run again."""

    may_run, now = True, 0

    def __init__(self, clock: int) -> None:
        self._clock = clock

    def catch_up(self) -> None:
        pass

    def clock_of(self, role: str, tick: int) -> int:
        return self._clock

    def recalled(self, role: str, reads: int) -> Any:
        return 0, 0

    def receipts(self, role: str) -> Sequence[Any]:
        return ()

    def require(self, role: str, reads: int) -> None:
        if reads & Cache.PAST:
            raise Asymmetric


class Symmetry:
    def __init__(self, group: list[str], cache: Cache, interruptible: frozenset[str]) -> None:
        """A fault can fall between an `interruptible` role's outputs, so their order counts."""
        self.group, self._cache, self._interruptible = group, cache, interruptible
        self._swaps = [{a: b, b: a} for a, b in pairwise(group)]
        self._images: list[dict[int, CachedHost]] = [{} for _ in self._swaps]
        self._orbits: dict[int, int] = {}
        self._renamings: dict[tuple[int, ...], tuple[Renaming, list[int], dict[int, int]]] = {}
        cache.unchecked = []

    def _image(self, swap: int, role: str, host: CachedHost) -> CachedHost:
        """A state that no transition has led to is the declared one, with some disk."""
        if host.memory is self._cache.declared[role]:
            other = self._cache.declared[self._swaps[swap].get(role, role)]
            return self._images[swap].setdefault(
                host.number, self._cache.host(other, host.stored, None)
            )
        return self._images[swap][host.number]

    def check(self) -> None:
        """Raises Asymmetric, unless every new transition has its mirror image."""
        unchecked = self._cache.unchecked
        for host, call, transition in unchecked or ():  # It grows by the images.
            for swap in range(len(self._swaps)):
                self._mirror(swap, host, call, transition)
        if unchecked:
            unchecked.clear()

    def _mirror(self, swap: int, host: CachedHost, call: Call, transition: Transition) -> None:
        names, role, peer = self._swaps[swap], call.given.role, call.given.peer
        given = call.given._replace(role=names.get(role, role), peer=names.get(peer, peer))
        image = self._image(swap, role, host).transition(_Moment(call.clock), given, call.picks)
        after = transition.after
        if after.memory is self._cache.declared[role]:
            self._image(swap, role, after)
        if (
            self._images[swap].setdefault(after.number, image.after) is not image.after
            or after.stream is not None
            or transition.raised
            or image.raised
            or self._effects(transition, role, names) != self._effects(image, given.role, {})
        ):
            raise Asymmetric

    def _effects(self, transition: Transition, role: str, names: dict[str, str]) -> Any:
        sends: list[tuple[str, int]] = []
        rest: list[Any] = []
        values = self._cache.names
        for effect, (_, *arguments) in transition.effects:
            if effect is Kernel.send:
                sent = (names.get(arguments[0], arguments[0]), values.of_value(arguments[1]))
                (rest if role in self._interruptible else sends).append(sent)
            elif effect is Kernel.write:
                key, data = arguments
                rest.append((values.of_value(key), data and values.of_data(data)))
            elif effect is Kernel.decide and role in self.group:
                raise Asymmetric  # An invariant can see who decided.
            else:
                rest.append((effect, values.of_value(tuple(arguments))))
        return sorted(sends), rest

    def canonical(self, state: State, hosts: dict[str, CachedHost]) -> tuple[Renaming, list[int]]:
        """A renaming that sorts the identical roles by their state; and the hosts under it."""
        self.check()
        traits: dict[str, list[int]] = {role: [] for role in self.group}
        of_value = self._cache.names.of_value
        for tick, entries in state.agenda.items():
            for entry in entries:
                if len(entry) > 5:  # Only a message has as many fields.
                    route = entry[2]
                    if route.to in traits:
                        traits[route.to].append(of_value(entry[3]) + (tick << 20))
                    if route.sender in traits:
                        traits[route.sender].append(~of_value(entry[3]) - (tick << 20))
        ranks = [
            (role in state.away, self._orbit(position, hosts[role]), sorted(traits[role]))
            for position, role in enumerate(self.group)
        ]
        renaming, swaps, known = self._renaming(
            tuple(sorted(range(len(ranks)), key=ranks.__getitem__))
        )
        numbers = {}
        for role, host in hosts.items():
            if host.number not in known:
                name, image = role, host
                for swap in swaps:
                    name, image = self._swaps[swap].get(name, name), self._image(swap, name, image)
                known[host.number] = image.number
            numbers[renaming.roles.get(role, role)] = known[host.number]
        return renaming, [numbers[role] for role in hosts]

    def _orbit(self, position: int, host: CachedHost) -> int:
        """The number of its state, were it the first of the group."""
        if host.number not in self._orbits:
            image = host
            for swap in range(position - 1, -1, -1):
                image = self._image(swap, self.group[swap + 1], image)
            self._orbits[host.number] = image.number
        return self._orbits[host.number]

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
