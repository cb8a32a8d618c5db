"""Finding memory that roles share with each other or with invariants.

Sharing a constant, such as a list of peers, is harmless. So these objects are only watched,
and a world in which one changes gets the slow, careful treatment: no snapshots, no merging,
and a check of whether any role learned something that it was not sent.
"""

from __future__ import annotations

import copy
import dis
import functools
import gc
import logging
import sys
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from enum import Enum
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from worldline.api.world import Plan
from worldline.model.errors import is_user_file
from worldline.model.values import ATOMS, is_body
from worldline.sim.kernel import Kernel

_CONTAINERS = (list, dict, set, deque, bytearray)
_SET_WORDS = frozenset({"set", "frozenset", "hash", "keys"})
Slot = tuple[Any, str]  # A module's globals or a class, and a name in it.


def _own_class(cls: type) -> bool:
    path = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return is_user_file(path) if path else cls.__module__ not in sys.builtin_module_names


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that a function and its inner functions use, and the attributes they name."""
    operations = list(dis.get_instructions(code))
    used = {op.argval for op in operations if op.opname.endswith("_GLOBAL")}
    attributes = set(code.co_names)
    if any(op.opname == "BUILD_SET" or type(op.argval) is frozenset for op in operations):
        attributes.add("set")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            used |= _names(inner)[0]
            attributes |= _names(inner)[1]
    return frozenset(used), frozenset(attributes)


def _read(slot: Slot) -> Any:
    holder, name = slot
    return (holder if isinstance(holder, dict) else vars(holder)).get(name)


class _Reach:
    """The mutable things that one role, or the invariants, can get at."""

    def __init__(self, root: Any) -> None:
        self.objects: dict[int, Any] = {}
        self.cells: dict[int, CellType] = {}
        self.slots: dict[tuple[int, str], Slot] = {}
        self.uses_sets = False
        seen: set[int] = set()
        stack = [root]
        while stack:
            value = stack.pop()
            if type(value) not in ATOMS and id(value) not in seen:
                seen.add(id(value))
                self.uses_sets |= isinstance(value, set | frozenset)
                stack.extend(self._inside(value))

    def _inside(self, value: Any) -> Iterator[Any]:
        if isinstance(value, FunctionType):
            if is_user_file(value.__code__.co_filename):
                yield from self._function(value)
        elif isinstance(value, type):
            if _own_class(value) and not issubclass(value, Enum):
                yield from value.__bases__
                yield from self._slots(value, [n for n in vars(value) if not n.startswith("_abc")])
        elif isinstance(value, tuple | frozenset | MethodType | functools.partial | property):
            yield from gc.get_referents(value)
        elif isinstance(value, staticmethod | classmethod):
            yield value.__func__
        elif not isinstance(value, Enum | ModuleType | logging.Logger):
            own = _own_class(type(value))
            if own or isinstance(value, _CONTAINERS) or type(value).__name__ == "SimpleNamespace":
                if not is_body(value):
                    self.objects[id(value)] = value
                state = getattr(value, "__dict__", None)
                yield from (v for v in gc.get_referents(value) if v is not state)
                yield from (state or {}).values()

    def _function(self, function: FunctionType) -> Iterator[Any]:
        used, attributes = _names(function.__code__)
        self.uses_sets |= not _SET_WORDS.isdisjoint(attributes)
        yield from function.__defaults__ or ()
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            if name != "__class__":
                self.cells[id(cell)] = cell
                yield from gc.get_referents(cell)
        for value in self._slots(function.__globals__, sorted(used)):
            if isinstance(value, ModuleType) and is_user_file(
                vars(value).get("__file__") or "<string>"
            ):
                yield from self._slots(vars(value), sorted(attributes))
            yield value

    def _slots(self, holder: Any, names: list[str]) -> Iterator[Any]:
        for name in names:
            if name in (holder if isinstance(holder, dict) else vars(holder)):
                value = _read((holder, name))
                if isinstance(value, ModuleType | FunctionType | type | property):
                    yield value
                elif not name.startswith("__"):
                    self.slots[id(holder), name] = (holder, name)
                    yield value


def _contents(value: Any) -> Any:
    """A live view of what is directly inside a container, a cell or an instance."""
    if isinstance(value, CellType):
        return gc.get_referents(value)
    if isinstance(value, _CONTAINERS):
        return value
    return vars(value) if hasattr(value, "__dict__") else gc.get_referents(value)


def _saved(values: Iterable[Any]) -> list[tuple[Any, Any]]:
    return [(value, copy.copy(_contents(value))) for value in values]


def _watcher(saved: list[tuple[Any, Any]], slots: list[tuple[Slot, Any]]) -> Callable[[], bool]:
    """Says whether any of these objects, or of these names, is no longer as it was."""
    bound = [
        (holder if isinstance(holder, dict) else vars(holder), name, value)
        for (holder, name), value in slots
    ]

    def changed() -> bool:
        for value, was in saved:
            if (value if type(value) is type(was) else _contents(value)) != was:
                return True
        for names, name, was in bound:  # noqa: SIM110
            if names.get(name) is not was:
                return True
        return False

    return changed


class Outside:
    """The globals and class attributes that any role can reach. No role's state shows them."""

    def __init__(self, plan: Plan) -> None:
        self._slots = list(_Reach(tuple(plan.roles.values())).slots.values())
        self._objects = list(_Reach(tuple(map(_read, self._slots))).objects.values())

    def watcher(self) -> Callable[[], bool]:
        return _watcher(_saved(self._objects), [(slot, _read(slot)) for slot in self._slots])


