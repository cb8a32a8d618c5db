"""Values between Worldline's processes, which need not have the same classes.

They go as msgpack. Reading them calls none of the sender's code.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from enum import Enum, Flag
from types import SimpleNamespace
from typing import Any

import msgpack

from worldline.model.errors import InputError
from worldline.model.values import ATOMS, MAX_DEPTH, check_value, is_body

MAX_BASES = 32
_MAX_NESTING = MAX_DEPTH + 8  # A body is inside an effect or an input.
_AS_THEY_ARE = frozenset(ATOMS) - {int}
_COLLECTIONS: dict[str, Any] = {
    "tuple": tuple,
    "list": list,
    "frozenset": frozenset,
    "set": set,
    "deque": deque,
}
OWN_BODIES = (
    "worldline.model.segments",
    "worldline.check.operations",
    "worldline.machine.process",
)


class NotPlain(Exception):
    pass


def pack(message: object) -> bytes:
    return bytes(msgpack.packb(message, unicode_errors="surrogatepass"))


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, unicode_errors="surrogatepass")


def loaded_class(module: str, name: str) -> type | None:
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


class Codec:
    """Where the reader lacks a class, one with the same names stands in for it."""

    is_exact = False  # Whether it refuses a subclass of a tuple or a frozenset that it cannot name.

    def __init__(self, known: Mapping[str, type] | None = None) -> None:
        """`known` has classes that stand for any others of their qualified names."""
        self._known = known or {}

    def name(self, cls: Any) -> list[str]:
        if "_stands_for" in getattr(cls, "__dict__", ()):
            return list(cls._stands_for)
        return [self.module_name(cls.__module__), cls.__qualname__]

    def module_name(self, module: str) -> str:
        return module

    def find(self, module: str, name: str) -> type | None:
        if module.partition(".")[0] in sys.stdlib_module_names:  # Such as http's statuses.
            importlib.import_module(module)
        return self._known.get(name) or loaded_class(module, name)

    def encode(self, value: Any, objects: bool = False, within: tuple[Any, ...] = ()) -> Any:
        """With `objects`, an instance goes as its attributes, and what cannot go becomes None."""
        cls: Any = type(value)
        if cls in ATOMS:
            return ["int", hex(value)] if cls is int and abs(value) >= 1 << 63 else value
        if isinstance(value, Enum):
            return ["enum", *self.name(cls), value.name, self._value_of(value)]
        if len(within) < _MAX_NESTING and not (objects and any(x is value for x in within)):
            inner = (*within, value)

            def each(item: Any) -> Any:
                return item if type(item) in _AS_THEY_ARE else self.encode(item, objects, inner)

            if is_body(value):
                fields = _field_names(cls)
                return [
                    "body",
                    *self.name(cls),
                    {name: each(getattr(value, name)) for name in fields},
                    [self.name(base) for base in cls.__mro__[1:-1]],
                    None
                    if "subject" in cls.__dataclass_fields__
                    else each(getattr(value, "subject", None)),
                ]
            if isinstance(value, tuple) and hasattr(cls, "_fields"):
                return ["record", *self.name(cls), [each(item) for item in value]]
            if cls is dict or (objects and isinstance(value, dict)):
                return ["dict", [[each(k), each(v)] for k, v in value.items()]]
            if cls in _COLLECTIONS.values():
                return [cls.__name__, [each(item) for item in value]]
            if isinstance(value, tuple | frozenset) and not self.is_exact:
                return ["tuple" if isinstance(value, tuple) else "frozenset", [*map(each, value)]]
            if objects and not callable(value) and self.find(*self.name(cls)):
                state = getattr(value, "__dict__", None) or {
                    n: getattr(value, n, None) for n in getattr(cls, "__slots__", ())
                }
                return [
                    "object",
                    *self.name(cls),
                    {name: each(item) for name, item in state.items()},
                ]
        if objects:
            return None
        raise NotPlain(cls.__name__)

    def _value_of(self, member: Enum) -> Any:
        """For a reader that lacks the enum. None unless a body could hold it."""
        try:
            check_value(member.value, "an enum")
            return self.encode(member.value)
        except (InputError, NotPlain):
            return None

    def decode(self, data: Any) -> Any:
        if type(data) in ATOMS:
            return data
        tag, *rest = data
        if tag == "int":
            return int(rest[0], 16)
        if tag == "dict":
            return {self.decode(key): self.decode(value) for key, value in rest[0]}
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](map(self.decode, rest[0]))
        cls = self.find(rest[0], rest[1])
        if tag == "enum":
            return _member(cls, rest[0], rest[1], rest[2], self.decode(rest[3]))
        if tag == "record":
            known = cls if cls and issubclass(cls, tuple) else tuple
            return tuple.__new__(known, map(self.decode, rest[2]))
        state = {name: self.decode(value) for name, value in rest[2].items()}
        if tag != "body":
            return SimpleNamespace(**state) if cls is None else _instance(cls, state)
        if not (cls and dataclasses.is_dataclass(cls) and _field_names(cls) == list(state)):
            bases = [self.find(*name) or _named_base(*name) for name in rest[3][:MAX_BASES]]
            cls = _body(rest[0], rest[1], tuple(state), _most_derived((cls, *bases)))
        if rest[4] is not None and not hasattr(cls, "subject"):  # The sender's is a property.
            state["subject"] = self.decode(rest[4])
        return _instance(cls, state)


class ProgramCodec(Codec):
    """A command's own. It imports a file beside the scenario by its plain name, or runs it."""

    def find(self, module: str, name: str) -> type | None:
        plain = module.partition(".")[2]
        return (
            super().find(module, name)
            or loaded_class(plain, name)
            or loaded_class("__main__", name)
        )


