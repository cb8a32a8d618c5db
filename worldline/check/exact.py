"""Compare values without Python's rule that `True == 1 == 1.0`."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

from worldline.model.values import is_body


@dataclass(frozen=True, repr=False)
class Typed:
    """A value that equals only a value of the same kind."""

    kind: str
    value: Any

    def __repr__(self) -> str:
        match self.kind:
            case "keyword":
                return f":{self.value}"
            case "map":
                return "{" + ", ".join(sorted(f"{k!r}: {v!r}" for k, v in self.value)) + "}"
            case "set":
                return "#{" + ", ".join(sorted(map(repr, self.value))) + "}"
        return str(self.value)


def exact(value: Any) -> Any:
    """Give a form of `value` in which booleans, integers and floats differ, at any depth."""
    if isinstance(value, bool):
        return Typed("bool", value)
    if isinstance(value, float):
        return Typed("float", value if value == value else "nan")
    if isinstance(value, tuple):
        return tuple(map(exact, value))
    if isinstance(value, frozenset | set):
        return frozenset(map(exact, value))
    if is_body(value):
        compared = (getattr(value, field.name) for field in fields(value) if field.compare)
        return value, *map(exact, compared)
    return value
