"""Keeps processes off the real machine. Outside a process, every change calls the real thing."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import asyncio
import atexit
import concurrent.futures.thread  # noqa: F401  Its locks must exist before they are looked for.
import gc
import os
import random
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import Any

from worldline.machine import (
    ambient,
    c_sockets,
    locks,
    output,
    polling,
    sockets,
    sqlite,
    tls,
    tracking,
)
from worldline.machine.ambient import outside
from worldline.machine.loop import GeneratorHooks
from worldline.machine.native import Attributes, Constructor, Redirect, original
from worldline.machine.network import NetworkLoop
from worldline.machine.process import Process
from worldline.machine.threads import Thread, either, unsupported

# These parts of the standard library run a program only to learn about the machine.
_PROBES = ("platform", "ctypes.util", "uuid", "_osx_support")
_NEW_PROCESS = ("starting a subprocess", "Declare it with world.command, or model it as a role")


def current() -> Process | None:
    thread = ambient.state.thread
    return None if thread is None else thread.process


def _probing(real: Callable[..., Any]) -> Callable[..., Any]:
    """For a method of Popen. One that a probe calls runs on the real machine."""

    def call(thread: Thread, *args: Any, **kwargs: Any) -> Any:
        frame: Any = sys._getframe(2)
        while frame.f_globals.get("__name__") == "subprocess":
            frame = frame.f_back
        if frame.f_globals.get("__name__") not in _PROBES:
            raise unsupported(*_NEW_PROCESS)
        with outside():
            return real(*args, **kwargs)

    return either(real, call)


def _refuse_process(*args: Any, **kwargs: Any) -> Any:
    raise unsupported(*_NEW_PROCESS)


def _exit(thread: Thread, status: int) -> None:
    raise SystemExit(status)


def _sleep(thread: Thread, seconds: float) -> None:
    thread.sleep(seconds)


def _uuid1(thread: Thread, node: Any = None, clock_seq: Any = None) -> uuid.UUID:
    return uuid.UUID(int=thread.process.generator().getrandbits(128), version=1)


def _in_order(thread: Thread, awaitables: Any, *, timeout: float | None = None) -> Any:
    """asyncio puts the coroutines in a set, and so starts them in order of address."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in dict.fromkeys(awaitables)]
    return _as_completed(tasks, timeout=timeout)


def _get_handler(thread: Thread, number: int) -> Any:
    return thread.process.signal_handlers.get(number, _signal.SIG_DFL)


def _set_handler(thread: Thread, number: int, handler: Any) -> Any:
    """No signal ever comes."""
    before, thread.process.signal_handlers[number] = _get_handler(thread, number), handler
    return before


def _at_exit(thread: Thread, function: Any, *args: Any, **kwargs: Any) -> Any:
    if thread.process.spec.is_command:
        thread.process.exit_hooks.append(partial(function, *args, **kwargs))
    return function


def _runner_loop(thread: Thread, runner: Any) -> None:
    """Whatever loop was asked for, such as one written in C, it gets the world's."""
    if runner._loop is None:
        runner._loop_factory = lambda: _set_loop(NetworkLoop(thread.process))
    _lazy_init(runner)


def _set_loop(loop: NetworkLoop) -> NetworkLoop:
    asyncio.set_event_loop(loop)
    return loop


def _assertion_made(error: AssertionError, *args: Any) -> None:
    BaseException.__init__(error, *args)
    if (thread := ambient.state.thread) is not None:
        thread.process.assertions.append(error)


class _Function:
    """Changes a function that is written in Python, by whatever name it is reached."""

    def __init__(self, function: Any, virtual: Callable[..., Any]) -> None:
        self._function, self._saved = function, (function.__code__, function.__kwdefaults__)
        self.real = type(function)(
            function.__code__, function.__globals__, None, function.__defaults__
        )
        self.real.__kwdefaults__ = function.__kwdefaults__
        self._changed = (_forward.__code__, {"_to": either(self.real, virtual)})

    def apply(self) -> None:
        self._function.__code__, self._function.__kwdefaults__ = self._changed

    def undo(self) -> None:
        self._function.__code__, self._function.__kwdefaults__ = self._saved


def _forward(*args: Any, _to: Any, **kwargs: Any) -> Any:
    return _to(*args, **kwargs)


_ordering = _Function(asyncio.as_completed, _in_order)
_as_completed = _ordering.real
_lazy_init = asyncio.Runner._lazy_init  # type: ignore[attr-defined]
_policy: Any = asyncio.DefaultEventLoopPolicy
_BUILTINS: list[tuple[Any, Callable[..., Any]]] = [
    (time.sleep, _sleep),
    (os._exit, _exit),
    (os.getpid, lambda thread: thread.process.pid),
    (_signal.signal, _set_handler),
    (_signal.getsignal, _get_handler),
    (_signal.set_wakeup_fd, lambda thread, *args, **kwargs: -1),
    (atexit.register, _at_exit),
    *(
        (getattr(os, name), _refuse_process)
        for name in ("fork", "system", "execv", "execve", "kill")
    ),
    *((getattr(os, name), _refuse_process) for name in ("posix_spawn", "posix_spawnp", "forkpty")),
]
_PATCH = ambient.Patch(
    [
        *(Redirect(real, either(original(real), virtual)) for real, virtual in _BUILTINS),
        *(
            change
            for part in (locks, sockets, c_sockets, polling, tls, sqlite, tracking, output)
            for change in part.changes()
        ),
        _ordering,
        GeneratorHooks(),
        _Function(uuid.uuid1, _uuid1),
        Attributes(
            subprocess.Popen,
            **{
                n: _probing(getattr(subprocess.Popen, n))
                for n in ("__init__", "communicate", "wait")
            },
        ),
        Attributes(asyncio.Runner, _lazy_init=either(_lazy_init, _runner_loop)),
        Attributes(
            _policy,
            _loop_factory=staticmethod(
                either(_policy._loop_factory, lambda t: NetworkLoop(t.process))
            ),
        ),
        Constructor(AssertionError, _assertion_made),
    ]
)


def _replacement_for(method: Any) -> Callable[..., Any] | None:
    owner, name = method.__self__, method.__name__
    if owner is datetime and name in ambient.DATETIME_METHODS:
        return partial(ambient.DATETIME_METHODS[name], owner)
    if (virtual := locks.METHODS.get(type(owner), {}).get(name)) is None:
        return None
    return either(
        original(method), lambda thread, *args, **kwargs: virtual(thread, owner, *args, **kwargs)
    )


class Machine:
    """The changes for the worlds of one declaration, which must already have been made.

    `own` has the ids of the user's own objects.
    """

    def __init__(self, own: Container[int] = (), has_libraries: bool = False) -> None:
        self._generators: list[random.Random] = []
        if has_libraries:
            _PATCH.add_bound_methods(_replacement_for)
            made = (x for x in gc.get_objects() if type(x) is random.Random)
            self._generators = [x for x in made if id(x) not in own]

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Seed again each generator that a library made at import, and the system seeded."""
        states = [generator.getstate() for generator in self._generators]
        with ambient.patched(), _PATCH.applied():
            for generator in self._generators:
                generator.seed(ambient.IMPORT_SEED)
            try:
                yield
            finally:
                for generator, saved in zip(self._generators, states, strict=True):
                    generator.setstate(saved)