@functools.lru_cache(maxsize=1024)
def _field_names(cls: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(cls)]


def _instance(cls: type, state: dict[str, Any]) -> Any:
    instance: object = object.__new__(cls)
    for name, value in state.items():
        if name.startswith("__") or isinstance(getattr(cls, name, None), property):
            raise ValueError(f"an attribute named {name!r}")
        if hasattr(instance, "__dict__") or hasattr(cls, name):
            object.__setattr__(instance, name, value)
    return instance


def _member(cls: type | None, module: str, name: str, member: str | None, value: Any) -> Enum:
    if cls is not None and issubclass(cls, Enum):
        if member in cls.__members__:
            return cls[str(member)]
        if issubclass(cls, Flag) and type(value) is int:
            return cls(value)
    return _enum(module, name, str(member or value), value)


@functools.lru_cache(maxsize=1024)
def _named_base(module: str, name: str) -> type:
    """Stands for a base class, so that a filter which names it still matches."""
    return type(name.rpartition(".")[2], (), {"_stands_for": (module, name)})


def _most_derived(classes: Iterable[Any]) -> tuple[type, ...]:
    found = [cls for cls in classes if cls is not None]
    return tuple([c for c in found if not any(x is not c and issubclass(x, c) for x in found)])


@functools.lru_cache(maxsize=1024)
def _body(module: str, name: str, fields: tuple[str, ...], bases: tuple[type, ...]) -> type:
    """Stands for a body that only the sender declares so. It is an instance of each of its
    bases that this side knows, so an invariant takes it as it would in a plain search."""
    names, own = {"_stands_for": (module, name)}, name.rpartition(".")[2]
    made = dataclasses.make_dataclass(own, fields, frozen=True, namespace=names)
    return type(own, (made, *bases), names) if bases else made


@functools.lru_cache(maxsize=1024)
def _enum(module: str, name: str, member: str, value: Any) -> Enum:
    make: Any = Enum
    cls = make(name.rpartition(".")[2], {member: value})
    cls._stands_for = (module, name)
    found: Enum = cls[member]
    return found
