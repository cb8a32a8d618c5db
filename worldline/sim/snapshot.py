"""Snapshots: a world between two ticks, from which any number of branches can fork."""

from __future__ import annotations

import bisect
import pickle
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from worldline.model.interventions import Schedule
from worldline.sim.context import Stream
from worldline.sim.kernel import Kernel

CACHE_BYTES = 96 << 20

_NODE_VALUES = ("status", "back_at", "skew", "forgotten")
_NODE_STORES = ("backlog", "timers", "stored", "durable", "received")
_KERNEL_VALUES = ("order", "steps")
_KERNEL_STORES = ("log", "facts", "decided", "counts", "applied")
_NETWORK_STORES = ("cuts", "parked", "joined", "passed", "early")


def dump(value: Any) -> bytes | None:
    """A pickle of `value`, or None if it cannot be copied."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:  # A user's __getstate__ or __reduce__ may raise anything.
        return None


def _take(owner: Any, values: tuple[str, ...], stores: tuple[str, ...]) -> tuple[Any, Any]:
    state = vars(owner)
    return {k: state[k] for k in values}, [(k, state[k].copy()) for k in stores if state[k]]


def _give(owner: Any, taken: tuple[Any, Any]) -> None:
    for name, value in taken[0].items():
        setattr(owner, name, value)
    for name, store in taken[1]:
        setattr(owner, name, store.copy())


class Snapshot:
    """Only the roles are pickled. All else is immutable, or a flat store of immutables."""

    def __init__(self, kernel: Kernel, roles: bytes) -> None:
        self.plan, self.now, self.roles = kernel.plan, kernel.now, roles
        self.agenda = [entry for entry in kernel.clock.agenda() if entry[2][0] != "fault"]
        self.kernel = _take(kernel, _KERNEL_VALUES, _KERNEL_STORES)
        self.network = _take(kernel.network, (), _NETWORK_STORES)
        self.nodes = [
            (_take(node, _NODE_VALUES, _NODE_STORES), node.stream.getstate() if node.stream else ())
            for node in kernel.nodes.values()
        ]
        streams = sum(node.stream is not None for node in kernel.nodes.values())
        stores = 24 * len(kernel.log) + 40 * len(kernel.counts) + 100 * len(self.agenda)
        self.size_bytes = len(roles) + stores + 1000 * len(self.nodes) + 25_000 * streams

    def fork(self, reborn: Callable[[str], Any]) -> tuple[Kernel, Any]:
        """A new kernel, and the copy of whatever was pickled beside the roles."""
        roles, beside = pickle.loads(self.roles)
        kernel = Kernel(self.plan, roles, reborn, self.now)
        _give(kernel, self.kernel)
        _give(kernel.network, self.network)
        for node, (taken, stream) in zip(kernel.nodes.values(), self.nodes, strict=True):
            _give(node, taken)
            if stream:
                node.stream = Stream(0)
                node.stream.setstate(stream)
        for entry in self.agenda:
            kernel.schedule(*entry)
        return kernel, beside


def snapshot(kernel: Kernel, beside: Any) -> Snapshot | None:
    """None if a role cannot be copied: the caller then replays from an earlier point."""
    roles = dump(({node.name: node.role for node in kernel.nodes.values()}, beside))
    return None if roles is None else Snapshot(kernel, roles)


class Snapshots:
    """A cache, by the interventions applied so far and then by tick. The least used go first."""

    def __init__(self) -> None:
        self._by_schedule: OrderedDict[str, list[tuple[int, Snapshot]]] = OrderedDict()
        self._cached_bytes = 0

    def nearest(self, schedule: Schedule, ticks: Sequence[int]) -> tuple[int, Snapshot] | None:
        """The latest snapshot that this world passes through, and how much of it is applied."""
        for done in range(len(schedule) - 1, -1, -1):
            if ticks[done] < 0:
                break
            key = repr(schedule[:done])
            if (taken := self._by_schedule.get(key)) is not None:
                at = bisect.bisect_right(taken, ticks[done], key=lambda pair: pair[0])
                if at:
                    self._by_schedule.move_to_end(key)
                    return done, taken[at - 1][1]
        return None

    def take(self, kernel: Kernel, tick: int, copies: Any) -> None:
        taken = snapshot(kernel, copies)
        if taken is None:
            return
        key = repr(tuple(hit for hit, _ in kernel.applied))
        bisect.insort(self._by_schedule.setdefault(key, []), (tick, taken), key=lambda p: p[0])
        self._by_schedule.move_to_end(key)
        self._cached_bytes += taken.size_bytes
        while self._cached_bytes > CACHE_BYTES:
            oldest, group = next(iter(self._by_schedule.items()))
            self._cached_bytes -= group.pop(len(group) // 2)[1].size_bytes
            if not group:
                del self._by_schedule[oldest]
