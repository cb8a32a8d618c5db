"""Snapshots: a world between two ticks, from which any number of branches can fork."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

from worldline.sim.context import Stream
from worldline.sim.kernel import Kernel

_NODE_VALUES = ("status", "back_at", "skew", "forgotten")
_NODE_STORES = ("backlog", "timers", "stored", "durable", "received")
_KERNEL_VALUES = ("order", "steps")
_KERNEL_STORES = ("log", "facts", "decided", "counts", "reads", "applied")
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
            (_take(node, _NODE_VALUES, _NODE_STORES), node.stream and node.stream.getstate())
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
