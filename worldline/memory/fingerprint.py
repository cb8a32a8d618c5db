"""Writes an object's state as text, to compare states. Pickle would omit some, and obey hooks."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping
from enum import Enum
from types import FunctionType
from typing import Any

from worldline.memory import sets
from worldline.memory.layouts import (
    MAX_DEPTH,
    VALUES,
    Uncaptured,
    dict_of,
    has_identity,
    is_code,
    is_inert,
    layout_of,
)
from worldline.memory.origins import Origin, origin_of
from worldline.model.values import ATOMS

MAX_PARTS = 5_000  # Past this, comparing states costs more than the worlds that it saves.
WHOLE = "*"  # Stands for every attribute of a role that cannot be taken apart.
COMPARES_CONSTANTS = "uses `is` on what may be two equal values"

_SAFE_ATOMS = ATOMS - {float}


class Outline:
    """Text that is the same in every process, for heuristics and for noticing a change.

    States with equal outlines may still behave differently. Objects in `fixed` are left out.
    """

    def __init__(self, fixed: Container[int] = (), room: int = MAX_PARTS) -> None:
        self.fixed, self.limit = fixed, room
        self.room = room
        self._numbers: dict[int, int] = {}
        self._depth = 0
        self._attribute: Any = None  # The attribute of the outermost object that is being written.

    def of(self, value: Any) -> str:
        """Raises Uncaptured."""
        return "".join(map("=".join, self.by_attribute(value).items()))

    def by_attribute(self, value: Any) -> dict[str, str]:
        """Text for each attribute, and under WHOLE for the rest. Raises Uncaptured."""
        self.room, self._numbers, self._depth, self._attribute = self.limit, {}, 0, None
        try:
            if not self._has_own_attributes(value):
                return {WHOLE: self._text(value)}
            found = {WHOLE: self._name(type(value))}
            self._check(dict_of(value))
            self._numbers.update({id(value): 0, id(dict_of(value)): 1})
            for name, item in dict_of(value).items():
                self._attribute = (type(value), name)
                found[f"{name}"] = (
                    repr(item) if type(item) in _SAFE_ATOMS else self._text(item)
                ) + ";"
            return found
        except ValueError:
            raise Uncaptured("an int that is too long to write") from None

    def _has_own_attributes(self, value: Any) -> bool:
        cls = type(value)
        if cls in ATOMS or cls in VALUES or id(value) in self.fixed or is_code(value):
            return False
        return layout_of(cls).is_plain and id(dict_of(value)) not in self.fixed

    def _name(self, code: Any) -> str:
        """The text for a class, a module or anything else that is never copied."""
        return str(getattr(code, "__qualname__", None) or getattr(code, "__name__", "?"))

    def _fixed(self, value: Any) -> str:
        return "?"

    def _check(self, attributes: dict[str, Any]) -> None:
        pass

    def _order(self, members: Any) -> Any:
        return ""

    def _each(self, values: Collection[Any]) -> list[str]:
        self.room -= len(values)
        self._depth += 1
        if self.room < 0 or self._depth > MAX_DEPTH:
            raise Uncaptured(f"more than {self.limit:,} values, or {MAX_DEPTH} levels of them")
        texts = [repr(v) if type(v) in _SAFE_ATOMS else self._text(v) for v in values]
        self._depth -= 1
        return texts

    def _text(self, value: Any) -> str:
        cls = type(value)
        if cls is tuple:
            return f"({','.join(self._each(value))})"
        if id(value) in self.fixed and not issubclass(cls, Enum):
            return self._fixed(value)
        if cls is list or cls is dict:
            if (number := self._numbers.get(id(value))) is not None:
                return f"&{number}"  # Two names for one list behave unlike two equal lists.
            self._numbers[id(value)] = len(self._numbers)
            if cls is list:
                return f"[{','.join(self._each(value))}]"
            return f"{{{','.join(self._each(value))}:{','.join(self._each(value.values()))}}}"
        if cls in ATOMS or cls in VALUES:
            if value != value:
                raise Uncaptured("a NaN, which is equal only to itself")
            return repr(value)
        if issubclass(cls, Enum):
            return f"{self._name(cls)}.{value._name_ or value._value_!r}"
        if is_code(value) or is_inert(value):
            return self._name(value)
        if (
            cls is FunctionType
            and value.__closure__ is None
            and origin_of(value) is not Origin.USER
        ):
            return self._name(value)
        return self._object(value)

    def _object(self, value: Any) -> str:
        cls = type(value)
        layout = layout_of(cls)
        if layout.has_dict:
            self._check(dict_of(value))
        if layout.is_body:
            return f"{self._name(cls)}({','.join(self._each([*layout.fields(value)]))})"
        if layout.mutable:
            if (number := self._numbers.get(id(value))) is not None:
                return f"&{number}"
            self._numbers[id(value)] = len(self._numbers)
        head = self._name(value.__code__) if cls is FunctionType else self._name(cls)
        if cls is FunctionType:
            head += value.__qualname__
        attributes = ",".join(self._each(layout.attributes(value)))
        before = len(self._numbers)
        parts = self._each(layout.core.parts(value))
        if not issubclass(cls, set | frozenset):
            return f"<{head} {attributes};{','.join(parts)};{layout.core.data(value)!r}>"
        if len(self._numbers) != before:
            raise Uncaptured("a set of objects that can change")
        return f"<{head} {attributes};{','.join(sorted(parts))};{self._order(value)!r}>"


class Fingerprint(Outline):
    """Within one process, objects with equal text cannot be told apart by trusted code.

    That holds while the objects in `fixed` are unchanged.
    """

    def __init__(self, fixed: Container[int], compared: Mapping[str, str]) -> None:
        """`compared` has the attributes that code tests with `is`, each with a line that does."""
        super().__init__(fixed)
        self._compared = compared
        self.has_ordered_sets = False  # Whether the last value held a set whose order counts.
        self._named: dict[int, Any] = {}  # Holding an object keeps its id from being reused.
        self._seeded: set[Any] = set()  # Attributes whose sets have held strings and the like.

    def by_attribute(self, value: Any) -> dict[str, str]:
        self.has_ordered_sets = False
        return super().by_attribute(value)

    def _name(self, code: Any) -> str:
        if id(code) not in self._named:
            known = id(code) in self.fixed or not is_code(code) or origin_of(code) is Origin.TRUSTED
            if not known:
                raise Uncaptured(f"{code.__name__}, which was made or loaded as the world ran")
            self._named[id(code)] = code
        return f"#{id(code)}"

    def _fixed(self, value: Any) -> str:
        return f"#{id(value)}"

    def _check(self, attributes: dict[str, Any]) -> None:
        for name, line in self._compared.items():
            if not has_identity(attributes.get(name)):
                raise Uncaptured(f"a constant in {name!r}, where {line} {COMPARES_CONSTANTS}")

    def _order(self, members: Any) -> Any:
        order = sets.stable_order(members)
        if type(order) is tuple:
            self._seeded.add(self._attribute)
        elif not members and self._attribute in self._seeded and self._attribute is not None:
            return sets.UNUSED_TABLE  # Where its removed strings were depends on the hash seed.
        self.has_ordered_sets |= bool(order) and order != sets.UNUSED_TABLE
        return order
