"""Stating what must hold: safety, liveness and reachability."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from worldline.api.trace import Trace
from worldline.model.errors import misuse

Check = Callable[[Trace], Any]


@dataclass(frozen=True)
class Invariant:
    name: str
    mode: str  # "always", "eventually" or "sometimes"
    check: Check

    def __call__(self, trace: Trace) -> Any:
        return self.check(trace)


def _decorator(mode: str, word: str, name: str) -> Callable[[Check], Invariant]:
    if not isinstance(name, str) or not name:
        raise misuse(f'give it a name: @wl.{word}("charge.once").')
    return lambda check: Invariant(name, mode, check)


def invariant(name: str) -> Callable[[Check], Invariant]:
    """Must hold of every world's finished trace."""
    return _decorator("always", "invariant", name)


def eventually(name: str) -> Callable[[Check], Invariant]:
    """Must hold by the stop. If it does not while a fault is still in effect, that is UNKNOWN."""
    return _decorator("eventually", "eventually", name)


def sometimes(name: str) -> Callable[[Check], Invariant]:
    """Must hold in at least one world of the search."""
    return _decorator("sometimes", "sometimes", name)
