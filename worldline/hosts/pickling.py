"""Pickles what a forked child and its parent send each other.

Both have the classes that existed at the fork. A class that the child made since, as a scenario
function does, is missing in the parent, so one with the same names stands in for it.
"""

from __future__ import annotations

import dataclasses
import functools
import io
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from typing import Any

from worldline.hosts.remote.codec import loaded_class
from worldline.model.values import field_names, is_body

Names = tuple[str, ...]
_Description = tuple[str, str, Names, Names]  # A class's module, name, bases and fields.


def dumps(value: Any, shared: Sequence[Any] = ()) -> bytes:
    """An object in `shared` is sent as its position there."""
    pickler = _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.shared = {id(item): position for position, item in enumerate(shared)}
    pickler.dump(value)
    return buffer.getvalue()


def loads(data: bytes, shared: Sequence[Any] = ()) -> Any:
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.shared = shared
    return unpickler.load()


class _Pickler(pickle.Pickler):
    shared: dict[int, int]

    def persistent_id(self, value: Any) -> int | None:
        return self.shared.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        """Send a body as its fields, whatever its class says of pickling."""
        cls = type(value)
        if is_body(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(cls)}
            subject = None if "subject" in fields else getattr(value, "subject", None)
            bases = tuple(base.__name__ for base in cls.__mro__[:-1])
            description = (cls.__module__, cls.__qualname__, bases, field_names(cls))
            return _body, (description, fields, subject)
        if (
            isinstance(value, Enum)
            and cls.__module__.partition(".")[0] not in sys.stdlib_module_names
        ):
            return _member, (cls.__module__, cls.__qualname__, value.name, value.value)
        if isinstance(value, tuple | frozenset):
            if loaded_class(cls.__module__, cls.__qualname__) is not cls:
                return (tuple if isinstance(value, tuple) else frozenset), ([*value],)
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    shared: Sequence[Any]

    def persistent_load(self, position: int) -> Any:
        return self.shared[position]


def _member(module: str, name: str, member: str | None, value: Any) -> Any:
    cls = loaded_class(module, name)
    if cls is not None and issubclass(cls, Enum):
        with suppress(TypeError, ValueError):
            return cls(value)
    return _stand_in_member(name.rpartition(".")[2], str(member or value))


def _body(description: _Description, fields: dict[str, Any], subject: Any) -> Any:
    module, name, bases, names = description
    cls = loaded_class(module, name)
    if cls is None or not dataclasses.is_dataclass(cls) or field_names(cls) != names:
        cls = _stand_in(bases, names)
    body: Any = object.__new__(cls)
    for field, value in fields.items():
        object.__setattr__(body, field, value)
    if subject is not None and not hasattr(cls, "subject"):  # The sender's is a property.
        object.__setattr__(body, "subject", subject)
    return body


@functools.lru_cache(maxsize=1024)
def _stand_in(names: Names, fields: Names) -> type:
    """`names` has the name of the class, and then those of its bases."""
    bases = (_stand_in(names[1:], ()),) if names[1:] else ()
    return dataclasses.make_dataclass(names[0], fields, bases=bases, frozen=True)


@functools.lru_cache(maxsize=1024)
def _stand_in_member(name: str, member: str) -> Any:
    make: Any = Enum
    return make(name, [member])[member]
