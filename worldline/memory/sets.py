"""Reads and restores the order of a set, which is part of its state.

Two equal sets of ints can iterate in different orders in every process, because the order
follows from the slots of the hash table. A set of strings has another order under each hash seed,
so no deterministic scenario depends on it, and the determinism check looks for one that does.
"""

from __future__ import annotations

import ctypes
import dataclasses
import sys
from collections.abc import Iterable, Sequence
from datetime import timedelta
from decimal import Decimal
from enum import Enum
from types import FunctionType
from typing import Any

from worldline.memory.origins import is_generated

_WORD = ctypes.sizeof(ctypes.c_ssize_t)


class _Header(ctypes.Structure):
    """The fields of CPython's PySetObject that follow the object header (`cpython/setobject.h`)."""

    _fields_ = tuple(
        (name, ctypes.c_ssize_t) for name in ("fill", "used", "mask", "table", "hash", "finger")
    )


def table_of(members: set[Any] | frozenset[Any]) -> bytes:
    """The hash in each slot, with -1 where a member was removed, and where `pop` looks next."""
    header = _Header.from_address(id(members) + object.__basicsize__)
    entries = memoryview(ctypes.string_at(header.table, 2 * _WORD * (header.mask + 1))).cast("P")
    return entries[1::2].tobytes() + int(header.finger).to_bytes(_WORD)


UNUSED_TABLE = table_of(set())
_NUMERIC_HASHES = tuple(cls.__hash__ for cls in (int, float, complex, Decimal, timedelta))


def has_stable_hash(value: Any) -> bool:
    """Whether its hash is the same in every process."""
    method: Any = type(value).__hash__
    if method in _NUMERIC_HASHES:
        return True
    if value is None:
        return sys.version_info >= (3, 12)  # Until then, it is hashed by its address.
    if type(value) is range:  # A short one is hashed as a tuple with None in it.
        return bool(value[1:]) or has_stable_hash(None)
    if type(value) is slice:
        return has_stable_hash((value.start, value.stop, value.step))
    if sys.version_info >= (3, 15) and method is frozendict.__hash__:
        return all(map(has_stable_hash, frozendict.items(value)))
    if method is tuple.__hash__ or method is frozenset.__hash__:
        return all(map(has_stable_hash, value))
    if type(method) is not FunctionType or method is Enum.__hash__:
        return False
    if is_generated(method):
        hashed = (f for f in dataclasses.fields(value) if (f.compare if f.hash is None else f.hash))
        return all(has_stable_hash(getattr(value, field.name)) for field in hashed)
    return True


def stable_order(members: set[Any] | frozenset[Any]) -> bytes | tuple[int, ...]:
    """As much of a set's order as is the same in every process."""
    stable = [member for member in members if has_stable_hash(member)]
    return table_of(members) if len(stable) == len(members) else tuple(map(hash, stable))


def refill(target: set[Any], members: Sequence[Any], order: Any) -> bool:
    """Give a set these members. False if no usual way of adding them gives that order too."""
    ways: list[Iterable[Any]] = [members]
    if order:
        ways += [set(members), sorted(members, key=hash), members[::-1]]
    for way in ways:
        set.clear(target)
        set.update(target, way)
        if stable_order(target) == order:
            return True
    return False
