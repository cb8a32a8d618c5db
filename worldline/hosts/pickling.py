"""Carrying bodies between Worldline's own processes, which need not have the same classes."""

from __future__ import annotations

import dataclasses
import functools
import io
import pickle
import sys
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from worldline.model.values import field_names, is_body

Name = tuple[str, str]  # A class's module, and its name within it.


def dumps(value: Any, shared: Sequence[Any] = ()) -> bytes:
    """Objects in `shared` go as their positions in it."""
    pickler = _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.shared = {id(item): position for position, item in enumerate(shared)}
    pickler.dump(value)
    return buffer.getvalue()


def loads(data: bytes, shared: Sequence[Any] = (), known: Mapping[str, type] | None = None) -> Any:
    """A class of bodies is looked for by name in `known`, and then among what is loaded.

    If it is in neither, one with the same names stands in for it.
    """
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.shared, unpickler.known = shared, known or {}
    return unpickler.load()


class _Pickler(pickle.Pickler):
    """A body is sent as its fields, whatever its class says of pickling."""

    shared: dict[int, int]

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, _Class):
            return tuple(value)
        return self.shared.get(id(value)) if self.shared else None

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if is_body(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(cls)}
            bases = tuple(base.__name__ for base in cls.__mro__[:-1])
            extra = {} if "subject" in fields else {"subject": getattr(value, "subject", None)}
            return _body, (_Class((_name(cls), bases, field_names(cls))), fields, extra)
        if (
            isinstance(value, Enum)
            and cls.__module__.partition(".")[0] not in sys.stdlib_module_names
        ):
            return _member, (_Class((_name(cls), (), ())), cls.__name__, value.name, value.value)
        if isinstance(value, tuple | frozenset) and _loaded(_name(cls)) is not cls:
            return (tuple if isinstance(value, tuple) else frozenset), ([*value],)
        return NotImplemented


class _Class(tuple[Name, tuple[str, ...], tuple[str, ...]]):
    """A class's name, the names of it and its bases, and its fields."""


class _Unpickler(pickle.Unpickler):
    shared: Sequence[Any]
    known: Mapping[str, type]

    def persistent_load(self, reference: Any) -> Any:
        if isinstance(reference, int):
            return self.shared[reference]
        name, bases, fields = reference
        for cls in (self.known.get(name[1]), _loaded(name)):
            if cls is not None and not bases and issubclass(cls, Enum):
                return cls
            if bases and hasattr(cls, "__dataclass_params__") and field_names(cls) == fields:  # type: ignore[arg-type]
                return cls
        return _stand_in(bases, fields) if bases else None


def _name(cls: type) -> Name:
    return cls.__module__, cls.__qualname__


def _loaded(name: Name) -> type | None:
    found: Any = sys.modules.get(name[0])
    for part in name[1].split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None


def _body(cls: type, fields: dict[str, Any], extra: dict[str, Any]) -> Any:
    body: Any = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(body, name, value)
    if extra.get("subject") is not None and not hasattr(cls, "subject"):
        object.__setattr__(body, "subject", extra["subject"])
    return body


def _member(cls: Any, class_name: str, name: str | None, value: Any) -> Any:
    try:
        return cls(value)
    except (TypeError, ValueError):
        return _stand_in_member(class_name, str(name or value))


@functools.lru_cache(maxsize=1024)
def _stand_in(names: tuple[str, ...], fields: tuple[str, ...]) -> type:
    bases = (_stand_in(names[1:], ()),) if names[1:] else ()
    return dataclasses.make_dataclass(names[0], fields, bases=bases, frozen=True)


@functools.lru_cache(maxsize=1024)
def _stand_in_member(name: str, member: str) -> Any:
    make: Any = Enum
    return make(name, [member])[member]
