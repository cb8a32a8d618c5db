"""Notices that objects have changed, and puts them back as they were, in place."""

from __future__ import annotations

import gc
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from itertools import chain
from operator import attrgetter, is_
from types import CellType, FunctionType
from typing import Any, NamedTuple

from worldline.memory.layouts import MISSING, layout_of

# What Python itself keeps, or caches later, on a class or on a member of an enum.
_BOOKKEEPING = frozenset(
    """
    __dict__ __weakref__ __slotnames__ __annotations__ __dataclass_fields__ __dataclass_params__
    __abstractmethods__ __orig_bases__ __parameters__ __protocol_attrs__ _abc_impl __objclass__
    _value2member_map_ _member_map_ _member_names_ _unhashable_values_ _unhashable_values_map_
    _hashable_values_ _inverted_ _field_defaults __annotate_func__ __annotations_cache__
    """.split()
)
_END = (MISSING,)
_function_parts = attrgetter("__code__", "__defaults__", "__kwdefaults__", "__dict__")


class Binding:
    """One global name of a module."""

    def __init__(self, names: dict[str, Any], name: str) -> None:
        self.names, self.name = names, name


class Contents(NamedTuple):
    """What is directly inside one object."""

    references: Sequence[Any]
    data: Any = None

    def same_as(self, other: Contents) -> bool:
        ours, theirs = self.references, other.references
        return len(ours) == len(theirs) and all(map(is_, ours, theirs)) and self.data == other.data


Changes = list[tuple[Any, Contents]]


def class_items(cls: type) -> dict[str, Any]:
    return {name: value for name, value in vars(cls).items() if name not in _BOOKKEEPING}


def member_items(member: Enum) -> dict[str, Any]:
    return {name: value for name, value in vars(member).items() if name not in _BOOKKEEPING}


def contents(value: Any) -> Contents:
    cls = type(value)
    if cls is Binding:
        return Contents([value.names.get(value.name, MISSING)])
    if issubclass(cls, type | Enum):
        items = class_items(value) if issubclass(cls, type) else member_items(value)
        return Contents([*items.values()], [*items])
    layout = layout_of(cls)
    inside = [cls, *layout.attributes(value), *layout.core.parts(value)]
    return Contents(inside, layout.core.data(value))


def put_back(value: Any, saved: Contents) -> None:
    references, data = saved
    if type(value) is Binding:
        value.names.pop(value.name, None)
        if references[0] is not MISSING:
            value.names[value.name] = references[0]
    elif issubclass(type(value), type | Enum):
        _put_back_attributes(value, dict(zip(data, references, strict=True)))
    else:
        if type(value) is not references[0]:
            object.__setattr__(value, "__class__", references[0])
        layout = layout_of(references[0])
        end = 1 + len(layout.slots) + layout.has_dict
        layout.set_attributes(value, references[1:end])
        if layout.core.fill is not None:
            layout.core.fill(value, references[end:], data)


def _put_back_attributes(value: Any, wanted: dict[str, Any]) -> None:
    base: Any = type if isinstance(value, type) else object
    now = class_items(value) if base is type else member_items(value)
    for name in now.keys() - wanted.keys():
        base.__delattr__(value, name)
    for name, item in wanted.items():
        if now.get(name, MISSING) is not item:
            base.__setattr__(value, name, item)


class Watch:
    """Watches objects. It compares by identity, so `1` is not `True` and no `__eq__` is called."""

    def __init__(self, objects: Iterable[Any] = ()) -> None:
        self._saved: dict[int, tuple[Any, Contents]] = {}
        self._views: list[Any] = []
        self._functions: list[Any] = []
        self._cells: list[Any] = []
        self._others: list[tuple[Any, Contents]] = []
        self.add(objects)

    def __bool__(self) -> bool:
        return bool(self._saved)

    def add(self, objects: Iterable[Any]) -> None:
        """Watch more objects, as they are now. Those that it already watches must be unchanged."""
        for value in objects:
            if id(value) in self._saved:
                continue
            saved = self._saved[id(value)] = (value, contents(value))
            cls: Any = type(value)
            if cls is list or cls is deque:
                self._views += (value, _END)
            elif cls is dict or issubclass(cls, type | Enum):
                names = value if cls is dict else vars(value)
                self._views += (names, names.values(), _END)
            elif cls is FunctionType:
                self._functions.append(value)
            elif cls is CellType:
                self._cells.append(value)
            else:
                self._others.append(saved)
        self._expected = self._common_references()

    def _common_references(self) -> list[Any]:
        """The references in the commonest kinds of object, gathered without running Python code."""
        return [
            *chain.from_iterable(self._views),
            *chain.from_iterable(map(_function_parts, self._functions)),
            *gc.get_referents(*self._cells),
        ]

    def changed(self) -> list[Any]:
        """The objects that are no longer as they were."""
        now, expected = self._common_references(), self._expected
        if len(now) == len(expected) and all(map(is_, now, expected)):
            return [value for value, saved in self._others if not contents(value).same_as(saved)]
        found = [
            value for value, saved in self._saved.values() if not contents(value).same_as(saved)
        ]
        if not found:  # Only Python's own bookkeeping changed.
            self._expected = now
        return found

    def restore(self) -> Changes:
        """Put everything back. Returns what each object that had changed held until now."""
        changes = [(value, contents(value)) for value in self.changed()]
        for value, _ in changes:
            put_back(value, self._saved[id(value)][1])
        return changes

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        """Put everything back for the block, and then return it to how it is now."""
        changes = self.restore()
        try:
            yield
        finally:
            self.restore()
            redo(changes)


def redo(changes: Changes) -> None:
    """Undo a `restore`."""
    for value, held in changes:
        put_back(value, held)
