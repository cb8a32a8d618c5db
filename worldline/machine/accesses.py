"""Says which objects an instruction reads and writes. Where C hides that, it assumes the most."""

from __future__ import annotations

import _io
import contextvars
import datetime
import decimal
import dis
import functools
import gc
import operator
import re
import struct
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, IntEnum, auto
from types import FrameType
from typing import Any

from worldline.machine.instructions import OPERAND_COUNTS, cell, decode, operand_count, operands
from worldline.machine.native import attributes_of, is_redirected
from worldline.model.sources import is_own_file

# An object; a part of it, such as an attribute's name, a key or WHOLE; and whether it is written.
Access = tuple[Any, Any, bool]
Rule = Callable[[FrameType, int], Sequence[Access]]  # The int is the instruction's argument.


class Resource(Enum):
    """Stands for what is no one object of the program's."""

    CLASSES = auto()  # The attributes of every class, by name.
    OUTSIDE = auto()  # Files, sockets, databases and the rest of the world.
    SERVICES = auto()  # The simulated machine's clock, randomness and event loops.
    MACHINE = auto()  # A call of the simulated machine, which says itself what it touches.


CLASSES, OUTSIDE, SERVICES, MACHINE = Resource
WHOLE, _KEYS = None, ("keys",)  # The second part is which keys a dict has, in which order.
_CALLS_MACHINE: Sequence[Access] = ((MACHINE, WHOLE, False),)


class Kind(IntEnum):
    """What code in C can do to an object."""

    CONSTANT = auto()
    INSTANCE = auto()  # Its state is its attributes.
    METHOD = auto()  # Or a function. Code that is given it may call it.
    FROZEN = auto()  # It cannot change, but what it holds can.
    CONTAINER = auto()
    VIEW = auto()
    ITERATOR = auto()
    FILE = auto()
    OPAQUE = auto()


CONSTANT, INSTANCE, METHOD, FROZEN, CONTAINER, VIEW, ITERATOR, FILE, OPAQUE = Kind
IS_SEALED = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
_KINDS: dict[Kind, Any] = {
    CONSTANT: (
        *(int, float, complex, str, bytes, range, slice, types.NoneType, types.CodeType),
        *(datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, re.Pattern, re.Match),
        *(contextvars.Context, types.MethodType, weakref.ref, threading.local, super),
        *(contextvars.ContextVar, struct.Struct, operator.itemgetter, property, datetime.tzinfo),
    ),
    INSTANCE: (type, types.ModuleType, types.FunctionType, types.SimpleNamespace, BaseException),
    METHOD: types.BuiltinFunctionType,
    FROZEN: (tuple, frozenset),
    CONTAINER: (list, dict, set, deque, bytearray),
    VIEW: (*map(type, ({}.keys(), {}.values(), {}.items())), types.MappingProxyType, memoryview),
    OPAQUE: (types.GeneratorType, _io.StringIO, _io.BytesIO),
    FILE: _io._IOBase,
}
_READERS = frozenset(
    """
    __contains__ __eq__ __iter__ __len__ __reversed__ copy count decode difference endswith find get
    index intersection isdisjoint issubset issuperset items keys split startswith
    symmetric_difference union values
    """.split()
)
_BY_NAME = {"getattr": False, "hasattr": False, "__getattribute__": False} | dict.fromkeys(
    ("setattr", "delattr", "__setattr__", "__delattr__"), True
)
_IGNORE_CONTENTS = frozenset({"isinstance", "issubclass", "type", "id", "callable", "super"})
_READ_NESTED = frozenset(
    "ascii count format index max min print remove repr sort sorted str".split()
)
_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_FILE_MODULES = ("posix", "io", "_io", "fcntl", "select")


def _kind_of(cls: type) -> Kind:
    base = next(each for each in cls.__mro__ if each.__flags__ & IS_SEALED or _is_in_c(each))
    if base is object:
        return INSTANCE
    found = (kind for kind, classes in _KINDS.items() if issubclass(base, classes))
    return next(found, ITERATOR if hasattr(base, "__next__") else OPAQUE)


_cached_kind_of = functools.lru_cache(maxsize=4096)(_kind_of)


def kind_of(cls: Any) -> Kind:
    try:
        return _cached_kind_of(cls)
    except TypeError:  # A metaclass can make its classes unhashable.
        return _kind_of(cls)


def _is_in_c(cls: type) -> bool:
    methods = (value for value in vars(cls).values() if type(value) in _C_METHODS)
    return any(method.__objclass__ is cls for method in methods)


def accesses(frame: FrameType) -> Sequence[Access]:
    """What a frame's next instruction touches. Call it in a trace function, at an "opcode" event.

    A function in Python that the instruction calls is left out, since it has events of its own.
    """
    opcode, argument, _ = decode(frame.f_code.co_code, frame.f_lasti)
    return () if (rule := RULES[opcode]) is None else rule(frame, argument)


