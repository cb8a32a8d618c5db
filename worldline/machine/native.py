"""Patches CPython's built-in functions, methods and classes, and undoes the patches.

A library may have kept `time.monotonic` or a lock's `acquire` long before a world starts, so
replacing a name is not enough: the object itself is redirected. The layouts here are those of
`cpython/methodobject.h`, `cpython/object.h` and `cpython/pystate.h`.
"""

from __future__ import annotations

import ctypes
import gc
import sys
import threading
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, Protocol

_api = ctypes.PyDLL(None)
WORD = ctypes.sizeof(ctypes.c_void_p)
_ABSENT: Any = object()


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, _api))


_new_builtin = _function("PyCMethod_New", ctypes.py_object, *[ctypes.c_void_p] * 4)
keep_forever = _function("Py_IncRef", None, ctypes.py_object)
_release_reference = _function("Py_DecRef", None, ctypes.c_void_p)
_type_modified = _function("PyType_Modified", None, ctypes.py_object)
_thread_state = _function("PyThreadState_Get", ctypes.c_void_p)
_thread_dict = _function("PyThreadState_GetDict", ctypes.c_void_p)
_instance_dict = _function("PyObject_GenericGetDict", ctypes.py_object, *[ctypes.c_void_p] * 2)
_pause_tracing = _function("PyThreadState_EnterTracing", None, ctypes.c_void_p)
_resume_tracing = _function("PyThreadState_LeaveTracing", None, ctypes.c_void_p)
raw_fork = _function("fork", ctypes.c_int)  # It runs no hooks, which would mark threads as dead.

# On 3.15, a greenlet that was suspended when the interpreter first began to trace crashes it by
# raising: its code has no monitoring data. Once tracing has been on, all code gets that data.
if sys.version_info >= (3, 15) and sys.gettrace() is None:
    sys.settrace(lambda *event: None)
    sys.settrace(None)


class Change(Protocol):
    def apply(self) -> None: ...
    def undo(self) -> None: ...


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_CALL = ctypes.cast(_api.PyObject_Call, ctypes.c_void_p)
_VARARGS_AND_KEYWORDS = 3


def _words(value: Any, count: int) -> Any:
    return (ctypes.c_size_t * count).from_address(id(value) + object.__basicsize__)


def original(builtin: Any) -> Any:
    """Copy a built-in function before it is redirected. The copy is never redirected."""
    definition, owner, module = _words(builtin, 3)
    twin = _new_builtin(definition, owner, module, None)
    UNTOUCHED[id(twin)] = twin
    return twin


UNTOUCHED: dict[int, Any] = {}


class Redirect:
    """Makes a built-in function call `replacement`, by whatever name it is reached."""

    def __init__(self, builtin: Any, replacement: Callable[..., Any]) -> None:
        self.builtin = builtin
        # CPython calls `function(owner, args, kwargs)`, which is just what PyObject_Call takes.
        # An owner that is a module keeps the function's name and its pickle as they were.
        self._owner = type(
            "Owner", (ModuleType,), {"__call__": staticmethod(replacement), "__module__": __name__}
        )("owner")
        keep_forever(self._owner)
        self._definition = _MethodDef(builtin.__name__.encode(), _CALL, _VARARGS_AND_KEYWORDS, None)
        self._fields = _words(builtin, 5)
        self._saved = (self._fields[0], self._fields[1], self._fields[4])

    def apply(self) -> None:
        fields = self._fields
        fields[0], fields[1], fields[4] = ctypes.addressof(self._definition), id(self._owner), 0

    def undo(self) -> None:
        self._fields[0], self._fields[1], self._fields[4] = self._saved


def untraced(function: Callable[..., None]) -> Callable[..., None]:
    """Make a function give no events to any tracer, and so run at full speed."""

    def call(*args: Any) -> None:
        _pause_tracing(state := _thread_state())
        try:
            function(*args)
        finally:
            _resume_tracing(state)

    return call


def is_redirected(builtin: Any) -> bool:
    return type(builtin.__self__).__module__ == __name__


