"""Describes, for each class, where its objects keep their state.

A layout reads the object's real storage. It never calls `__getstate__`, `__reduce__`, `__eq__` or
any other method that the user's class can replace.
"""

from __future__ import annotations

import functools
import gc
import itertools
import operator
import random
import re
import struct
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from worldline.api.context import Context, Disk, Port, Stream
from worldline.machine.ambient import StandIn
from worldline.machine.native import Redirect
from worldline.memory import sets
from worldline.memory.origins import Origin, origin_of
from worldline.model.values import ATOMS

MISSING: Any = type("Missing", (), {})()  # In place of an empty slot, cell or name.
MAX_DEPTH = 150  # Each level takes up to three of Python's thousand frames.


class Uncaptured(Exception):
    """Some state cannot be copied or compared. The message is a noun phrase that names it."""


def _nothing(value: Any) -> Sequence[Any]:
    return ()


def _none(*arguments: Any) -> None:
    return None


@dataclass(frozen=True)
class Core:
    """The storage of one built-in class. A mutable one has `blank` and `fill`; others, `make`."""

    parts: Callable[[Any], Sequence[Any]] = _nothing  # The objects directly inside it.
    data: Callable[[Any], Any] = _none  # The rest of its state, as a value to compare.
    blank: Callable[[Any], Any] | None = None  # An empty one like it.
    fill: Callable[[Any, Sequence[Any], Any], Any] | None = None  # False if it was not exact.
    make: Callable[[Any, Sequence[Any]], Any] | None = None  # One like it, with other parts.
    mutable: bool = True


def _new(base: Any) -> Callable[[Any], Any]:
    return lambda value: base.__new__(type(value))


def _sequence(base: Any, blank: Any = None, data: Callable[[Any], Any] = _none) -> Core:
    def fill(value: Any, parts: Sequence[Any], data: Any) -> None:
        base.clear(value)
        base.extend(value, parts)

    return Core(lambda value: [*base.__iter__(value)], data, blank or _new(base), fill)


def _blank_deque(value: Any) -> Any:
    blank: Any = deque.__new__(type(value))
    deque.__init__(blank, (), value.maxlen)
    return blank


def _blank_exception(value: Any) -> Any:
    cls: Any = type(value)
    return BaseException.__new__(cls)


def _mapping(base: Any, *fields: str) -> Core:
    """Its parts are its `fields`, and then each key and its value."""

    def parts(value: Any) -> Sequence[Any]:
        own = [getattr(value, name) for name in fields]
        return [*own, *itertools.chain.from_iterable(base.items(value))]

    def fill(value: Any, parts: Sequence[Any], data: Any) -> None:
        base.clear(value)
        rest = iter(parts)
        for name in fields:
            setattr(value, name, next(rest))
        for key in rest:
            base.__setitem__(value, key, next(rest))

    return Core(parts, blank=_new(base), fill=fill)


def _fields(*names: str, blank: Callable[[Any], Any]) -> Core:
    def fill(value: Any, parts: Sequence[Any], data: Any) -> None:
        for name, part in zip(names, parts, strict=True):
            if part is not MISSING:
                object.__setattr__(value, name, part)
            elif _field(value, name) is not MISSING:
                object.__delattr__(value, name)

    return Core(lambda value: [_field(value, name) for name in names], blank=blank, fill=fill)


def _field(value: Any, name: str) -> Any:
    try:
        return object.__getattribute__(value, name)
    except (AttributeError, ValueError):  # An empty cell raises the second.
        return MISSING


def _frozen(
    parts: Callable[[Any], Sequence[Any]], make: Any = None, data: Callable[[Any], Any] = _none
) -> Core:
    return Core(parts, data, make=make, mutable=False)


def _scalar(base: Any) -> Core:
    """For a subclass of int, str and the like, which may have attributes too."""
    return _frozen(
        _nothing,
        lambda value, parts: base.__new__(type(value), *base.__getnewargs__(value)),
        lambda value: repr(base.__getnewargs__(value)),
    )


def _make_function(value: Any, parts: Sequence[Any]) -> Any:
    function = types.FunctionType(value.__code__, value.__globals__, value.__name__, None, parts[0])
    function.__qualname__, function.__doc__ = value.__qualname__, value.__doc__
    function.__module__ = value.__module__
    return function


def _make_count(value: Any, parts: Sequence[Any]) -> Any:
    numbers = re.fullmatch(r"count\((-?\d+)(?:, (-?\d+))?\)", repr(value))
    if numbers is None:
        raise Uncaptured("a count that is not in whole numbers")
    return itertools.count(int(numbers[1]), int(numbers[2] or 1))


def _fill_bytes(value: Any, parts: Sequence[Any], data: bytes) -> None:
    bytearray.__setitem__(value, slice(None), data)


def _referents(value: Any) -> Sequence[Any]:
    return gc.get_referents(value)


_Generator: Any = random.Random.__base__
_Cache: Any = type(functools.lru_cache(len))
_function = _fields("__code__", "__defaults__", "__kwdefaults__", blank=_none)

