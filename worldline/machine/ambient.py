"""Replaces the wall clock and the system's randomness while a world runs.

A process gets virtual ones. A plain role gets the real ones, but its use of them is noted,
and the determinism check varies them to see whether anything depends on them.
"""

from __future__ import annotations

import datetime
import operator
import os
import random
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import BuiltinMethodType, FrameType
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from worldline.machine.native import (
    UNTOUCHED,
    Attributes,
    Change,
    Redirect,
    Rewrite,
    copy_of,
    original,
)
from worldline.model.errors import caller, place
from worldline.model.sources import is_engine_file, is_own_file, is_user_file

WALL, MONOTONIC, PROCESSOR = "time", "monotonic", "processor"
_CLOCKS = {
    "time": WALL,
    "monotonic": MONOTONIC,
    "perf_counter": MONOTONIC,
    "clock_gettime": MONOTONIC,
    "process_time": PROCESSOR,
    "thread_time": PROCESSOR,
}
# Linux's numbers for clock_gettime: REALTIME, the two CPUTIMEs, REALTIME_COARSE and TAI.
_NUMBERED = {0: WALL, 2: PROCESSOR, 3: PROCESSOR, 5: WALL, 11: WALL}
_DRAWS = [n for n in random.__all__ if getattr(getattr(random, n), "__self__", None) is not None]
IMPORT_SEED = 0  # The seed of any generator that a library makes as it is imported.
WALL_CLOCK, GLOBAL_RANDOM, ENTROPY = "the wall clock", "the global random generator", "os.urandom"


class Source(Protocol):
    """Supplies time and randomness in place of the real machine."""

    def nanoseconds(self, clock: str) -> int: ...
    def generator(self) -> random.Random: ...


class _State(threading.local):
    running = False  # Whether this thread is inside a world.
    source: Source | None = None
    thread: Any = None  # The running thread of a process.
    touched: tuple[str, str] | None = None  # What a plain role read, and at which line.


state = _State()


def _source(what: str) -> Source | None:
    """The source that answers a call, if there is one. If not, note a plain role's use."""
    if state.source is not None and state.thread is not None:
        return state.source
    if state.running:
        path = sys._getframe(2).f_code.co_filename
        if is_own_file(path) and path != __file__:
            return None
        if state.source is None and "logging" not in path:
            if state.touched is None or what == GLOBAL_RANDOM:
                state.touched = (what, caller())
    return state.source


def _clock(name: str) -> Change:
    real = original(getattr(time, name))
    clock, whole = _CLOCKS[name.removesuffix("_ns")], name.endswith("_ns")

    def read(*which: int) -> Any:
        if (source := _source(WALL_CLOCK)) is None:
            return real(*which)
        nanoseconds = source.nanoseconds(_NUMBERED.get(which[0], clock) if which else clock)
        return nanoseconds if whole else nanoseconds / 1e9

    return Redirect(getattr(time, name), read)


def _calendar(name: str, default: Callable[[], Any], position: int = 0) -> Change:
    """Patch a function of `time` whose last argument defaults to the present."""
    real = original(getattr(time, name))

    def call(*args: Any) -> Any:
        given = args[position:] not in ((), (None,)) or not state.running
        return real(*args) if given else real(*args[:position], default())

    return Redirect(getattr(time, name), call)


_real_time = original(time.time)
_real_now, _real_utcnow = (vars(datetime.datetime)[name] for name in ("now", "utcnow"))