def attributes_of(value: Any) -> Any:
    """Its `__dict__`, found without running any code of its class."""
    return _instance_dict(id(value), None)


class Attributes:
    """Replaces attributes of a module, an object or any class, even one written in C."""

    def __init__(self, owner: Any, **replacements: Any) -> None:
        self.owner, self._replacements = owner, replacements
        self._is_sealed = isinstance(owner, type) and bool(owner.__flags__ & 1 << 8)
        self._saved: dict[str, Any] = {}

    def apply(self) -> None:
        own = vars(self.owner)
        self._saved = {name: own.get(name, _ABSENT) for name in self._replacements}
        self._write(self._replacements)

    def undo(self) -> None:
        self._write(self._saved)

    def _write(self, values: dict[str, Any]) -> None:
        if not self._is_sealed:
            for name, value in values.items():
                delattr(self.owner, name) if value is _ABSENT else setattr(self.owner, name, value)
            return
        [names] = gc.get_referents(vars(self.owner))
        for name, value in values.items():
            names.pop(name) if value is _ABSENT else names.__setitem__(name, value)
        _type_modified(self.owner)


class Constructor(Attributes):
    """Gives a class that is written in C an `__init__` in Python."""

    # Their places among the words that follow a type's object header.
    _TP_INIT, _TP_VECTORCALL = 35, 48

    def __init__(self, cls: type, init: Callable[..., None]) -> None:
        super().__init__(cls, __init__=init)
        self._slots = _words(cls, self._TP_VECTORCALL + 1)
        self._native = self._slots[self._TP_INIT], self._slots[self._TP_VECTORCALL]
        sample = type("Sample", (), {"__init__": init})
        # A class with a vectorcall, as exceptions have from 3.14, is made without its `__init__`.
        self._by_name = _words(sample, self._TP_INIT + 1)[self._TP_INIT], 0

    def apply(self) -> None:
        super().apply()
        self._slots[self._TP_INIT], self._slots[self._TP_VECTORCALL] = self._by_name

    def undo(self) -> None:
        self._slots[self._TP_INIT], self._slots[self._TP_VECTORCALL] = self._native
        super().undo()


class Rewrite:
    """Makes a function written in Python call `replacement`, by whatever name it is reached."""

    def __init__(self, function: Any, replacement: Callable[..., Any]) -> None:
        self._function, self._saved = function, (function.__code__, function.__kwdefaults__)
        self._changed = (_forward.__code__, {"_to": replacement})

    def apply(self) -> None:
        self._function.__code__, self._function.__kwdefaults__ = self._changed

    def undo(self) -> None:
        self._function.__code__, self._function.__kwdefaults__ = self._saved


def _forward(*args: Any, _to: Any, **kwargs: Any) -> Any:
    return _to(*args, **kwargs)


def copy_of(function: Any, names: dict[str, Any] | None = None) -> Any:
    """Copy a function that has no closure. With `names`, the copy has those as its globals."""
    names = function.__globals__ if names is None else names
    copy = FunctionType(function.__code__, names, None, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class ThreadLocals:
    """The words of the running thread's state under which `threading.local` keeps its values.

    Exchanging them gives each greenlet locals of its own. They are found by their contents,
    because their places differ between versions.
    """

    def __init__(self) -> None:
        probe = threading.local()
        probe.used = True
        self._state = (ctypes.c_size_t * 48).from_address(_thread_state())
        dictionary = _thread_dict()  # This makes it, if nothing has yet.
        words = list(self._state)
        self._places = [words.index(dictionary)]
        keys = (key for part in gc.get_referents(probe) if type(part) is dict for key in part)
        for key in keys:  # From 3.12.5, a key and a sentinel in the thread state name the thread.
            if id(key) in words:
                self._places += [words.index(id(key)), words.index(id(key)) + 1]

    def empty(self) -> list[int]:
        return [0] * len(self._places)

    def exchange(self, held: list[int]) -> None:
        state = self._state
        for position, place in enumerate(self._places):
            state[place], held[position] = held[position], state[place]

    def release(self, held: list[int]) -> None:
        for position, address in enumerate(held):
            held[position] = 0
            _release_reference(address)
