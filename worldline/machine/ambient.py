"""The wall clock and the system's randomness, while a world runs.

A process gets virtual ones. A plain role gets the real ones, but its use of them is noted,
and the determinism check bends them to see whether anything depends on them.
"""

from __future__ import annotations

import operator
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Protocol

from worldline.model.errors import caller, is_engine_file

_CLOCKS = [n + unit for n in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")]
_CALENDARS = ("gmtime", "localtime")
_DRAWS = [n for n in random.__all__ if getattr(getattr(random, n), "__self__", None) is not None]
WALL_CLOCK, GLOBAL_RANDOM, ENTROPY = "the wall clock", "the global random generator", "os.urandom"


class Source(Protocol):
    """Stands in for the machine."""

    def nanoseconds(self, clock: str) -> int: ...
    def generator(self) -> random.Random: ...


class _State(threading.local):
    running = False  # Whether this thread is inside a world.
    source: Source | None = None
    touched: tuple[str, str] | None = None  # What a plain role read, and at which line.


state = _State()


def _note(what: str) -> None:
    if state.running and (state.touched is None or what == GLOBAL_RANDOM):
        frame: FrameType | None = sys._getframe(2)
        if frame is not None and "logging" not in frame.f_code.co_filename:
            state.touched = (what, caller())


def _clock(name: str, real: Callable[[], Any]) -> Callable[[], Any]:
    clock, whole = name.removesuffix("_ns"), name.endswith("_ns")

    def read() -> Any:
        if state.source is None:
            _note(WALL_CLOCK)
            return real()
        nanoseconds = state.source.nanoseconds(clock)
        return nanoseconds if whole else nanoseconds / 1e9

    return read


def _calendar(real: Callable[..., Any]) -> Callable[..., Any]:
    return lambda seconds=None: real(time.time() if seconds is None else seconds)


def _draw(name: str, real: Callable[..., Any]) -> Callable[..., Any]:
    def draw(*args: Any, **kwargs: Any) -> Any:
        if state.source is None:
            _note(GLOBAL_RANDOM)
            return real(*args, **kwargs)
        return getattr(state.source.generator(), name)(*args, **kwargs)

    return draw


def _entropy(real: Callable[[int], bytes]) -> Callable[[int], bytes]:
    def urandom(size: int) -> bytes:
        if state.source is None:
            _note(ENTROPY)
            return real(size)
        return state.source.generator().randbytes(size)

    return urandom


def _seeding(real: Callable[..., None]) -> Callable[..., None]:
    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        real(self, os.urandom(16) if a is None and state.running else a, version)

    return seed


class StandIn:
    """Callable like the builtin that it replaces; and like it, it does not bind as a method."""

    __slots__ = ("__call__", "__name__", "real")

    def __init__(self, real: Any, call: Callable[..., Any]) -> None:
        self.real, self.__name__ = real, real.__name__
        self.__call__ = call

    def __reduce__(self) -> Any:
        return operator.getitem, ((self.real,), 0)


PATCHES: list[Patch] = []
_KEEP_REAL = ("threading", "queue", "posix")  # Their timeouts must see real time.


def rescan() -> None:
    """Modules were replaced, perhaps with no change in their number."""
    for patch in PATCHES:
        patch.modules_seen = 0


class Patch:
    """Replaces functions wherever a module has imported them, and puts them back."""

    def __init__(self, stand_ins: dict[Any, Callable[..., Any]], *fixed: tuple[Any, str, Any]):
        self.stand_ins = {id(real): StandIn(real, call) for real, call in stand_ins.items()}
        self.fixed = fixed  # (owner, attribute, replacement)
        self.places: dict[str, tuple[Any, list[tuple[str, StandIn]]]] = {}
        self.found: list[tuple[Any, str, StandIn]] = []
        self.modules_seen = self.depth = 0
        PATCHES.append(self)
        self.lock = threading.Lock()
        self.saved: list[tuple[Any, str, Any]] = []

    def _scan(self) -> None:
        if len(sys.modules) == self.modules_seen:
            return
        self.modules_seen = len(sys.modules)
        for name, module in list(sys.modules.items()):
            if name not in self.places or self.places[name][0] is not module:
                names = getattr(module, "__dict__", {})
                own = name.startswith("worldline.") and is_engine_file(names.get("__file__") or "")
                found = [] if own or name in _KEEP_REAL else list(names.items())
                wanted = (
                    (k, self.stand_ins.get(id(getattr(v, "real", v) if type(v) is StandIn else v)))
                    for k, v in found
                )
                self.places[name] = (module, [(k, v) for k, v in wanted if v is not None])
        self.found = [(module, k, v) for module, found in self.places.values() for k, v in found]

    @contextmanager
    def applied(self) -> Iterator[None]:
        with self.lock:
            self.depth += 1
            if self.depth == 1:
                self._scan()
                wanted = [(m, k, v) for m, k, v in self.found if vars(m).get(k) is v.real]
                self.saved = [(o, k, getattr(o, k)) for o, k, _ in (*wanted, *self.fixed)]
                for owner, name, value in (*wanted, *self.fixed):
                    setattr(owner, name, value)
        try:
            yield
        finally:
            with self.lock:
                self.depth -= 1
                if self.depth == 0:
                    for owner, name, value in self.saved:
                        setattr(owner, name, value)


_PATCH = Patch(
    {
        **{getattr(time, name): _clock(name, getattr(time, name)) for name in _CLOCKS},
        **{getattr(time, name): _calendar(getattr(time, name)) for name in _CALENDARS},
        **{getattr(random, name): _draw(name, getattr(random, name)) for name in _DRAWS},
        os.urandom: _entropy(os.urandom),
    },
    (random.Random, "seed", _seeding(random.Random.seed)),
)
patched = _PATCH.applied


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