def _attribute(owner: Any, name: str, writes: bool) -> Sequence[Access]:
    cls = type(owner)
    if issubclass(cls, type):
        return ((CLASSES, name, writes),)
    if cls.__flags__ & IS_SEALED and not cls.__dictoffset__:
        return ((CLASSES, name, False),) if cls is super else ()
    if issubclass(cls, threading.local):
        return ()
    return ((owner, name, True),) if writes else ((owner, name, False), (CLASSES, name, False))


def _item(owner: Any, key: Any, writes: bool) -> Sequence[Access]:
    cls = type(owner)
    if issubclass(cls, dict) and type(key) in (str, int):
        is_new = not dict.__contains__(owner, key)
        if is_new and (writes or hasattr(cls, "__missing__")):
            return (owner, key, True), (owner, _KEYS, True)
        return ((owner, key, writes),)
    if cls is list and type(key) is int and key >= 0:
        return ((owner, key, writes),)
    return _written(owner) if writes or hasattr(cls, "__missing__") else _read([owner])


def _read(values: Iterable[Any], nested: bool = False, may_write: bool = False) -> list[Access]:
    """What C touches as it looks into values. It uses up an iterator, and moves along a file."""
    left = [value for value in values if kind_of(type(value)) > INSTANCE]
    if not left:
        return left
    found: list[Access] = []
    seen = set()
    while left:
        value = left.pop()
        if (kind := kind_of(type(value))) <= INSTANCE or id(value) in seen:
            continue
        seen.add(id(value))
        if kind is METHOD:
            found += _method(value.__self__, value.__name__, [])
        elif kind is not FROZEN:
            is_used_up = kind in (ITERATOR, FILE) or type(value) is types.GeneratorType
            found.append((value, WHOLE, may_write or is_used_up))
        if kind is FILE:
            found.append((OUTSIDE, WHOLE, True))
        elif kind in (VIEW, ITERATOR) or (nested and kind in (FROZEN, CONTAINER)):
            left += gc.get_referents(value)
        elif type(value) is tuple and len(seen) > 1:  # As `zip` and `map` hold their iterators.
            left += [each for each in value if kind_of(type(each)) is ITERATOR]
    return found


def _written(value: Any) -> list[Access]:
    return _read([value], may_write=True)


def _given_to_c(arguments: list[Any], may_write: bool) -> list[Access]:
    """Unknown code may also read the attributes of its arguments, as `pickle` does."""
    objects = (x for x in arguments if kind_of(type(x)) is INSTANCE and type(x).__dictoffset__)
    states = [attributes_of(x) for x in objects if not issubclass(type(x), _KINDS[INSTANCE])]
    return _read(arguments, True, may_write) + _read(states, nested=True)


def _size(value: Any) -> Sequence[Access]:
    return ((value, _KEYS, False),) if type(value) is dict else _read([value])


def unwrapped(function: Any, arguments: list[Any]) -> tuple[Any, list[Any]]:
    """The function that a call comes down to. A method's object becomes its first argument."""
    cls = type(function)
    if cls is functools.partial:
        return unwrapped(function.func, [*function.args, *arguments])
    if cls is types.MethodType:
        return unwrapped(function.__func__, [function.__self__, *arguments])
    return function, arguments


def _call(function: Any, arguments: list[Any]) -> Sequence[Access]:
    function, arguments = unwrapped(function, arguments)
    cls = type(function)
    if cls is types.FunctionType:
        return _CALLS_MACHINE if is_own_file(function.__code__.co_filename) else ()
    if issubclass(cls, type):
        if function.__name__ in _IGNORE_CONTENTS or kind_of(function) is INSTANCE:
            return ()
        opens = [(OUTSIDE, WHOLE, True)] if kind_of(function) is FILE else []
        return opens + _read(arguments, function is str)
    if cls in _C_METHODS and arguments:
        return _method(arguments[0], function.__name__, arguments[1:])
    if cls not in (types.BuiltinFunctionType, types.MethodWrapperType):
        return [] if kind_of(cls) is INSTANCE else _method(function, "__call__", arguments)
    if is_redirected(function):
        return [*_CALLS_MACHINE, *_read(arguments, may_write=True)]
    if not issubclass(type(function.__self__), types.ModuleType):
        return _method(function.__self__, function.__name__, arguments)
    return _function(function.__self__.__name__, function.__name__, arguments)


def _function(module: str, name: str, arguments: list[Any]) -> Sequence[Access]:
    if module != "builtins":
        is_file_call = module in _FILE_MODULES and name != "fspath"
        outside = [(OUTSIDE, WHOLE, True)] if is_file_call else []
        return outside + _given_to_c(arguments, may_write=True)
    if name in _BY_NAME and len(arguments) > 1 and type(arguments[1]) is str:
        return _attribute(arguments[0], arguments[1], _BY_NAME[name])
    if name == "len" and arguments:
        return _size(arguments[0])
    return () if name in _IGNORE_CONTENTS else _read(arguments, name in _READ_NESTED)