class Sharing:
    def __init__(self, plan: Plan) -> None:
        roles = [_Reach(role) for role in plan.roles.values()]
        reaches = [*roles, _Reach(tuple(invariant.check for invariant in plan.invariants))]
        owners: Counter[Any] = Counter(key for r in reaches for key in (*r.objects, *r.slots))
        objects = {k: v for r in reaches for k, v in r.objects.items() if owners[k] > 1}
        slots = {k: slot for r in reaches for k, slot in r.slots.items() if owners[k] > 1}
        self.ids = frozenset(objects)
        self._slots = [(slot, _read(slot)) for slot in slots.values()]
        self._globals = _Reach(tuple(value for _, value in self._slots)).objects
        # A closure is state that no copy of its role holds, even if it has one owner.
        cells = list({k: cell for r in roles for k, cell in r.cells.items()}.values())
        enclosed = _Reach(tuple(value for cell in cells for value in _contents(cell))).objects
        self._outside = _saved([*cells, *(enclosed | self._globals).values()])
        self.objects = list(objects.values())
        self.any = bool(self.objects or self._slots or cells)
        self.stirred = False
        self.uses_sets = any(reach.uses_sets for reach in reaches)

    def watch(self, kernel: Kernel, objects: list[Any]) -> None:
        """Set `stirred` if anything shared changes. `objects` is this world's copy of its own.

        It looks after every step, because a shared mailbox may be empty again by the end.
        """
        self.stirred = False
        changed = _watcher(self._outside + _saved(objects), self._slots)

        def look() -> None:
            self.stirred = self.stirred or changed()

        if self.any:
            kernel.after_step.append(look)

    def reset(self) -> None:
        """Put shared globals and class attributes back, so that the next world starts clean."""
        for (holder, name), value in self._slots:
            if isinstance(holder, dict):
                holder[name] = value
            elif _read((holder, name)) is not value:
                setattr(holder, name, value)
        for value, saved in self._outside:
            if id(value) in self._globals and (live := _contents(value)) != saved:
                live.clear()
                (live.update if isinstance(live, dict | set) else live.extend)(saved)


def names_in(functions: Iterable[Any], classes: Collection[type]) -> set[str]:
    """The attributes that functions name, with the user's helpers and methods that they call."""
    found: set[str] = set()
    seen, stack = set(), list(functions)
    while stack:
        function = stack.pop()
        function = function.fget if isinstance(function, property) else function
        if isinstance(function, FunctionType) and function not in seen:
            seen.add(function)
            if is_user_file(function.__code__.co_filename):
                used, attributes = _names(function.__code__)
                found |= attributes
                stack += [function.__globals__.get(name) for name in used]
                stack += [inner for cell in function.__closure__ or () for inner in _contents(cell)]
                stack += [getattr(cls, name, None) for cls in classes for name in attributes]
    return found
