"""Canonical text for any state, such that equal text means equal behaviour.

A pickle will not do: its bytes depend on string identity and on the hash seed, so the
search would merge different worlds in different processes.
"""

from __future__ import annotations

import functools
import hashlib
import pickle
from collections.abc import Collection
from enum import Enum
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from worldline.model.values import ATOMS, is_body, show
from worldline.sim.hosted import Hosted
from worldline.sim.node import Node

MAX_PARTS = 5_000  # Past this, comparing states costs more than the worlds that it saves.
_DEFAULT_GETSTATE: Any = object.__getstate__
_HEAP_TYPE = 1 << 9  # Py_TPFLAGS_HEAPTYPE: not set on list, dict and the like.
WHOLE = "*"  # Stands for every attribute, of a role that cannot be taken apart.

STREAM = "ctx.random"  # No attribute has this name.


class Opaque(Exception):
    """The state is too large, or holds something that cannot be compared."""


class _Writer:
    def __init__(self, skip: Collection[int], room: int) -> None:
        self.skip, self.room = skip, room
        self.seen: dict[int, tuple[int, Any]] = {}  # Holds each object, so that ids stay unique.

    def items(self, values: Collection[Any]) -> list[str]:
        self.room -= len(values)
        if self.room < 0:
            raise Opaque
        return [repr(v) if type(v) in ATOMS else self.text(v) for v in values]

    def text(self, value: Any) -> str:
        cls = type(value)
        if cls in ATOMS:
            return repr(value)
        if cls is tuple:
            return f"({','.join(self.items(value))})"
        if cls is frozenset:
            return f"f{{{self.unordered(value)}}}"
        if id(value) in self.skip:
            return "?"
        if is_body(value) and hasattr(value, "__dict__"):
            return f"{cls.__qualname__}({','.join(self.items(vars(value).values()))})"
        if isinstance(value, Enum):
            return f"{cls.__qualname__}.{value.name or value.value}"
        if isinstance(value, type | ModuleType):
            return str(getattr(value, "__qualname__", value.__name__))
        if cls is FunctionType and not value.__closure__:
            return (
                f"{value.__qualname__}@{value.__code__.co_firstlineno}:{value.__code__.co_code!r}"
            )
        if cls is BuiltinFunctionType and isinstance(value.__self__, ModuleType):
            return str(value.__qualname__)
        if id(value) in self.seen:  # Two names for one list behave unlike two equal lists.
            return f"&{self.seen[id(value)][0]}"
        self.seen[id(value)] = (len(self.seen), value)
        if cls is list:
            return f"[{','.join(self.items(value))}]"
        if cls is dict:
            return f"{{{','.join(self.items(value))}:{','.join(self.items(value.values()))}}}"
        if cls is set:
            return f"{{{self.unordered(value)}}}"
        return self.instance(value)

    def unordered(self, values: Collection[Any]) -> str:
        before = len(self.seen)
        texts = sorted(self.items(values))
        if len(self.seen) != before:  # Mutable members would be numbered in hash order.
            raise Opaque
        return ",".join(texts)

    def instance(self, value: Any) -> str:
        try:
            recipe = value.__reduce_ex__(4)
        except Exception:
            raise Opaque from None
        if isinstance(recipe, str):
            return recipe
        state = [*recipe[1:3], *(list(rest or ()) for rest in recipe[3:5])]
        if type(value).__getstate__ is not _DEFAULT_GETSTATE:  # It may leave things out.
            state.append(dict(getattr(value, "__dict__", {})))
        return f"<{type(value).__qualname__} {','.join(self.items(state))}>"


def fingerprint(value: Any, skip: Collection[int] = (), room: int = MAX_PARTS) -> str:
    """Raises Opaque. Objects whose ids are in `skip` are left out."""
    try:
        return _Writer(skip, room).text(value)
    except (RecursionError, ValueError):  # An int may be too long to print.
        raise Opaque from None


def short(text: str) -> bytes:
    return hashlib.blake2b(text.encode("utf-8", "backslashreplace"), digest_size=16).digest()


@functools.lru_cache(maxsize=256)
def _is_plain(cls: type) -> bool:
    """Whether all of an instance's state is in its __dict__."""
    bases = cls.__mro__[:-1]
    return (
        bool(bases)
        and all(base.__flags__ & _HEAP_TYPE and not vars(base).get("__slots__") for base in bases)
        and "__dict__" in dir(cls)
    )


def role_prints(node: Node) -> tuple[dict[str, str], int]:
    """Each attribute of a role, and its random stream; and the work that took."""
    writer = _Writer((), MAX_PARTS)
    role = node.role
    if isinstance(role, Hosted):
        raise Opaque
    try:
        if _is_plain(role.__class__):
            writer.seen[id(role)] = (0, role)
            prints = dict(zip(vars(role), writer.items(vars(role).values()), strict=True))
        else:
            prints = {WHOLE: writer.text(role)}
    except (RecursionError, ValueError):  # An int may be too long to print.
        raise Opaque from None
    if node.stream is not None:
        prints[STREAM] = hashlib.blake2b(pickle.dumps(node.stream.getstate()[1:])).hexdigest()[:32]
    return prints, MAX_PARTS - writer.room


def exact_print(value: Any) -> bytes:
    """Unlike `show`, it tells a named tuple from a plain one. Raises Opaque."""
    return short(fingerprint(value))


def body_print(body: Any, cache: dict[int, tuple[str, Any]]) -> str:
    known = cache.get(id(body))
    if known is None:
        known = cache[id(body)] = (show(body), body)
    return known[0]