def _method(owner: Any, name: str, arguments: list[Any]) -> Sequence[Access]:
    if name in _BY_NAME and arguments and type(arguments[0]) is str:
        return _attribute(owner, arguments[0], _BY_NAME[name])
    if type(owner) is dict and name == "get" and arguments:
        return _item(owner, arguments[0], False)
    kind = kind_of(type(owner))
    if kind in (OPAQUE, FILE):
        return _written(owner) + _given_to_c(arguments, may_write="into" in name)
    nested, writes = name in _READ_NESTED, kind is not VIEW and name not in _READERS
    return _read([owner], nested, writes) + _read(arguments, nested)


# The rule for each instruction


def _calls(name: str) -> Rule:
    def rule(frame: FrameType, argument: int) -> Sequence[Access]:
        function, *arguments = operands(frame, operand_count(name, argument))
        if name != "CALL_FUNCTION_EX":
            return _call(function, arguments)
        positional = arguments[0] if type(arguments[0]) in (tuple, list) else ()
        return [*_read(arguments), *_call(function, [*positional])]

    return rule


def _reads(name: str, nested: bool) -> Rule:
    return lambda frame, argument: _read(operands(frame, operand_count(name, argument)), nested)


def _attributes(writes: bool, shift: int = 0) -> Rule:
    return lambda frame, argument: _attribute(
        operands(frame, 1)[0], frame.f_code.co_names[argument >> shift], writes
    )


def _globals(writes: bool, shift: int = 0) -> Rule:
    """This serves for a class's body too, whose own names then seem to be shared."""
    return lambda frame, argument: (
        (frame.f_globals, frame.f_code.co_names[argument >> shift], writes),
    )


def _cells(writes: bool) -> Rule:
    return lambda frame, argument: ((cell(frame, argument), WHOLE, writes),)


def _operator(frame: FrameType, argument: int) -> Sequence[Access]:
    symbol, (left, right) = SYMBOLS[argument], operands(frame, 2)
    if symbol == "[]":
        return _item(left, right, False)
    return _read([left], may_write=symbol.endswith("=")) + _read([right], symbol == "%")


def _contains(frame: FrameType, argument: int) -> Sequence[Access]:
    key, owner = operands(frame, 2)
    return _item(owner, key, False) if type(owner) is dict else _read([owner, key], nested=True)


def _matches_class(frame: FrameType, argument: int) -> Sequence[Access]:
    subject = operands(frame, 3)[0]
    return () if issubclass(type(subject), type) else ((subject, WHOLE, False),)


SYMBOLS: list[str] = [symbol for _, symbol in vars(dis)["_nb_ops"]]
CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
WITHS = ("BEFORE_WITH", "WITH_EXCEPT_START")  # Each calls a method that is not on the stack.
_TESTS = [name for name in dis.opmap if name.endswith(("_FALSE", "_TRUE", "_OR_POP"))]
_FORMATS = ("CONVERT_VALUE", "FORMAT_SIMPLE", "FORMAT_VALUE", "FORMAT_WITH_SPEC")
_BY_INSTRUCTION: dict[str, Rule | None] = {
    **{name: _reads(name, name in (*_FORMATS, "COMPARE_OP")) for name in OPERAND_COUNTS},
    **dict.fromkeys([name for name in dis.opmap if name.endswith("_NONE")] + ["IS_OP"]),
    **dict.fromkeys([*_TESTS, "TO_BOOL", "UNARY_NOT"], lambda f, _: _size(operands(f, 1)[0])),
    **{name: _calls(name) for name in CALLS},
    **dict.fromkeys(WITHS, lambda frame, argument: _CALLS_MACHINE),
    **dict.fromkeys(("LOAD_METHOD", "IMPORT_FROM"), _attributes(False)),
    **dict.fromkeys(("STORE_ATTR", "DELETE_ATTR"), _attributes(True)),
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_NAME", "DELETE_NAME"), _globals(True)),
    **dict.fromkeys(("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"), _cells(False)),
    **dict.fromkeys(("STORE_DEREF", "DELETE_DEREF"), _cells(True)),
    "LOAD_ATTR": _attributes(False, shift=int(sys.version_info >= (3, 12))),
    "LOAD_SUPER_ATTR": lambda f, argument: ((CLASSES, f.f_code.co_names[argument >> 2], False),),
    "LOAD_GLOBAL": _globals(False, shift=1),
    "LOAD_NAME": _globals(False),
    "BINARY_OP": _operator,
    "BINARY_SUBSCR": lambda frame, _: _item(*operands(frame, 2), writes=False),  # type: ignore[misc]
    "STORE_SUBSCR": lambda frame, _: _item(*operands(frame, 2), writes=True),  # type: ignore[misc]
    "DELETE_SUBSCR": lambda frame, _: _written(operands(frame, 2)[0]),
    "STORE_SLICE": lambda frame, _: _written(operands(frame, 3)[0]),
    "CONTAINS_OP": _contains,
    "MATCH_CLASS": _matches_class,
}
RULES = [_BY_INSTRUCTION.get(name) for name in dis.opname[:256]]  # By opcode.
