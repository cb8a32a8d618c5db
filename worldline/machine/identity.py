"""Gives each object that hashes by its address a hash that is the same in every run.

A set of such objects then has one order. The hash comes from the name of the object's class, and
from how many of that class its process had hashed before it.

An object must keep its hash for life, and may outlive its world. So unlike the other patches this
one is never undone, and an object that was a key before it was applied keeps the hash that it had.
"""

from __future__ import annotations

import asyncio
import ctypes
import functools
import gc
import sys
import weakref
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from types import FunctionType, MethodType
from typing import Any
from zlib import crc32

from worldline.machine.ambient import is_importing, state
from worldline.machine.native import Attributes, Change
from worldline.model.assumptions import OBJECT_ORDER
from worldline.model.values import ATOMS

_by_address: Any = object.__hash__
_C_CLASSES = (FunctionType, asyncio.Future, asyncio.Task)
_IS_HEAP_TYPE, _IS_IMMUTABLE = 1 << 9, 1 << 8
_MAX_HELD_OUTSIDE = 10_000


class _Watch(weakref.ref[Any]):
    __slots__ = ("key",)
    key: int


class _Hashes:
    def __init__(self) -> None:
        self.known: dict[int, int] = {}  # By id.
        self._watches: dict[int, _Watch] = {}
        self._held: dict[int, object] = {}  # Those that cannot be watched, so that no id is reused.
        self._sweeps_at = _MAX_HELD_OUTSIDE
        self._outside, self._in_world = Counter[Hashable](), Counter[Hashable]()

    def of(self, value: Any) -> int:
        return self.known.get(id(value)) or self._first_use(value)

    def _first_use(self, value: Any) -> int:
        cls = type(value)
        if issubclass(cls, type) or (not cls.__weakrefoffset__ and hasattr(cls, "__del__")):
            return int(_by_address(value))
        if state.thread is None or is_importing():  # Another run may skip this code.
            if len(self._held) > self._sweeps_at:
                self._sweep()
            return self.number(value, self._outside)
        process = state.thread.process
        found = self.number(value, self._in_world, process.name)
        if self._in_world[process.name, _kind(value)] == 2 and not _is_standard(value):
            process.note(OBJECT_ORDER)
        return found

    def number(self, value: Any, counts: Counter[Hashable], owner: str = "") -> int:
        kind = _kind(value)
        count = counts[owner, kind] = counts[owner, kind] + 1
        return self.keep(value, crc32(kind.encode(errors="replace")) + count)

    def keep(self, value: Any, hashed: int) -> int:
        key = id(value)
        if type(value).__weakrefoffset__:
            watch = self._watches[key] = _Watch(value, self._forget)
            watch.key = key
        else:
            self._held[key] = value
        return self.known.setdefault(key, hashed)

    def _forget(self, watch: _Watch) -> None:
        del self.known[watch.key], self._watches[watch.key]

    def _sweep(self) -> None:
        """Let go of the objects that nothing else refers to."""
        for key in [key for key in self._held if sys.getrefcount(self._held[key]) <= 2]:
            del self.known[key], self._held[key]
        self._sweeps_at = 2 * len(self._held) + _MAX_HELD_OUTSIDE

    def apply(self) -> None:
        pass

    def undo(self) -> None:
        self._in_world.clear()
        self._sweep()


_hashes = _Hashes()


def _kind(value: Any) -> str:
    return value.__qualname__ if type(value) is FunctionType else type(value).__qualname__


def _is_standard(value: Any) -> bool:
    module = value.__module__ if type(value) is FunctionType else type(value).__module__
    return str(module).partition(".")[0].lstrip("_") in (*sys.stdlib_module_names, "worldline")


def _hashes_by_identity(cls: type) -> bool:
    is_in_python = cls.__flags__ & (_IS_HEAP_TYPE | _IS_IMMUTABLE) == _IS_HEAP_TYPE
    owner = next((base for base in cls.__mro__ if "__hash__" in vars(base)), None)
    return owner is object and (is_in_python or cls in _C_CLASSES) and not issubclass(cls, type)


def _all_classes() -> Iterable[type]:
    found: dict[int, type] = {}
    queue: list[type] = [object]
    while queue:
        subclasses: list[type] = type.__subclasses__(queue.pop())
        new = {id(cls): cls for cls in subclasses if id(cls) not in found}
        found |= new
        queue += new.values()
    return found.values()


def _hashed_so_far() -> Iterator[object]:
    """The objects whose addresses may have gone into a hash that is stored."""
    gc.unfreeze()
    queue: list[Any] = []
    for each in gc.get_objects():
        if issubclass(type(each), dict):
            queue += [key for key in dict.keys(each) if type(key) is not str]
        elif issubclass(type(each), set | frozenset):
            queue += gc.get_referents(each)
        elif issubclass(type(each), weakref.ref):
            queue.append(each)
    seen: dict[int, object] = {}
    while queue:
        key = queue.pop()
        cls: Any = type(key)
        if cls in ATOMS or id(key) in seen or issubclass(cls, type):
            continue
        seen[id(key)] = key
        if cls is MethodType:
            yield key.__self__
            queue.append(key.__func__)
        elif issubclass(cls, weakref.ref):
            queue.append(weakref.ref.__call__(key))
        else:
            if cls not in (tuple, frozenset, dict, list):
                yield key
            if cls.__hash__ is not _by_address:  # It may hash its parts.
                queue += gc.get_referents(key)


@functools.cache
def _patch_classes() -> None:
    of = _hashes.of
    classes = [cls for cls in _all_classes() if _hashes_by_identity(cls)]
    for key in [*_hashed_so_far()]:
        if id(key) not in _hashes.known and not isinstance(key, type):
            _hashes.keep(key, _by_address(key))

    # Unlike a function, this wrapper does not pass for a `__hash__` that somebody wrote.
    @functools.lru_cache(maxsize=0)
    def __hash__(value: object) -> int:
        return of(value)

    def of_method(method: MethodType) -> int:
        return of(method.__self__) ^ hash(method.__func__)

    Attributes(object, __hash__=__hash__).apply()  # A class that is made later finds it here.
    Attributes(MethodType, __hash__=of_method).apply()
    sample = type("Sample", (), {"__hash__": of_method})
    by_name = _hash_slot(sample).value
    for cls in (MethodType, *classes):
        if not str(vars(cls).get("__module__")).startswith("worldline."):
            _hash_slot(cls).value = by_name


def _hash_slot(cls: type) -> ctypes.c_void_p:
    """Its `tp_hash`: see `cpython/object.h`."""
    offset = object.__basicsize__ + 13 * ctypes.sizeof(ctypes.c_void_p)
    return ctypes.c_void_p.from_address(id(cls) + offset)


def install(own: Iterable[object]) -> None:
    """The user's `own` objects outlast each world, so their hashes must depend on none."""
    _patch_classes()
    counts = Counter[Hashable]()
    for value in own:
        if id(value) not in _hashes.known and _hashes_by_identity(type(value)):
            _hashes.number(value, counts)


def changes() -> list[Change]:
    return [_hashes]
