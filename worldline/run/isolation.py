"""Doing some work in a forked child, so that nothing it changes outlives it."""

from __future__ import annotations

import dataclasses
import functools
import io
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, TypeVar

from worldline.model.values import field_names, is_body

T = TypeVar("T")

ATTEMPTS = 3  # The machine may kill a process for reasons of its own.


class ProcessDied(Exception):
    """The same work keeps killing the process that does it."""


def in_child(work: Callable[[], T], shared: Sequence[Any]) -> T:
    """The result comes back pickled, except that objects in `shared` are the parent's own."""
    for _ in range(ATTEMPTS):
        data, status = _fork(work, shared)
        if data and not status:
            unpickler = _Unpickler(io.BytesIO(data))
            unpickler.shared = shared
            raised, result = unpickler.load()
            if raised:
                raise result
            return result  # type: ignore[no-any-return]
    code = os.waitstatus_to_exitcode(status)
    how = f"was ended by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
    raise ProcessDied(f"the process that ran a world {how}, {ATTEMPTS} times in a row")


def _fork(work: Callable[[], Any], shared: Sequence[Any]) -> tuple[bytes, int]:
    reader, writer = os.pipe()
    _flush()
    child = os.fork()
    if not child:
        try:
            os.close(reader)
            _serve(work, shared, writer)
        except KeyboardInterrupt:
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    try:
        os.close(writer)
        with open(reader, "rb") as pipe:
            data = pipe.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitpid(child, 0)[1]
    return data, status


def _serve(work: Callable[[], Any], shared: Sequence[Any], writer: int) -> None:
    try:
        answer = (False, work())
    except Exception as error:
        answer = (True, error)
    with open(writer, "wb") as pipe:
        pickler = _Pickler(pipe, pickle.HIGHEST_PROTOCOL)
        pickler.shared = {id(value): position for position, value in enumerate(shared)}
        pickler.dump(answer)
    _flush()
    os._exit(0)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            stream.flush()


class _Unpickler(pickle.Unpickler):
    shared: Sequence[Any]

    def persistent_load(self, position: int) -> Any:
        return self.shared[position]


class _Pickler(pickle.Pickler):
    """A body is sent as its fields, whatever its class says of pickling."""

    shared: dict[int, int]

    def persistent_id(self, value: Any) -> int | None:
        return self.shared.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if is_body(value):
            fields = {name: getattr(value, name) for name in field_names(cls)}
            if _has_address(cls):
                return _body, (cls, fields)
            subject = getattr(value, "subject", None)
            return _unnamed_body, (
                tuple(base.__name__ for base in cls.__mro__[:-1]),
                fields,
                subject,
            )
        if isinstance(value, Enum) and not _has_address(cls):
            return _unnamed_member, (cls.__name__, str(value.name or value.value))
        if isinstance(value, tuple | frozenset) and not _has_address(cls):
            return (tuple if isinstance(value, tuple) else frozenset), ([*value],)
        return NotImplemented


def _has_address(cls: type) -> bool:
    found: Any = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is cls


def _body(cls: type, fields: dict[str, Any]) -> Any:
    body: Any = object.__new__(cls)
    for field in dataclasses.fields(cls):
        object.__setattr__(body, field.name, fields.get(field.name))
    return body


def _unnamed_body(names: tuple[str, ...], fields: dict[str, Any], subject: Any) -> Any:
    """Its class was made inside a function, so one with the same names stands in for it."""
    body = _body(_unnamed_class(names, tuple(fields)), fields)
    if subject is not None:
        object.__setattr__(body, "subject", subject)
    return body


@functools.lru_cache(maxsize=1024)
def _unnamed_class(names: tuple[str, ...], fields: tuple[str, ...]) -> type:
    bases = (_unnamed_class(names[1:], ()),) if names[1:] else ()
    return dataclasses.make_dataclass(names[0], fields, bases=bases, frozen=True)


@functools.lru_cache(maxsize=1024)
def _unnamed_member(name: str, member: str) -> Any:
    make: Any = Enum
    return make(name, [member])[member]
