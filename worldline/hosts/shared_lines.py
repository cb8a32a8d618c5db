"""Finds the lines at which a role uses something outside itself, so that faults can fall there.

A method of a shared object is one step, since such an object stands in for another system.
"""

from __future__ import annotations

import gc
import sqlite3
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from traceback import walk_stack
from types import CodeType, FrameType, FunctionType
from typing import Any

from worldline.api.context import Port
from worldline.machine.accesses import CLASSES, CONSTANT, FROZEN, OUTSIDE, accesses, kind_of
from worldline.machine.instructions import can_trace, trace_instructions
from worldline.memory.layouts import is_code
from worldline.memory.origins import Origin, of_module, origin_of
from worldline.memory.watch import Binding
from worldline.model.assumptions import TOUCHES
from worldline.model.effects import (
    SHARED_LINE,
    Changed,
    Decide,
    Effect,
    Emit,
    Note,
    Send,
    Store,
    Touch,
)
from worldline.model.errors import place
from worldline.model.inputs import Crash, Input
from worldline.model.sources import is_own_file, is_user_file

_END_OF_STEP = Touch(SHARED_LINE, "to the end of its step")


class SharedObjects:
    """Those of one world. Whatever is put into one becomes another."""

    def __init__(self, objects: Iterable[Any], roles: Iterable[Any]) -> None:
        self._roles = {id(role) for role in roles}
        self._objects: dict[int, Any] = {}
        self._names: set[tuple[int, str]] = set()  # Globals, and attributes of classes.
        self._written: list[Any] = []
        self.methods: set[CodeType] = set()
        for value in objects:
            if type(value) is Binding:
                self._names.add((id(value.names), value.name))
            elif isinstance(value, type):
                self._names.update((id(CLASSES), name) for name in vars(value))
            else:
                self._add(value)

    def _add(self, value: Any) -> None:
        self._objects[id(value)] = value
        members = (item for cls in type(value).__mro__ for item in vars(cls).values())
        self.methods.update(item.__code__ for item in members if type(item) is FunctionType)

    def holds(self, owner: Any, part: Any = None) -> bool:
        return id(owner) in self._objects or (
            type(part) is str and (id(owner), part) in self._names
        )

    def note_write(self, owner: Any, part: Any) -> None:
        self._written.append((owner, part))

    def catch_up(self) -> None:
        """Add what the writes since the last call have put into them."""
        left: list[Any] = []
        for owner, part in self._written:
            if id(owner) in self._objects:
                left += [*gc.get_referents(owner), *getattr(owner, "__dict__", {}).values()]
            elif type(owner) is dict:
                left.append(owner.get(part))
        self._written.clear()
        while left:
            value = left.pop()
            kind = kind_of(type(value))
            if kind is CONSTANT or is_code(value) or self.holds(value) or id(value) in self._roles:
                continue
            if kind is not FROZEN:
                self._add(value)
            if origin_of(type(value)) is not Origin.LIBRARY:
                left += gc.get_referents(value)


class SharedLines:
    """Follows one role's own code, and yields a `Touch` before each such line."""

    def __init__(self, shared: SharedObjects, port: Port, is_process: bool) -> None:
        """A process's files and libraries are its own. A plain role's are outside it."""
        self._shared, self._port, self._is_process = shared, port, is_process
        self._is_new_line = self._has_unsited_change = False
        self._outer: Any = None  # Another tracer, which still gets its events.
        self._databases: dict[sqlite3.Connection, None] = {}

    def run(self, handle: Callable[[Input, Emit], None], given: Input, emit: Emit) -> None:
        def noting_sites(effect: Effect) -> int:
            self._has_unsited_change &= not isinstance(effect, Send | Decide | Store | Touch)
            return emit(effect)

        if isinstance(given, Crash):
            self._roll_back()
            return handle(given, emit)
        if not can_trace(begins=True):
            emit(Note(TOUCHES))
            return handle(given, emit)
        self._outer = sys.gettrace()
        trace_instructions(self._on_call)
        try:
            handle(given, noting_sites)
        finally:
            sys.settrace(self._outer)
        if self._has_unsited_change:
            noting_sites(_END_OF_STEP)

    def _roll_back(self) -> None:
        """A database undoes the open transaction of a client that has died."""
        for database in self._databases:
            with suppress(sqlite3.ProgrammingError):  # It is closed.
                database.rollback()
        self._databases.clear()

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        outer, path = self._outer and self._outer(frame, event, argument), frame.f_code.co_filename
        if is_user_file(path):
            is_inside = any(f.f_code in self._shared.methods for f, _ in walk_stack(frame))
            frame.f_trace = partial(self._on_event, outer, is_inside)
            frame.f_trace_opcodes = True
            return frame.f_trace
        caller = frame.f_back
        if caller is not None and is_user_file(caller.f_code.co_filename) and not is_own_file(path):
            module = str(frame.f_globals.get("__name__"))
            given = [value for value in frame.f_locals.values() if self._shared.holds(value)]
            if given or (not self._is_process and of_module(module) is Origin.LIBRARY):
                self._touch(caller, [(value, None) for value in given or [OUTSIDE]])
        return outer

    def _on_event(
        self, outer: Any, is_inside: bool, frame: FrameType, event: str, arg: Any
    ) -> None:
        if event != "opcode":
            if outer is not None:
                outer(frame, event, arg)
            if not is_inside:
                self._is_new_line = True
            self._shared.catch_up()
        elif touched := [each for each in accesses(frame) if self._is_outside(*each)]:
            self._touch(frame, [(owner, part) for owner, part, writes in touched if writes])

    def _is_outside(self, owner: Any, part: Any, writes: bool) -> bool:
        if self._shared.holds(owner, part):
            return True
        if self._is_process or not writes:
            return False
        return owner is OUTSIDE or owner is CLASSES or origin_of(type(owner)) is Origin.LIBRARY

    def _touch(self, frame: FrameType, written: list[tuple[Any, Any]]) -> None:
        if self._is_new_line:
            for each, _ in walk_stack(frame):  # The line that called the outermost method.
                if each.f_code in self._shared.methods and each.f_back is not None:
                    frame = each.f_back
            touch = Touch(SHARED_LINE, place(frame.f_code.co_filename, frame.f_lineno))
            sys.call_tracing(self._port.emit, (touch,))  # Other roles may run before this returns.
            self._is_new_line = False
        for owner, part in written:
            self._shared.note_write(owner, part)
            database = owner.connection if isinstance(owner, sqlite3.Cursor) else owner
            if isinstance(database, sqlite3.Connection):
                self._databases[database] = None
        if written and not self._has_unsited_change:
            self._has_unsited_change = True
            self._port.emit(Changed())