_CORES: dict[type, Core] = {
    object: Core(blank=_new(object), fill=_none),
    types.SimpleNamespace: Core(blank=_new(types.SimpleNamespace), fill=_none),
    list: _sequence(list),
    deque: _sequence(deque, blank=_blank_deque, data=operator.attrgetter("maxlen")),
    dict: _mapping(dict),
    OrderedDict: _mapping(OrderedDict),
    defaultdict: _mapping(defaultdict, "default_factory"),
    set: Core(lambda value: [*set.__iter__(value)], sets.stable_order, _new(set), sets.refill),
    bytearray: Core(_nothing, bytearray.copy, _new(bytearray), _fill_bytes),
    _Generator: Core(
        _nothing,
        _Generator.getstate,
        _new(_Generator),
        lambda value, parts, data: _Generator.setstate(value, data),
    ),
    BaseException: _fields(
        "args",
        "__cause__",
        "__context__",
        "__traceback__",
        blank=_blank_exception,
    ),
    types.CellType: _fields("cell_contents", blank=lambda value: types.CellType()),
    # Its closure comes first, and is given when it is made. The rest can be assigned.
    types.FunctionType: Core(
        lambda value: [value.__closure__, *_function.parts(value)],
        fill=lambda value, parts, data: _function.fill(value, parts[1:], data),  # type: ignore[misc]
        make=_make_function,
    ),
    itertools.count: Core(data=repr, make=_make_count),
    # Its entries cannot be read, so only an empty one can be put back.
    _Cache: Core(
        data=lambda value: value.cache_info().currsize,
        fill=lambda value, parts, data: value.cache_clear(),
    ),
    tuple: _frozen(
        lambda value: [*tuple.__iter__(value)],
        lambda value, parts: tuple.__new__(type(value), parts),
    ),
    frozenset: _frozen(lambda value: [*frozenset.__iter__(value)], None, sets.stable_order),
    types.MethodType: _frozen(
        operator.attrgetter("__func__", "__self__"), lambda value, parts: types.MethodType(*parts)
    ),
    **{
        cls: _frozen(
            lambda value: [value.__self__],
            lambda value, parts: getattr(parts[0], value.__name__),
            operator.attrgetter("__qualname__"),
        )
        for cls in (types.BuiltinMethodType, types.MethodWrapperType, type(re.compile("").match))
    },
    functools.partial: _frozen(
        operator.attrgetter("func", "args", "keywords"),
        lambda value, parts: type(value)(parts[0], *parts[1], **parts[2]),
    ),
    **{cls: _frozen(_referents) for cls in (property, staticmethod, classmethod, slice)},
    **{cls: _frozen(_referents) for cls in (types.MappingProxyType, operator.methodcaller)},
    **{cls: _frozen(_referents, None, repr) for cls in (operator.itemgetter, operator.attrgetter)},
    **{cls: _scalar(cls) for cls in (int, float, str, bytes)},
}
if sys.version_info >= (3, 15):
    _CORES[frozendict] = _frozen(
        lambda value: [*itertools.chain.from_iterable(frozendict.items(value))],
        lambda value, parts: frozendict.__new__(
            type(value), zip(parts[::2], parts[1::2], strict=True)
        ),
    )


class _Values:
    """Immutable classes whose objects are told apart by `repr`. None is imported to ask."""

    _NAMES = frozenset(
        "builtins.complex builtins.range decimal.Decimal fractions.Fraction uuid.UUID "
        "pathlib.PurePosixPath pathlib._local.PurePosixPath datetime.date datetime.time "
        "datetime.datetime datetime.timedelta datetime.timezone".split()
    )

    _SHORT_NAMES = frozenset(name.rpartition(".")[2] for name in _NAMES)

    def __contains__(self, cls: type) -> bool:
        name = cls.__name__
        return name in self._SHORT_NAMES and f"{cls.__module__}.{name}" in self._NAMES


VALUES = _Values()
# These hold no state that a role reads back, and are told apart by identity.
_INERT: tuple[type, ...] = (
    types.CodeType, types.EllipsisType, types.NotImplementedType, types.GenericAlias,
    types.UnionType, types.GetSetDescriptorType, types.MemberDescriptorType,
    types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType,
    re.Pattern, struct.Struct, StandIn, type(MISSING),
)  # fmt: skip
if sys.version_info >= (3, 15):
    _INERT += (sentinel,)
_INERT_MODULES = ("typing", "dataclasses", "__future__")
_GLOBAL_GENERATOR = vars(random)["_inst"]


def is_inert(value: Any) -> bool:
    cls = type(value)
    return (
        issubclass(cls, _INERT)
        or cls.__module__ in _INERT_MODULES
        or cls.__name__ == "_tuplegetter"
        or ("logging" in sys.modules and issubclass(cls, sys.modules["logging"].Logger))
        or value is _GLOBAL_GENERATOR
        or cls.__module__ == Redirect.__module__
    )


def is_code(value: Any) -> bool:
    """Whether it is a class, a module or a member of an enum: one of a kind, and never copied."""
    return issubclass(type(value), type | types.ModuleType | Enum)


