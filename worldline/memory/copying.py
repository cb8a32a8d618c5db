"""Copies a role exactly: with its aliases, its closures and the order of its sets."""

from __future__ import annotations

from collections.abc import Container
from enum import Enum
from types import FunctionType
from typing import Any

from worldline.memory.layouts import (
    MAX_DEPTH,
    VALUES,
    Layout,
    Uncaptured,
    describe_class,
    dict_of,
    is_code,
    is_constant,
    is_inert,
    layout_of,
)
from worldline.memory.origins import Origin, origin_of
from worldline.model.values import ATOMS


class Copier:
    """Objects whose ids are in `fixed` are shared with the original, as is all that is constant.

    If it is not `strict`, a set may come out in another order, and any class may be shared.
    """

    def __init__(self, fixed: Container[int], strict: bool = True) -> None:
        self.fixed, self.strict = fixed, strict
        self.size = 0  # The number of references that it has copied.
        self._copies: dict[int, Any] = {}

    def copy(self, value: Any, depth: int = 0) -> Any:
        """Raises Uncaptured."""
        cls, name = type(value), id(value)
        if cls in ATOMS or name in self.fixed:
            return value
        if name in self._copies:
            return self._copies[name]
        if depth > MAX_DEPTH:
            raise Uncaptured(f"objects nested more than {MAX_DEPTH} deep")
        if cls is list:
            copied: Any = self._copies.setdefault(name, [])
            copied += self._each(value, depth)
            return copied
        if cls is dict:
            return self._dict(value, {}, depth)
        if cls in VALUES or is_inert(value) or is_constant(value):
            return value
        if is_code(value):
            self._check_known(value)
            return value
        if (
            cls is FunctionType
            and value.__closure__ is None
            and origin_of(value) is not Origin.USER
        ):
            return value
        if id(cls) not in self.fixed:
            self._check_known(cls)
        return self._object(value, layout_of(cls), depth)

    def _check_known(self, code: Any) -> None:
        if self.strict and not isinstance(code, Enum) and origin_of(code) is not Origin.TRUSTED:
            raise Uncaptured(f"{code.__name__}, which was made or loaded as the world ran")

    def _each(self, values: Any, depth: int) -> list[Any]:
        self.size += 4 + len(values)
        return [v if type(v) in ATOMS else self.copy(v, depth + 1) for v in values]

    def _dict(self, value: dict[Any, Any], copied: dict[Any, Any], depth: int) -> dict[Any, Any]:
        self._copies[id(value)] = copied
        self.size += 8 + 3 * len(value)
        for key, item in value.items():
            if type(key) not in ATOMS:
                key = self._key(key, depth)
            copied[key] = item if type(item) in ATOMS else self.copy(item, depth + 1)
        return copied

    def _key(self, key: Any, depth: int) -> Any:
        copied = self.copy(key, depth + 1)
        if copied is not key and type(type(key).__hash__) is FunctionType:
            raise Uncaptured(f"a key that can change, {describe_class(type(key))}")
        return copied

    def _object(self, value: Any, layout: Layout, depth: int) -> Any:
        core = layout.core
        if core.blank is not None:
            copied = self._copies[id(value)] = core.blank(value)
        else:
            parts = core.parts(value)
            first = self._each(parts[:1] if type(value) is FunctionType else parts, depth)
            if id(value) in self._copies:  # It is inside one of its own parts.
                return self._copies[id(value)]
            if not layout.mutable and all(a is b for a, b in zip(first, parts, strict=True)):
                return value
            if core.make is None:
                raise Uncaptured(describe_class(type(value)))
            copied = self._copies[id(value)] = core.make(value, first)
        if layout.has_dict:
            own = dict_of(value)
            if id(own) not in self.fixed and id(own) not in self._copies:
                self._dict(own, dict_of(copied), depth)
        if layout.has_dict or layout.slots:
            layout.set_attributes(copied, self._each(layout.attributes(value), depth))
        if core.fill is not None and not layout.is_plain:
            parts = self._each(core.parts(value), depth)
            if core.fill(copied, parts, core.data(value)) is False and self.strict:
                raise Uncaptured("a set whose order a copy would not keep")
        return copied
