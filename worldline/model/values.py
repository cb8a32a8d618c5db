"""Bodies: what may be sent or decided, and the one way to write each as text."""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
from collections.abc import Collection, Iterable, Iterator
from enum import Enum
from typing import Any, TypeAlias

from worldline.model.errors import misuse
from worldline.model.segments import FIRST, Written

ATOMS = frozenset({int, str, bytes, bool, float, type(None)})
MAX_DEPTH = 64
MAX_CHOICES = 100_000

Token = str | int | float | bool | None
# The user's own values, whose types Worldline cannot know.
Body: TypeAlias = Any
Value: TypeAlias = Any

# Calling a named tuple's class runs Python code. This builds the same tuple in a third of the time.
build = tuple.__new__

_FIELDS: dict[type, tuple[str, ...]] = {}


def field_names(cls: type) -> tuple[str, ...]:
    """The fields of a body class that take part in digests and displays."""
    names = _FIELDS.get(cls)
    if names is None:
        params = getattr(cls, "__dataclass_params__", None)
        if params is None or not params.frozen:
            found = "a mutable dataclass" if params else "not a dataclass"
            raise misuse(
                f"{cls.__name__} is {found}, so it cannot be a body. "
                "Use a class declared with @dataclass(frozen=True)."
            )
        if len(_FIELDS) > 10_000:  # Classes made inside a scenario are new in every world.
            _FIELDS.clear()
        names = _FIELDS[cls] = tuple(
            f.name for f in dataclasses.fields(cls) if not f.metadata.get("worldline.opaque")
        )
    return names


def is_body(value: object) -> bool:
    params = getattr(type(value), "__dataclass_params__", None)
    return params is not None and bool(params.frozen)


def check_body(body: Body) -> None:
    """Refuse anything that could change after it is sent."""
    if isinstance(body, type):
        raise misuse(f"{body.__name__} is a class. Pass an instance: {body.__name__}(...).")
    for name in _FIELDS.get(type(body)) or field_names(type(body)):
        value = getattr(body, name)
        if type(value) not in ATOMS and not is_plain(value):
            check_value(value, f"{type(body).__name__}.{name}")


def check_value(value: Value, where: str, depth: int = 0) -> None:
    if is_plain(value) or isinstance(value, Enum):
        return
    if depth > MAX_DEPTH:
        raise misuse(f"{where} is nested more than {MAX_DEPTH} deep. Flatten it.")
    if not (isinstance(value, tuple | frozenset) or is_body(value)):
        raise misuse(
            f"{where} holds a {type(value).__name__}, which may be mutable. Use ints, strings, "
            "bytes, booleans, floats, None, enums, tuples, frozensets or other bodies."
        )
    for part in parts(value):
        if type(part) not in ATOMS:
            check_value(part, where, depth + 1)


def is_plain(value: Value) -> bool:
    """Whether it is an atom, or a tuple of atoms. Most values are, and need no closer look."""
    cls = type(value)
    return cls in ATOMS or (cls is tuple and ATOMS.issuperset(map(type, value)))


def parts(value: Value) -> Iterator[Value]:
    """The values directly inside a tuple, a frozenset or a body."""
    if isinstance(value, tuple | frozenset):
        return iter(value)
    if is_body(value):
        return (getattr(value, name) for name in field_names(type(value)))
    return iter(())


def show(value: Value) -> str:
    """Canonical text: equal in every process, whatever the hash seed or the class's __repr__."""
    cls = type(value)
    if cls in ATOMS:
        return repr(value)
    if isinstance(value, Enum):
        return f"{cls.__name__}.{value.name or value.value}"
    if isinstance(value, tuple):
        return f"({', '.join(map(show, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, frozenset):
        return f"{{{', '.join(sorted(map(show, value)))}}}"
    inner = ", ".join([f"{name}={show(getattr(value, name))}" for name in field_names(cls)])
    return f"{cls.__name__}({inner})"


def brief(value: Value, width: int = 60) -> str:
    """A body for people: `Report(track-7, hostile)`."""
    if isinstance(value, Enum):
        text = str(value.name).lower()
    elif isinstance(value, str):
        text = value if value.isprintable() and value else repr(value)
    elif isinstance(value, Written) and value.frame:
        text = f"{value.frame.schema}({value.frame.subject})"
        if value.frame.part != FIRST:
            text = f"the rest of {text}"
    elif is_body(value):
        inner = ", ".join(brief(part, width) for part in parts(value))
        text = f"{type(value).__name__}({inner})" if inner else type(value).__name__
    elif isinstance(value, tuple):
        text = f"({', '.join(brief(part, width) for part in value[:width])})"
    else:
        text = show(value)
    return text if len(text) <= width else text[: width - 1] + "…"