class Layout:
    """A built-in core, plus the `__dict__` and the slots that class statements added."""

    def __init__(self, cls: type) -> None:
        if issubclass(cls, Context | Port | Stream | Disk):
            raise Uncaptured("ctx, or a part of it")
        if hasattr(cls, "__del__"):
            raise Uncaptured(describe_class(cls))
        self.slots: list[Any] = []
        base: Any = cls
        while base not in _CORES:
            own = [v for v in vars(base).values() if type(v) is types.MemberDescriptorType]
            self.slots += own if "__slots__" in vars(base) else ()
            if origin_of(base) is Origin.LIBRARY or _has_hidden_fields(base, len(own)):
                raise Uncaptured(describe_class(cls))
            base = base.__base__
        self.core = _CORES[base]
        self.has_dict = cls.__dictoffset__ != 0
        params = getattr(cls, "__dataclass_params__", None)
        # A subclass that is not itself a dataclass can be given new attributes.
        self.is_body = params is not None and params.frozen and "__dataclass_params__" in vars(cls)
        self.is_plain = base is object and self.has_dict and not self.slots
        self.mutable = self.core.mutable or bool(self.has_dict or self.slots)

    def attributes(self, value: Any) -> list[Any]:
        """The value in each slot, and then its `__dict__`, which another object may share."""
        found = [_slot(slot, value) for slot in self.slots]
        return [*found, dict_of(value)] if self.has_dict else found

    def set_attributes(self, value: Any, attributes: Sequence[Any]) -> None:
        for slot, attribute in zip(self.slots, attributes, strict=False):
            if attribute is not MISSING:
                slot.__set__(value, attribute)
            elif _slot(slot, value) is not MISSING:
                slot.__delete__(value)
        if self.has_dict and dict_of(value) is not attributes[-1]:
            object.__setattr__(value, "__dict__", attributes[-1])

    def can_restore(self, value: Any) -> bool:
        if type(value) is _Cache:
            return not self.core.data(value)
        return self.core.fill is not None or not self.core.mutable

    def fields(self, value: Any) -> Iterable[Any]:
        """The values of a body's fields."""
        found = [_slot(slot, value) for slot in self.slots] if self.slots else []
        return [*found, *dict_of(value).values()] if self.has_dict else found


def dict_of(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = object.__getattribute__(value, "__dict__")
    return found


def _slot(slot: Any, value: Any) -> Any:
    try:
        return slot.__get__(value)
    except AttributeError:
        return MISSING


def _has_hidden_fields(cls: Any, slots: int) -> bool:
    """Whether its instances are larger than a class statement would have made them."""
    base = cls.__base__
    pointers = slots if "__slots__" in vars(cls) else 0
    pointers += cls.__weakrefoffset__ > 0 and not base.__weakrefoffset__
    pointers += bool(cls.__dictoffset__ and not base.__dictoffset__ and not cls.__flags__ & 1 << 4)
    return bool(cls.__basicsize__ > base.__basicsize__ + pointers * struct.calcsize("P"))


def describe_class(cls: type) -> str:
    module = cls.__module__.lstrip("_")
    own = origin_of(cls) is Origin.USER or module == "builtins"
    return f"an object of class {cls.__name__ if own else f'{module}.{cls.__name__}'}"


_LAYOUTS: dict[type, Layout] = {}


def layout_of(cls: type) -> Layout:
    """Raises Uncaptured."""
    layout = _LAYOUTS.get(cls)
    if layout is None:
        if len(_LAYOUTS) > 2_000:  # Classes made inside a scenario are new in each declaration.
            _LAYOUTS.clear()
        layout = _LAYOUTS[cls] = Layout(cls)
    return layout


def has_identity(value: Any) -> bool:
    """Whether a fingerprint says which object it is, and not only what it holds."""
    if type(value) in ATOMS or type(value) in VALUES:
        return value is None or type(value) is bool
    if is_code(value) or is_inert(value):
        return True
    try:
        layout = layout_of(type(value))
    except Uncaptured:
        return False
    return layout.core.mutable and not layout.is_body


def _is_body_class(cls: type) -> bool:
    try:
        return layout_of(cls).is_body
    except Uncaptured:
        return False


@functools.lru_cache(maxsize=2_000)
def _has_attributes(cls: type) -> bool:
    """A subclass of frozenset may have slots, and from 3.15 so may a subclass of tuple."""
    return bool(cls.__dictoffset__) or any(vars(base).get("__slots__") for base in cls.__mro__)


def is_constant(value: Any, depth: int = 0) -> bool:
    """Whether it is a value that cannot change, with nothing inside it that can."""
    cls = type(value)
    if cls in ATOMS or cls in VALUES or issubclass(cls, Enum):
        return True
    if cls is tuple or (issubclass(cls, tuple | frozenset) and not _has_attributes(cls)):
        inside = value
    elif hasattr(cls, "__dataclass_params__") and _is_body_class(cls):
        inside = layout_of(cls).fields(value)
    else:
        return False
    for part in inside:
        if type(part) not in ATOMS and not (depth < MAX_DEPTH and is_constant(part, depth + 1)):
            return False
    return True