def _now(cls: Any, tz: Any = None) -> Any:
    if (source := _source(WALL_CLOCK)) is None:
        return _real_now(cls, tz)
    return cls.fromtimestamp(source.nanoseconds(WALL) // 1000 / 1e6, tz)


def _utcnow(cls: Any) -> Any:
    if state.source is None:
        _source(WALL_CLOCK)
        return _real_utcnow(cls)
    return _now(cls, datetime.UTC).replace(tzinfo=None)


def today(cls: Any) -> Any:
    """From 3.14, the real `date.today` reads the system's clock without calling `time.time`."""
    source = _source(WALL_CLOCK)
    return cls.fromtimestamp(_real_time() if source is None else source.nanoseconds(WALL) / 1e9)


DATETIME_METHODS = {"now": _now, "utcnow": _utcnow}

# The globals of `uuid` in a new process. Without libuuid, `uuid1` reads the clock through `time`.
_UNUSED_UUID_MODULE = {
    "_generate_time_safe": None,
    "_last_timestamp": None,
    "_last_timestamp_v6": None,
    "_last_timestamp_v7": None,
    "_last_counter_v7": 0,
}
_uuid_modules: WeakKeyDictionary[Source, dict[str, Any]] = WeakKeyDictionary()


def _timed_uuid(function: Any) -> Change:
    """`uuid` remembers the last time that it used. Give each source a memory of its own."""
    real = copy_of(function)

    def make(*args: Any, **kwargs: Any) -> Any:
        if (source := state.source) is None:
            return real(*args, **kwargs)
        if source not in _uuid_modules:
            _uuid_modules[source] = vars(uuid) | _UNUSED_UUID_MODULE
        return copy_of(real, _uuid_modules[source])(*args, **kwargs)

    return Rewrite(function, make)


def _draw(name: str, real: Callable[..., Any]) -> Callable[..., Any]:
    def draw(*args: Any, **kwargs: Any) -> Any:
        if (source := _source(GLOBAL_RANDOM)) is None:
            return real(*args, **kwargs)
        return getattr(source.generator(), name)(*args, **kwargs)

    return draw


def _entropy(real: Callable[[int], bytes]) -> Callable[[int], bytes]:
    def urandom(size: int) -> bytes:
        source = _source(ENTROPY)
        return real(size) if source is None else source.generator().randbytes(size)

    return urandom


def is_import(frame: FrameType) -> bool:
    """Whether it runs the body of a module that is not the program itself."""
    return frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") != "__main__"


def is_importing() -> bool:
    """Whether a library is being imported. Another run may find it loaded, and skip that code."""
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame is not None and is_import(frame) and not is_user_file(frame.f_code.co_filename)


def is_programs_own_call() -> bool:
    """Whether the call came straight from code that is not the standard library's."""
    frame: Any = sys._getframe(1)
    while frame is not None and is_own_file(frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None and not is_engine_file(frame.f_code.co_filename)


def clock_reader() -> str | None:
    """The line that reads a clock, in the user's code or a library. None if `logging` does."""
    frame: Any = sys._getframe(1)
    while frame is not None and is_engine_file(frame.f_code.co_filename):
        if frame.f_globals.get("__name__") == "logging":
            return None
        frame = frame.f_back
    return "the system" if frame is None else place(frame.f_code.co_filename, frame.f_lineno)


def _seeding(real: Callable[..., None]) -> Callable[..., None]:
    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None and state.running:
            a = IMPORT_SEED if is_importing() else os.urandom(16)
        real(self, a, version)

    return seed


class StandIn:
    """Callable like the builtin that it replaces; and like it, it does not bind as a method."""

    __slots__ = ("__call__", "__name__", "real")

    def __init__(self, real: Any, call: Callable[..., Any]) -> None:
        self.real, self.__name__ = real, real.__name__
        self.__call__ = call

    def __reduce__(self) -> Any:
        return operator.getitem, ((self.real,), 0)


class _Names:
    """Replaces the global generator's methods wherever a module has imported them."""

    def __init__(self, stand_ins: dict[Any, Callable[..., Any]]) -> None:
        self._stand_ins = {id(real): StandIn(real, call) for real, call in stand_ins.items()}
        self._scanned: dict[str, Any] = {}
        self._found: list[tuple[dict[str, Any], str, StandIn]] = []
        self.modules_seen = 0

    def _scan(self) -> None:
        self.modules_seen = len(sys.modules)
        for name, module in list(sys.modules.items()):
            if self._scanned.get(name) is not module:
                self._scanned[name], names = module, getattr(module, "__dict__", {})
                is_standard = is_engine_file(names.get("__file__") or "<frozen")
                for key, value in (
                    list(names.items()) if name == "random" or not is_standard else ()
                ):
                    real = value.real if type(value) is StandIn else value
                    if id(real) in self._stand_ins:
                        self._found.append((names, key, self._stand_ins[id(real)]))

    def apply(self) -> None:
        if len(sys.modules) != self.modules_seen:
            self._scan()
        for names, key, stand_in in self._found:
            if names.get(key) is stand_in.real:
                names[key] = stand_in

    def undo(self) -> None:
        for names, key, stand_in in self._found:
            if names.get(key) is stand_in:
                names[key] = stand_in.real


_real_acquire, _real_release = (vars(type(threading.Lock()))[n] for n in ("acquire", "release"))


@contextmanager
def outside() -> Iterator[None]:
    """Do something on the real machine, from inside a process."""
    saved = state.thread, state.source, state.running
    state.thread, state.source, state.running = None, None, False
    try:
        yield
    finally:
        state.thread, state.source, state.running = saved


class Patch:
    """Changes that are in place while anyone is inside `applied`."""

    def __init__(self, changes: list[Change]) -> None:
        self._changes, self._depth = changes, 0
        self._redirected: set[int] = set()
        lock = threading.Lock()
        acquire, release = _real_acquire.__get__(lock), _real_release.__get__(lock)
        self._acquire, self._release = original(acquire), original(release)

    def add_bound_methods(
        self, objects: Iterable[Any], replacement_for: Callable[[Any], Any]
    ) -> None:
        """Redirect the bound built-in methods among `objects`, which a patched class would miss."""
        for method in [x for x in objects if type(x) is BuiltinMethodType]:
            is_new = id(method) not in self._redirected and id(method) not in UNTOUCHED
            if is_new and (replacement := replacement_for(method)) is not None:
                self._redirected.add(id(method))
                self._changes.append(Redirect(method, replacement))
                if self._depth:
                    self._changes[-1].apply()

    def _shift(self, by: int) -> None:
        self._acquire()
        try:
            self._depth += by
            if by > 0 and self._depth == 1:
                for change in self._changes:
                    change.apply()
            elif not self._depth:
                for change in reversed(self._changes):
                    change.undo()
        finally:
            self._release()

    @contextmanager
    def applied(self) -> Iterator[None]:
        self._shift(1)
        try:
            yield
        finally:
            self._shift(-1)


_NAMES = _Names({getattr(random, name): _draw(name, getattr(random, name)) for name in _DRAWS})
patched = Patch(
    [
        *(_clock(name + unit) for name in _CLOCKS for unit in ("", "_ns")),
        *(_calendar(name, time.time) for name in ("gmtime", "localtime", "ctime")),
        _calendar("asctime", time.localtime),
        _calendar("strftime", time.localtime, 1),
        Attributes(datetime.datetime, **{k: classmethod(v) for k, v in DATETIME_METHODS.items()}),
        Attributes(datetime.date, today=classmethod(today)),
        *(_timed_uuid(vars(uuid)[n]) for n in ("uuid1", "uuid6", "uuid7") if n in vars(uuid)),
        Redirect(os.urandom, _entropy(original(os.urandom))),
        Attributes(random.Random, seed=_seeding(random.Random.seed)),
        _NAMES,
    ]
).applied


def rescan() -> None:
    """Scan the modules again, since some were replaced and their number may be the same."""
    _NAMES.modules_seen = 0


class Bent:
    """A machine on which the clock starts elsewhere and runs at another speed."""

    def __init__(self, variant: int) -> None:
        self._random = random.Random(variant)
        self._now = self._random.randrange(10**18, 3 * 10**18)
        self._stride: int = 1000 ** (1 + variant % 4)

    def nanoseconds(self, clock: str) -> int:
        self._now += self._stride + self._random.randrange(self._stride)
        return self._now

    def generator(self) -> random.Random:
        return self._random
