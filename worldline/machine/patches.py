"""Gathers and applies every patch to the standard library. Outside a process, none has effect."""

from __future__ import annotations

import _posixsubprocess
import _thread
import asyncio
import asyncio.unix_events
import atexit
import concurrent.futures.thread  # noqa: F401  Its locks must exist before they are looked for.
import gc
import os
import random
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime
from functools import partial
from typing import Any

from worldline.machine import (
    ambient,
    c_sockets,
    environment,
    file_access,
    futures,
    identity,
    locks,
    missing_modules,
    output,
    polling,
    pytest_errors,
    signals,
    sockets,
    sqlite,
    tls,
    tls_randomness,
)
from worldline.machine.ambient import outside
from worldline.machine.finalizers import without_resource_warnings
from worldline.machine.loop import GeneratorHooks
from worldline.machine.native import Attributes, Constructor, Redirect, Rewrite, copy_of, original
from worldline.machine.network import NetworkLoop
from worldline.machine.process import Process
from worldline.machine.threads import Thread, either, unsupported

# These parts of the standard library run a program only to learn about the machine.
_PROBES = ("platform", "ctypes.util", "_osx_support")
_NEW_PROCESS = ("starting a subprocess", "Declare it with world.command, or model it as a role")
_LOCALLY_ADMINISTERED = 0x02 << 40  # The bit of a MAC address that no manufacturer sets.


def current() -> Process | None:
    thread = ambient.state.thread
    return None if thread is None else thread.process


def _probing(real: Callable[..., Any]) -> Callable[..., Any]:
    """Refuse a method of Popen, unless one of `_PROBES` calls it."""

    def call(thread: Thread, *args: Any, **kwargs: Any) -> Any:
        frame: Any = sys._getframe(2)
        while frame.f_globals.get("__name__") == "subprocess":
            frame = frame.f_back
        if frame.f_globals.get("__name__") not in _PROBES:
            raise unsupported(*_NEW_PROCESS)
        with outside():
            return real(*args, **kwargs)

    return either(real, call)


def _exit(thread: Thread, status: int) -> None:
    thread.process.ending.die(f"exited with status {status & 0xFF}")


def _abort(thread: Thread) -> None:
    thread.process.ending.die("was ended by SIGABRT")


def _times(thread: Thread) -> os.times_result:
    busy, elapsed = (
        thread.process.nanoseconds(c) / 1e9 for c in (ambient.PROCESSOR, ambient.MONOTONIC)
    )
    return os.times_result((busy, 0.0, 0.0, 0.0, elapsed))


def _pid(thread: Thread, of: int = 0) -> int:
    """Every log record asks, and nothing depends on the answer."""
    is_for_a_log = sys._getframe(2).f_globals.get("__name__") == "logging"
    return int(thread.process.visible_pid(may_choose=not is_for_a_log))


def _sleep(thread: Thread, seconds: float) -> None:
    thread.sleep(seconds)


def _hardware_address(thread: Thread) -> int:
    return _LOCALLY_ADMINISTERED | int(thread.process.pid)


def _in_order(thread: Thread, awaitables: Any, *, timeout: float | None = None) -> Any:
    """asyncio puts the coroutines in a set, and so starts them in order of address."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in dict.fromkeys(awaitables)]
    return _as_completed(tasks, timeout=timeout)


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


def _refusal(what: str, instead: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise unsupported(what, instead)

    return refuse


_refuse_process = _refusal(*_NEW_PROCESS)
_as_completed = copy_of(asyncio.as_completed)
_lazy_init = asyncio.Runner._lazy_init  # type: ignore[attr-defined]
# Its public name, DefaultEventLoopPolicy, warns from 3.14.
_policy: Any = vars(asyncio.unix_events)["_UnixDefaultEventLoopPolicy"]
_BUILTINS: list[tuple[Any, Callable[..., Any]]] = [
    (time.sleep, _sleep),
    (os._exit, _exit),
    (os.abort, _abort),
    (os.times, _times),
    *((each, _pid) for each in (os.getpid, os.getpgid, os.getpgrp, os.getsid)),
    (os.getppid, lambda thread: signals.INIT_PID),
    (atexit.register, _at_exit),
    *((getattr(os, name), _refuse_process) for name in ("fork", "system", "execv", "execve")),
    *((getattr(os, name), _refuse_process) for name in ("posix_spawn", "posix_spawnp", "forkpty")),
    (_posixsubprocess.fork_exec, _refuse_process),  # multiprocessing calls it, unless it forks.
]
if sys.version_info >= (3, 13):
    import _interpreters

    _BUILTINS += [
        (_interpreters.create, _refusal("starting another interpreter", "Use a thread")),
        (_thread.start_joinable_thread, _refusal("start_joinable_thread", "Use threading.Thread")),
    ]
    if hasattr(os, "timerfd_create"):
        _BUILTINS.append((os.timerfd_create, _refusal("a timerfd", "Sleep, or use a timeout")))
if hasattr(_thread, "set_name"):  # It would rename the one real thread.
    _BUILTINS.append((_thread.set_name, lambda thread, name: None))
_PARTS = (
    futures,
    identity,
    locks,
    sockets,
    c_sockets,
    polling,
    tls,
    tls_randomness,
    sqlite,
    output,
    file_access,
    environment,
    missing_modules,
    signals,
)
_PATCH = ambient.Patch(
    [
        *(Redirect(real, either(original(real), virtual)) for real, virtual in _BUILTINS),
        *(change for part in _PARTS for change in part.changes()),
        Rewrite(asyncio.as_completed, either(_as_completed, _in_order)),
        GeneratorHooks(),
        Rewrite(uuid.getnode, either(copy_of(uuid.getnode), _hardware_address)),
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
        *pytest_errors.changes(),
    ]
)


def _replacement_for(method: Any) -> Callable[..., Any] | None:
    owner, name = method.__self__, method.__name__
    if isinstance(owner, type) and issubclass(owner, date) and name == "today":
        return partial(ambient.today, owner)
    if owner is datetime and name in ambient.DATETIME_METHODS:
        return partial(ambient.DATETIME_METHODS[name], owner)
    if (virtual := locks.METHODS.get(type(owner), {}).get(name)) is None:
        return None
    return either(
        original(method), lambda thread, *args, **kwargs: virtual(thread, owner, *args, **kwargs)
    )


class Machine:
    """The patches for the worlds of one declaration. Make it after the scenario function has run.

    `own` has the user's own objects, by id.
    """

    def __init__(self, own: Mapping[int, Any] = {}, has_libraries: bool = False) -> None:
        identity.install(own.values())
        objects = gc.get_objects() if has_libraries else own.values()
        _PATCH.add_bound_methods(objects, _replacement_for)
        self._generators = [x for x in objects if type(x) is random.Random and id(x) not in own]

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Apply the patches, and give a fixed seed to each generator that a library made."""
        states = [generator.getstate() for generator in self._generators]
        with without_resource_warnings(), ambient.patched(), _PATCH.applied():
            for generator in self._generators:
                generator.seed(ambient.IMPORT_SEED)
            try:
                yield
            finally:
                for generator, saved in zip(self._generators, states, strict=True):
                    generator.setstate(saved)
