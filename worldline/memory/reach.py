"""Finds all that some code can reach through its objects, its classes and its globals."""

from __future__ import annotations

import builtins
import functools
import importlib.util
import sys
import types
from collections import Counter, deque
from collections.abc import Container, Iterable
from contextlib import suppress
from enum import Enum, auto
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

from worldline.memory.bytecode import Reading, Use, read
from worldline.memory.layouts import (
    MISSING,
    VALUES,
    Uncaptured,
    describe_class,
    dict_of,
    has_identity,
    is_code,
    is_inert,
    layout_of,
)
from worldline.memory.origins import Origin, of_module, origin_of
from worldline.memory.watch import Binding, class_items, member_items
from worldline.model.errors import place
from worldline.model.values import ATOMS


class Risk(Enum):
    IDENTITY = auto()  # It may tell two equal constants apart, so states cannot be merged.
    UNCOPIED = auto()  # A copy would not behave like the original.
    UNRESTORED = auto()  # It can be copied, but not put back as it was.
    LIBRARY = auto()  # It runs code that was not read.
    REFLECTION = auto()  # It can reach things that it does not name.


class Doubt(NamedTuple):
    """A reason that some state may not have been captured."""

    risk: Risk
    what: str  # Completes "the code ...".
    line: str
    attribute: str | None = None  # The attribute through which it was reached.
    value: Any = None
    module: str = ""  # The library's, if the risk is LIBRARY.


_REFLECTIVE = frozenset({"eval", "exec", "globals", "__import__", "input", "breakpoint"})
_REFLECTIVE_ATTRIBUTES = frozenset(
    """
    __globals__ __subclasses__ __builtins__ __bases__ f_globals f_locals f_back gi_frame tb_frame
    _port getcontext setcontext setLevel addHandler addFilter basicConfig FileHandler
    __annotations__ __annotate__ __value__ __bound__ __constraints__ __default__
    """.split()
)
# These run annotations, which are code that was not read. So do the last attributes above.
_EVALUATORS = frozenset({"get_type_hints", "evaluate_forward_ref"})
_LAZY_IMPORT = getattr(types, "LazyImportType", None)  # What `lazy import` binds, from 3.15.
_LOGGER_SETTINGS = ("level", "disabled", "propagate")
_INTERPRETER_TABLES = {
    id(t): t for t in (sys.modules, sys.path, sys.argv, sys.meta_path, vars(builtins))
}
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__")
_UNFREEZING = ("__setattr__", "__delattr__", "__dict__", "__setstate__")
_COLLECTORS = (list, set, dict, deque, Counter)
_SET_WORDS = frozenset({"set", "frozenset", "hash", "keys"})


class Reach:
    """What can be reached from some roots. With `shallow`, classes and globals go in `beyond`.

    A collector is a container that the code only adds to. It is not entered, because nothing in
    it can change what the code does, and its owner expects to find it full afterwards.
    """

    def __init__(
        self, roots: Iterable[Any], line: str = "", shallow: bool = False, stop: Container[int] = ()
    ) -> None:
        self.objects: dict[int, Any] = {}  # All that can change: classes and functions too.
        self.bindings: dict[Any, Binding] = {}  # The globals that it assigns.
        self.names: set[Any] = set()  # The globals that it mentions, keyed as `bindings` is.
        self.values: list[Any] = []  # The values of the globals that it reads.
        self.rebound_cells: set[int] = set()
        self.collectors: dict[int, Any] = {}  # Collectors, and the cells that hold them.
        self.beyond: dict[int, tuple[Any, str]] = {}  # Not entered: globals, or objects in `stop`.
        self.doubts: list[Doubt] = []
        self.stores: dict[str, str] = {}  # For each attribute that it assigns, a line that does.
        self.stores_elsewhere: set[str] = set()  # Those that it assigns on more than `self`.
        self.compared: dict[str, str] = {}  # The attributes on the right of an `is`, with a line.
        self.constant_attributes: set[str] = set()  # Those that hold, or may give, a constant.
        self.loads: set[str] = set()
        self.frozen: list[dict[str, Any]] = []  # The `__dict__` of each frozen dataclass.
        self.may_unfreeze = False  # Whether it may change one of those.
        self.uses_sets = self.imports_late = self.changes_classes = False
        self.seen: dict[int, Any] = {}
        self._shallow, self._stop = shallow, stop
        self._queue: deque[tuple[Any, str, str | None]] = deque()
        self.extend((root, line) for root in roots)

    def extend(self, roots: Iterable[tuple[Any, str]]) -> None:
        """Go on from more objects, each with the line that led to it."""
        queue, seen = self._queue, self.seen
        for value, line in roots:
            if id(value) not in seen:
                seen[id(value)] = value
                self._visit(value, line, None)
        while queue:
            value, line, attribute = queue.popleft()
            if id(value) in self._stop or (self._shallow and is_code(value)):
                self.beyond.setdefault(id(value), (value, line))
            else:
                self._visit(value, line, attribute)

    def _add(self, values: Iterable[Any], line: str, attribute: str | None = None) -> None:
        for value in values:
            if type(value) not in ATOMS and id(value) not in self.seen:
                self.seen[id(value)] = value
                self._queue.append((value, line, attribute))

    def _add_global(self, value: Any, line: str) -> None:
        if not self._shallow:
            self._add([value], line)
        elif type(value) not in ATOMS:
            self.beyond.setdefault(id(value), (value, line))

    def _doubt(self, risk: Risk, what: str, line: str) -> None:
        self.doubts.append(Doubt(risk, what, line))

    def _visit(self, value: Any, line: str, attribute: str | None) -> None:
        cls = type(value)
        if value is object.__setattr__ or value is object.__delattr__:
            self._note_unfreezing(value.__name__, line)
        if cls in ATOMS or cls in VALUES or is_inert(value):
            return
        if id(value) in _INTERPRETER_TABLES:
            self._doubt(Risk.REFLECTION, "uses the interpreter's own tables", line)
        elif cls is _LAZY_IMPORT:
            self._add([self._imported(value, line)], line)
        elif issubclass(cls, ModuleType):
            self._module(value, line)
        elif issubclass(cls, type):
            self._class(value, line)
        elif issubclass(cls, Enum):
            self._add([cls], line)
            if origin_of(cls) is Origin.USER:
                self.objects[id(value)] = value
                self._add(member_items(value).values(), line)
        elif cls is FunctionType:
            self._function(value, line)
        elif cls is BuiltinFunctionType and isinstance(value.__self__, ModuleType):
            self._check_trusted(value, line)
        else:
            self._object(value, line, attribute)

    def _check_trusted(self, code: Any, line: str) -> None:
        if origin_of(code) is Origin.LIBRARY:
            module = "" if isinstance(code, ModuleType) else str(code.__module__).lstrip("_")
            name = code.__name__ if code is open else f"{module}.{code.__name__}".lstrip(".")
            self._library(name, module or code.__name__, line)

    def _library(self, name: str, module: str, line: str) -> None:
        what = f"uses {name}, which may keep state of its own"
        self.doubts.append(Doubt(Risk.LIBRARY, what, line, module=module))

    def _module(self, module: ModuleType, line: str) -> None:
        if origin_of(module) is Origin.LIBRARY:
            return self._check_trusted(module, line)
        self._doubt(Risk.REFLECTION, "uses a module as an object", line)
        if origin_of(module) is Origin.TRUSTED:
            return
        for name, value in list(vars(module).items()):
            if not name.startswith("__"):
                self._bind(vars(module), name)
                self._add([value], line)

    def _class(self, cls: type, line: str) -> None:
        if origin_of(cls) is not Origin.USER:
            return self._check_trusted(cls, line)
        self.objects[id(cls)] = cls
        self._add([type(cls), *cls.__bases__], line)
        frozen = getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
        for name, value in class_items(cls).items():
            if not has_identity(value) or hasattr(type(value), "__get__"):
                self.constant_attributes.add(name)
            if type(value) is functools.cached_property:
                self._add([value.func], line)
                if frozen:
                    code = value.func.__code__
                    where = place(code.co_filename, code.co_firstlineno)
                    self._doubt(Risk.UNCOPIED, "caches a value on a frozen dataclass", where)
            else:
                self._add([value], line, name)

    def _object(self, value: Any, line: str, attribute: str | None) -> None:
        cls = type(value)
        self._add([cls], line)
        self.uses_sets |= issubclass(cls, set | frozenset)
        try:
            layout = layout_of(cls)
        except Uncaptured as reason:
            self.doubts.append(Doubt(Risk.UNCOPIED, f"keeps {reason}", line, attribute, value))
            if origin_of(cls) is Origin.USER and cls.__dictoffset__:
                self._add([dict_of(value)], line)  # Its attributes can still be watched.
            return
        if layout.has_dict:
            self.constant_attributes.update(
                k for k, item in dict_of(value).items() if not has_identity(item)
            )
        if layout.is_body:
            self.frozen += [dict_of(value)] if layout.has_dict else []
            return self._add(layout.fields(value), line, attribute)
        if layout.mutable:
            self.objects[id(value)] = value
            if not layout.can_restore(value):
                what = f"keeps {describe_class(cls)}"
                self.doubts.append(Doubt(Risk.UNRESTORED, what, line, attribute, value))
        if layout.has_dict:
            for name, item in dict_of(value).items():
                self._add([item], line, name if type(name) is str else attribute)
        self._add([*layout.attributes(value), *layout.core.parts(value)], line, attribute)

    def _function(self, function: FunctionType, line: str) -> None:
        code, origin = function.__code__, origin_of(function)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if origin is Origin.TRUSTED and function.__name__ in _EVALUATORS:
            self._doubt(Risk.REFLECTION, f"uses {function.__name__}", line)
        if origin is Origin.USER:
            line = place(code.co_filename, code.co_firstlineno)
            cells = self._code(function, read(code), cells)
        elif origin is Origin.LIBRARY:
            self._check_trusted(function, line)
            return self._add([vars(function).get("__wrapped__")], line)
        elif function.__name__ == "__repr__" or not (cells or function.__name__ == "__init__"):
            return self._add([vars(function).get("__wrapped__")], line)
        self.objects[id(function)] = function
        own = (function.__defaults__, function.__kwdefaults__, vars(function))
        self._add([*own, *cells.values()], line)

    def _code(self, function: FunctionType, reading: Reading, cells: dict[str, Any]) -> Any:
        """Follow what the user's function names. Gives the cells that it can read."""
        at = functools.partial(place, function.__code__.co_filename)
        self.uses_sets |= reading.makes_sets or not _SET_WORDS.isdisjoint(reading.loads)
        self.loads.update(reading.loads)
        for name, line in reading.stores.items():
            self.stores.setdefault(name, at(line))
        self.stores_elsewhere.update(reading.stores_elsewhere, reading.updates_elsewhere)
        for name, line in reading.stores_elsewhere.items():
            may_log = "logging" in function.__globals__ and name in _LOGGER_SETTINGS
            if may_log or "getLogger" in reading.loads or reading.imports:
                self._doubt(Risk.REFLECTION, "may change a logger or a module", at(line))
        for name in sorted(_REFLECTIVE_ATTRIBUTES & reading.loads.keys()):
            self._doubt(Risk.REFLECTION, f"uses {name}", at(reading.loads[name]))
        for name in _UNFREEZING:
            if name in reading.loads and function.__name__ not in (*_CONSTRUCTORS, name):
                self._note_unfreezing(name, at(reading.loads[name]))
        if reading.initializes is not None:
            self._note_unfreezing("__init__", at(reading.initializes))
        self.changes_classes |= "__class__" in reading.loads
        for name, line in reading.identity_tests.items():
            self.compared.setdefault(name, at(line))
        for (module, level), line in reading.imports.items():
            self._import(function, "." * level + module, at(line))
        for name, is_global in reading.rebinds:
            if is_global:
                self._bind(function.__globals__, name)
            elif name in cells:
                self.rebound_cells.add(id(cells[name]))
        entered = dict(cells)
        for name, cell in cells.items():
            uses = [use for use in reading.uses if use.name == name and not use.is_global]
            if (name, False) in reading.rebinds:
                continue
            only_adds = uses and all(use.only_adds for use in uses)
            # A module is followed below, as it would be in a global.
            if isinstance(_inside(cell), ModuleType) or (
                only_adds and self._collects(_inside(cell))
            ):
                self.collectors[id(cell)] = entered.pop(name)
        # pytest rewrites an assert to use names that start with @, and to show each module in it.
        is_rewritten = any(use.name.startswith("@") for use in reading.uses)
        for use, line in reading.uses.items():
            if use.is_global:
                value = self._global(function, use, at(line))
            else:
                value = _inside(cells[use.name]) if use.name in cells else MISSING
            is_module = isinstance(value, ModuleType)
            is_shown = is_rewritten and is_module and not (use.attributes or use.assigns)
            if use.name.startswith("@") or (is_shown and origin_of(value) is not Origin.USER):
                continue
            if use.is_global or is_module:
                self._follow(value, use, at(line))
            elif use.compared:
                self._check_identity(value, use.attributes, at(line))
        return entered

    def _note_unfreezing(self, name: str, line: str) -> None:
        self.may_unfreeze = True
        self._doubt(Risk.UNCOPIED, f"uses {name}, which can change a frozen object", line)

    def _collects(self, value: Any) -> bool:
        if type(value) in _COLLECTORS:
            self.collectors[id(value)] = value
        return type(value) in _COLLECTORS

    def _bind(self, names: dict[str, Any], name: str) -> None:
        self.bindings.setdefault((id(names), name), Binding(names, name))
        self.names.add((id(names), name))

    def _global(self, function: FunctionType, use: Use, line: str) -> Any:
        self.names.add((id(function.__globals__), use.name))
        value = function.__globals__.get(use.name, MISSING)
        if value is MISSING:
            value = vars(builtins).get(use.name, MISSING)
            self.uses_sets |= use.name in _SET_WORDS
            if use.name in _REFLECTIVE:
                self._doubt(Risk.REFLECTION, f"uses {use.name}", line)
            elif use.name == "id":
                self._doubt(Risk.UNCOPIED, "uses id", line)
            elif use.name == "vars":
                self._note_unfreezing(use.name, line)
            self.changes_classes |= use.name == "setattr"
        return self._imported(value, line)

    def _follow(self, value: Any, use: Use, line: str) -> None:
        if use.only_adds and self._collects(value):
            return
        rest = list(use.attributes)
        while rest and isinstance(value, ModuleType):
            if value is sys and rest[0] in ("stdout", "stderr"):
                return
            self.names.add((id(vars(value)), rest[0]))
            module, name = value, rest.pop(0)
            if (
                type(lazy := vars(module).get(name)) is _LAZY_IMPORT
                and origin_of(module) is Origin.USER
            ):
                value = self._imported(lazy, line)  # `getattr` would run the import.
            else:
                value = getattr(module, name, MISSING)
            known = type(value) in ATOMS or callable(value) or isinstance(value, ModuleType)
            if not known and origin_of(module) is Origin.LIBRARY:
                return self._library(module.__name__, f"data of {module.__name__}", line)
        self.values.append(value)
        if use.compared:
            self._check_identity(value, rest, line)
        if use.assigns is not None and not rest:
            self.changes_classes = True
            if isinstance(value, ModuleType):
                self._bind(vars(value), use.assigns)
                return
            is_named = isinstance(value, type | FunctionType)
            if is_inert(value) or (is_named and origin_of(value) is not Origin.USER):
                self._doubt(Risk.REFLECTION, f"assigns to {use.name}.{use.assigns}", line)
        self._add_global(value, line)

    def _check_identity(self, value: Any, attributes: Iterable[str], line: str) -> None:
        """`is` is safe against something that a fingerprint already names by its identity."""
        for name in attributes:
            found = vars(value).get(name, MISSING) if isinstance(value, type) else MISSING
            value = value.__members__.get(name, found) if isinstance(value, type(Enum)) else found
        if value is MISSING or not has_identity(value):
            self.compared.setdefault("", line)

    def _import(self, function: FunctionType, name: str, line: str) -> None:
        package = function.__globals__.get("__package__")
        if name.startswith(".") and package:
            name = importlib.util.resolve_name(name, package)
        self._late_import(name, "imports a module inside a function", line)

    def _imported(self, value: Any, line: str) -> Any:
        """Give what a lazy import stands for, or MISSING. Any other value is given back.

        Only a trusted module is loaded here. Loading another could change what a world does.
        """
        if type(value) is not _LAZY_IMPORT:
            return value
        name = repr(value).split("'")[1]  # As in <lazy_import 'shop.stock'>.
        while "." in name and name not in sys.modules and of_module(name) is not Origin.TRUSTED:
            name = name.rpartition(".")[0]
        self._late_import(name, "uses a lazy import that has not run yet", line)
        if of_module(name) is Origin.TRUSTED:
            with suppress(ImportError):  # The world that uses it will report this.
                return value.resolve()
        return MISSING

    def _late_import(self, name: str, what: str, line: str) -> None:
        origin = Origin.USER if name.startswith(".") else of_module(name)
        if origin is Origin.LIBRARY:
            self._library(name, name, line)
        elif origin is Origin.USER:
            self.imports_late = True
            self._doubt(Risk.REFLECTION, what, line)
            self._add_global(sys.modules.get(name), line)


def _inside(cell: Any) -> Any:
    return layout_of(type(cell)).core.parts(cell)[0]