def token(value: Value) -> Token:
    """How a value is named in a schedule: itself if JSON has it, or else its canonical text."""
    cls = type(value)
    if cls is str or cls is bool or value is None or (cls is int and abs(value) < 1 << 63):
        return value  # type: ignore[no-any-return]
    if cls is float and math.isfinite(value):
        return value  # type: ignore[no-any-return]
    return show(value)


def _identity(value: Value) -> object:
    """Equal for two values only if no code can tell them apart."""
    if type(value) in ATOMS or isinstance(value, Enum):
        return type(value), show(value)
    inside = map(_identity, parts(value))
    return type(value), frozenset(inside) if isinstance(value, frozenset) else tuple(inside)


def tokens_of(values: Iterable[Value]) -> list[tuple[Token, Value]]:
    """Each distinct value with a token of its own.

    Values of different types can have one text, as two named tuples do. The later ones then say
    their type, and if that is the same too, their position.
    """
    found: dict[str, tuple[Token, Value]] = {}
    distinct = {_identity(value): value for value in values}
    for position, value in enumerate(distinct.values(), 1):
        name = token(value)
        if repr(name) in found:
            name = f"{name} as {type(value).__name__}"
        while repr(name) in found:
            name = f"{name} #{position}"
        found[repr(name)] = (name, value)
    return list(found.values())


def options_of(
    name: object, values: Iterable[Value]
) -> tuple[tuple[Token, ...], tuple[Value, ...]]:
    """The tokens of a choice's distinct values, and those values."""
    if not isinstance(name, str):
        raise misuse(f"a choice's name is a string, not {name!r}.")
    if isinstance(values, set | frozenset | str) or not isinstance(values, Iterable):
        raise misuse(f"choice {name!r} needs its values in order. Pass a list.")
    options = tuple(itertools.islice(values, MAX_CHOICES + 1))
    if not 0 < len(options) <= MAX_CHOICES:
        raise misuse(f"choice {name!r} needs from 1 to {MAX_CHOICES:,} values.")
    check_value(options, f"choice {name!r}")
    tokens, distinct = zip(*tokens_of(options), strict=True)
    return tokens, distinct


def copy_of(value: Value) -> Value:
    """An equal value that shares no body with this one. It calls none of the user's code."""
    if isinstance(value, Enum) or not (isinstance(value, tuple | frozenset) or is_body(value)):
        return value
    if not is_body(value):
        base: Value = tuple if isinstance(value, tuple) else frozenset
        items = [copy_of(item) for item in value]
        is_same = all(map(operator.is_, items, value))
        return value if is_same else base.__new__(type(value), items)
    twin = object.__new__(type(value))
    fields = {f.name: copy_of(getattr(value, f.name)) for f in dataclasses.fields(value)}
    for name, item in (getattr(value, "__dict__", {}) | fields).items():
        object.__setattr__(twin, name, item)
    return twin


def stable_text(item: Value) -> str:
    """Value value as part of a witness, whatever the hash seed."""
    if isinstance(item, set | frozenset):
        return "{" + ", ".join(sorted(map(stable_text, item))) + "}"
    return brief(item, 200) if is_body(item) else str(item)


def subject_of(body: Body) -> Token:
    subject = getattr(body, "subject", None)
    if subject is None or type(subject) is str:
        return subject
    check_value(subject, f"{type(body).__name__}.subject")
    return token(subject)


def schema_name(schema: type | str) -> str:
    return schema if isinstance(schema, str) else schema.__name__


def is_of(body: Body, schemas: Collection[str]) -> bool:
    return any(name in schemas for name in schemas_of(body))


def schemas_of(body: Body) -> list[str]:
    """The names of its class and its bases; and for a write to a stream, of its message."""
    names = [base.__name__ for base in type(body).__mro__]
    return [*names, body.frame.schema] if isinstance(body, Written) and body.frame else names


def printable(text: str) -> str:
    """A name or a payload must not move the cursor or change the colours."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )
