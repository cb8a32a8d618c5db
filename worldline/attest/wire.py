"""Plain data between the checker and a worker. Reading it imports nothing and calls nothing."""

from __future__ import annotations

import dataclasses
import functools
import socket
import sys
from collections import deque
from collections.abc import Iterable
from enum import Enum
from time import monotonic
from types import SimpleNamespace
from typing import Any

import msgpack

from worldline.model.sources import is_user_file
from worldline.model.values import ATOMS, MAX_DEPTH, is_body
from worldline.run.loader import PACKAGE_PREFIX

MAX_BASES = 32
MAX_MESSAGE_BYTES = 8 << 20
_COLLECTIONS: dict[str, Any] = {
    "tuple": tuple,
    "list": list,
    "frozenset": frozenset,
    "set": set,
    "deque": deque,
}
_OWN_BODIES = (
    "worldline.model.segments",
    "worldline.check.operations",
    "worldline.machine.process",
)


class NotPlain(Exception):
    pass


def send(channel: socket.socket, message: Any) -> None:
    data = msgpack.packb(message, unicode_errors="surrogatepass")
    channel.sendall(len(data).to_bytes(4) + data)


def receive(channel: socket.socket, deadline: float | None = None) -> Any:
    """Raises EOFError, TimeoutError or ValueError. Each side speaks only when spoken to."""
    data, size = bytearray(), None
    while size is None or len(data) < size:
        if deadline is not None and data and monotonic() > deadline:
            raise TimeoutError
        chunk = channel.recv(1 << 16)
        if not chunk:
            raise EOFError
        data += chunk
        if (
            size is None
            and len(data) >= 4
            and (size := 4 + int.from_bytes(data[:4])) > MAX_MESSAGE_BYTES
        ):
            raise ValueError(f"a message of over {MAX_MESSAGE_BYTES >> 20} MiB")
    return msgpack.unpackb(data[4:], unicode_errors="surrogatepass")


class Codec:
    def __init__(self, package: str) -> None:
        self.package = package  # What the scenario's folder is imported as, on this side.

    def name(self, cls: Any) -> list[str]:
        if "_stands_for" in getattr(cls, "__dict__", ()):
            return list(cls._stands_for)
        return [self.module_name(cls.__module__), cls.__qualname__]

    @staticmethod
    def module_name(module: str) -> str:
        return "." + module.partition(".")[2] if module.startswith(PACKAGE_PREFIX) else module

    def module(self, name: str) -> str:
        return self.package + name if name.startswith(".") else name

    def find(self, module: str, name: str) -> Any:
        """Only among what is already loaded, and only the scenario's own."""
        found: Any = sys.modules.get(self.module(module))
        if module not in _OWN_BODIES and not is_user_file(
            getattr(found, "__file__", None) or "<string>"
        ):
            return None
        for part in name.split("."):
            found = getattr(found, "__dict__", {}).get(part)
        return (
            found if isinstance(found, type) and found.__module__ == self.module(module) else None
        )

    def encode(self, value: Any, objects: bool = False, within: tuple[int, ...] = ()) -> Any:
        """With `objects`, an instance goes as its attributes, and what cannot go becomes None."""
        cls = type(value)
        if cls in ATOMS:
            return ["int", hex(value)] if cls is int and abs(value) >= 1 << 63 else value
        if isinstance(value, Enum):
            return ["enum", *self.name(cls), value.name, self.encode(value.value, True)]
        if id(value) not in within and len(within) < MAX_DEPTH:
            each = functools.partial(self.encode, objects=objects, within=(*within, id(value)))
            if is_body(value):
                return [
                    "body",
                    *self.name(cls),
                    {f.name: each(getattr(value, f.name)) for f in dataclasses.fields(cls)},
                    [self.name(base) for base in cls.__mro__[1:-1]],
                ]
            if isinstance(value, tuple) and hasattr(cls, "_fields"):
                return ["record", *self.name(cls), [each(item) for item in value]]
            if cls is dict or (objects and isinstance(value, dict)):
                return ["dict", [[each(k), each(v)] for k, v in value.items()]]
            if cls in _COLLECTIONS.values():
                return [cls.__name__, [each(item) for item in value]]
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
            known = cls is not None and issubclass(cls, Enum) and rest[2] in cls.__members__
            return cls[rest[2]] if known else _enum(*rest[:3], self.decode(rest[3]))
        if tag == "record":
            return tuple.__new__(
                cls if cls and issubclass(cls, tuple) else tuple, map(self.decode, rest[2])
            )
        state = {name: self.decode(value) for name, value in rest[2].items()}
        if tag == "body":
            same = dataclasses.is_dataclass(cls) and [
                f.name for f in dataclasses.fields(cls)
            ] == list(state)
            if not same:
                classes = (cls, *(self.find(*name) for name in rest[3][:MAX_BASES]))
                cls = _body(rest[0], rest[1], tuple(state), _most_derived(classes))
        elif cls is None:
            return SimpleNamespace(**state)
        instance = object.__new__(cls)
        for name, value in state.items():
            if name.startswith("__") or isinstance(getattr(cls, name, None), property):
                raise ValueError(f"an attribute named {name!r}")
            if hasattr(instance, "__dict__") or hasattr(cls, name):
                object.__setattr__(instance, name, value)
        return instance


def _most_derived(classes: Iterable[Any]) -> tuple[type, ...]:
    found = [cls for cls in classes if cls is not None]
    return tuple([c for c in found if not any(x is not c and issubclass(x, c) for x in found)])


@functools.lru_cache(maxsize=1024)
def _body(module: str, name: str, fields: tuple[str, ...], bases: tuple[type, ...]) -> type:
    """Stands for a body that only the candidate declares so. It is an instance of each of its
    bases that this side knows, so an invariant takes it as it would in a plain search."""
    names, own = {"_stands_for": (module, name)}, name.rpartition(".")[2]
    made = dataclasses.make_dataclass(own, fields, frozen=True, namespace=names)
    return type(own, (made, *bases), names) if bases else made


@functools.lru_cache(maxsize=1024)
def _enum(module: str, name: str, member: str, value: Any) -> Any:
    make: Any = Enum
    cls = make(name.rpartition(".")[2], {member: value})
    cls._stands_for = (module, name)
    return cls[member]
