"""Snapshots: a world between two ticks, from which any number of branches can fork."""

from __future__ import annotations

import bisect
from collections import OrderedDict
from collections.abc import Container, Iterable, Sequence
from operator import itemgetter
from typing import Any

from worldline.api.context import Port
from worldline.api.world import Plan
from worldline.hosts.handlers import Handlers, Rebirth
from worldline.kernel.kernel import Kernel
from worldline.kernel.state import State
from worldline.memory.copying import Copier
from worldline.memory.layouts import Uncaptured
from worldline.model.interventions import Intervention, Schedule
from worldline.model.targets import FOREVER

CACHE_BYTES = 64 << 20
_BYTES_IN_ENTRY, _BYTES_IN_REFERENCE, _BYTES_IN_STREAM = 50, 16, 25_000


class Snapshot:
    """A copy of a world. Making one raises Uncaptured if a role cannot be copied exactly."""

    def __init__(self, state: State, roles: list[tuple[Any, Port]], fixed: Container[int]) -> None:
        self._state, self._fixed = state.copy(), fixed
        copier = Copier(fixed)
        self._roles = [(copier.copy(role), port.copy()) for role, port in roles]
        ports = [port for _, port in roles]
        self.size_bytes = (
            _BYTES_IN_ENTRY * (state.size() + sum(8 + len(port.stored) for port in ports))
            + _BYTES_IN_REFERENCE * (copier.size + sum(len(port.received) for port in ports) // 2)
            + _BYTES_IN_STREAM * sum(port.stream is not None for port in ports)
        )

    @classmethod
    def of_plan(cls, plan: Plan, fixed: Container[int]) -> Snapshot:
        roles = [(role, Port(name)) for name, role in plan.roles.items()]
        return cls(Kernel.of(plan).state, roles, fixed)

    @classmethod
    def of_world(cls, kernel: Kernel, fixed: Container[int]) -> Snapshot:
        if kernel.state.roles.stopped:
            raise Uncaptured("a handler that has stopped in the middle")
        hosts = (host for host in kernel.hosts.values() if isinstance(host, Handlers))
        return cls(kernel.state, [(host.role, host.port) for host in hosts], fixed)

    def fork(self, rebirth: Rebirth) -> Kernel:
        state, copier = self._state.copy(), Copier(self._fixed)
        for role, port in self._roles:
            state.hosts[port.name] = Handlers(copier.copy(role), port.copy(), rebirth)
        return Kernel(state)


def _key(applied: Iterable[Intervention]) -> Any:
    """A key for the cache. It uses `repr` to tell an amount of 1 from True."""
    return tuple([(each.kind, each.target, repr(each.amount)) for each in applied])


class Snapshots:
    """A cache, by the interventions applied so far and then by tick. The least used go first."""

    def __init__(self) -> None:
        self._by_schedule: OrderedDict[Any, list[tuple[int, Snapshot]]] = OrderedDict()
        self._cached_bytes = 0

    def nearest(self, schedule: Schedule, ticks: Sequence[int]) -> tuple[int, Snapshot] | None:
        """The latest snapshot that this world passes through, and how much of it is applied."""
        whole, first = _key(schedule), FOREVER
        for done in range(len(ticks) - 1, -1, -1):
            if (first := min(first, ticks[done])) < 0:
                break
            if (taken := self._by_schedule.get(whole[:done])) is not None:
                if at := bisect.bisect_right(taken, first, key=itemgetter(0)):
                    self._by_schedule.move_to_end(whole[:done])
                    return done, taken[at - 1][1]
        return None

    def has(self, applied: Iterable[Intervention], tick: int) -> bool:
        return any(at == tick for at, _ in self._by_schedule.get(_key(applied), ()))

    def add(self, applied: Iterable[Intervention], tick: int, snapshot: Snapshot) -> None:
        key = _key(applied)
        bisect.insort(self._by_schedule.setdefault(key, []), (tick, snapshot), key=itemgetter(0))
        self._by_schedule.move_to_end(key)
        self._cached_bytes += snapshot.size_bytes
        while self._cached_bytes > CACHE_BYTES:
            oldest, group = next(iter(self._by_schedule.items()))
            self._cached_bytes -= group.pop(len(group) // 2)[1].size_bytes
            if not group:
                del self._by_schedule[oldest]
