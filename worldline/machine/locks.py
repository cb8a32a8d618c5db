"""`threading` and `queue` inside a process.

Conditions, events, semaphores, timers, `queue.Queue` and `concurrent.futures` are the standard
library's own, over the locks here. Who holds a lock is kept by each process and not in the lock, so
one that a library made at import is as private as it would be in a real process.
"""

from __future__ import annotations

import _queue
import _thread
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from worldline.kernel.host import Finding, as_raised
from worldline.machine.ambient import state
from worldline.machine.native import Attributes, Change, Redirect, original
from worldline.machine.threads import Thread, either
from worldline.model.errors import is_finding, place
from worldline.model.sources import is_user_file

UNCAUGHT = "thread.exception_uncaught"
_FIRST_IDENT = 1 << 20

_running: weakref.WeakKeyDictionary[threading.Thread, Thread] = weakref.WeakKeyDictionary()
_active: dict[int, threading.Thread] = vars(threading)["_active"]


@dataclass(eq=False, slots=True)
class Hold:
    """A lock that is held or waited for."""

    lock: Any
    owner: Thread | None = None
    count: int = 0
    line: str = ""  # Where the user's code took it.
    waiters: list[Thread] = field(default_factory=list)


def _seconds(blocking: bool, timeout: float) -> float | None:
    if not blocking and timeout != -1:
        raise ValueError("can't specify a timeout for a non-blocking call")
    if timeout < 0 and timeout != -1:
        raise ValueError("timeout value must be a non-negative number")
    return 0 if not blocking else None if timeout == -1 else timeout


def _line() -> str:
    """Only if the user's code took the lock itself: a longer search would slow every library."""
    frame: Any = sys._getframe(3)
    frame = frame.f_back if frame.f_code.co_name == "call" else frame
    path = frame.f_code.co_filename
    return place(path, frame.f_lineno) if is_user_file(path) else ""


def _acquire(thread: Thread, lock: Any, blocking: bool = True, timeout: float = -1) -> bool:
    if thread.scheduler.may_preempt:
        thread.offer_preemption()
    holds: dict[int, Hold] = thread.process.holds
    hold = holds.get(id(lock))
    if hold is None:
        holds[id(lock)] = Hold(lock, thread, 1, _line())
        return True
    if not thread.wait(lambda: not hold.count, hold.waiters, _seconds(blocking, timeout), hold):
        return False
    hold.owner, hold.count, hold.line, holds[id(lock)] = thread, 1, _line(), hold
    return True


def _release(thread: Thread, lock: Any, *exception: Any) -> None:
    holds: dict[int, Hold] = thread.process.holds
    hold = holds.get(id(lock))
    if hold is None or not hold.count:
        raise RuntimeError("release unlocked lock")
    hold.owner, hold.count = None, 0
    for waiter in hold.waiters:
        waiter.wake()
    if not hold.waiters:
        del holds[id(lock)]
    if thread.scheduler.may_preempt:
        thread.offer_preemption()


def _count(thread: Thread, lock: Any) -> int:
    hold = thread.process.holds.get(id(lock))
    return int(hold.count) if hold is not None and hold.owner is thread else 0


def _reacquire(thread: Thread, lock: Any, blocking: bool = True, timeout: float = -1) -> bool:
    if not _count(thread, lock):
        return _acquire(thread, lock, blocking, timeout)
    thread.process.holds[id(lock)].count += 1
    return True


def _release_once(thread: Thread, lock: Any, *exception: Any) -> None:
    if (count := _count(thread, lock)) > 1:
        thread.process.holds[id(lock)].count -= 1
    elif count:
        _release(thread, lock)
    else:
        raise RuntimeError("cannot release un-acquired lock")


def _release_all(thread: Thread, lock: Any) -> tuple[int, int]:
    count = _count(thread, lock)
    _release(thread, lock)
    return count, threading.get_ident()


def _restore(thread: Thread, lock: Any, saved: tuple[int, int]) -> None:
    _acquire(thread, lock)
    thread.process.holds[id(lock)].count = saved[0]


def _locked(thread: Thread, lock: Any) -> bool:
    hold = thread.process.holds.get(id(lock))
    return hold is not None and hold.count > 0


_real_put, _real_get = _queue.SimpleQueue.put, _queue.SimpleQueue.get


def _put(thread: Thread, queue: Any, item: Any, block: bool = True, timeout: Any = None) -> None:
    thread.offer_preemption()
    _real_put(queue, item)
    for waiter in thread.process.getters.get(id(queue), ()):
        waiter.wake()


def _get(thread: Thread, queue: Any, block: bool = True, timeout: float | None = None) -> Any:
    if block and timeout is not None and timeout < 0:
        raise ValueError("'timeout' must be a non-negative number")
    thread.offer_preemption()
    waiters = thread.process.getters.setdefault(id(queue), [])
    thread.wait(queue.qsize, waiters, timeout if block else 0, queue)
    return _real_get(queue, False)


# Threads


def _spawn(parent: Thread, work: Callable[[], Any], name: str, daemon: bool) -> Thread:
    def run() -> None:
        try:
            work()
        except SystemExit:
            pass
        except Exception as error:
            if not is_finding(error) or isinstance(error, AssertionError):
                raise
            raise Finding(*as_raised(f"{parent.process.name}'s {name}", error, UNCAUGHT)) from None

    thread = parent.scheduler.start(run, name)
    thread.ident = _FIRST_IDENT + (parent.process.pid << 24) + parent.scheduler.started
    thread.daemon = daemon
    return thread


def _start(parent: Thread, handle: Any) -> None:
    if handle._started.is_set():
        raise RuntimeError("threads can only be started once")

    def run() -> None:
        _active[threading.get_ident()] = handle
        try:
            handle.run()
        finally:
            _active.pop(threading.get_ident(), None)

    thread = _running[handle] = _spawn(parent, run, handle.name, handle.daemon)
    thread.handle = weakref.ref(handle)
    handle._ident = handle._native_id = thread.ident
    handle._started._flag = True
    parent.offer_preemption()


def _start_bare(parent: Thread, work: Any, args: Any, kwargs: Any = None) -> int | None:
    return _spawn(parent, partial(work, *args, **kwargs or {}), "a thread", True).ident


_real_join, _real_is_alive = threading.Thread.join, threading.Thread.is_alive


def _join(handle: Any, timeout: float | None = None) -> None:
    other, thread = _running.get(handle), state.thread
    if other is None:
        return _real_join(handle, timeout)
    if other is thread:
        raise RuntimeError("cannot join current thread")
    if thread is not None:
        thread.wait(lambda: other.done, other.joiners, timeout, other)


def _is_alive(handle: Any) -> bool:
    other = _running.get(handle)
    return _real_is_alive(handle) if other is None else not other.done


def _enumerate(thread: Thread) -> list[Any]:
    started = [t.handle() for t in thread.scheduler.threads if t.handle is not None]
    return [threading.main_thread(), *filter(None, started)]


def forget(threads: list[Thread]) -> None:
    """Take a process's threads out of the standard library's tables, which outlive it."""
    import concurrent.futures.thread as pools

    for thread in threads:
        _active.pop(thread.ident or 0, None)
    for handle in [handle for handle in pools._threads_queues if handle in _running]:
        if _running[handle].done or _running[handle] in threads:
            del pools._threads_queues[handle]  # type: ignore[attr-defined]


def is_idle_worker(thread: Thread) -> bool:
    """Python ends such a thread at exit, though it is no daemon."""
    import concurrent.futures.thread as pools

    handle = thread.handle and thread.handle()
    return handle is not None and pools._threads_queues.get(handle, thread) is thread.waits_for


_LOCK = {"acquire": _acquire, "release": _release, "locked": _locked}
_LOCK |= {f"{name}_lock": virtual for name, virtual in _LOCK.items()}
METHODS: dict[type, dict[str, Any]] = {
    _thread.LockType: _LOCK | {"__enter__": _acquire, "__exit__": _release},
    _thread.RLock: {
        "acquire": _reacquire,
        "__enter__": _reacquire,
        "release": _release_once,
        "__exit__": _release_once,
        "_is_owned": lambda thread, lock: _count(thread, lock) > 0,
        "_recursion_count": _count,
        "_release_save": _release_all,
        "_acquire_restore": _restore,
    },
    _queue.SimpleQueue: {"put": _put, "put_nowait": _put, "get": _get},
}


def _ident(handle: Any) -> Any:
    is_main = state.thread is not None and handle is threading.main_thread()
    return _FIRST_IDENT if is_main else handle._ident


class _MainIdent:
    """The real one is an address, which differs between runs, and libraries put it in names."""

    def apply(self) -> None:
        _active[_FIRST_IDENT] = threading.main_thread()

    def undo(self) -> None:
        _active.pop(_FIRST_IDENT, None)


def changes() -> list[Change]:
    real_ident = original(_thread.get_ident)
    found: list[Change] = [
        Redirect(_thread.get_ident, either(real_ident, lambda t: t.ident or _FIRST_IDENT)),
        _MainIdent(),
        Redirect(_thread.start_new_thread, either(original(_thread.start_new_thread), _start_bare)),
        Attributes(
            threading.Thread,
            start=either(threading.Thread.start, _start),
            ident=property(_ident),
            join=_join,
            is_alive=_is_alive,
        ),
        Attributes(
            threading,
            enumerate=either(threading.enumerate, _enumerate),
            active_count=either(threading.active_count, lambda thread: len(_enumerate(thread))),
        ),
    ]
    for cls, methods in METHODS.items():
        present = {name: virtual for name, virtual in methods.items() if name in vars(cls)}
        found.append(Attributes(cls, **{n: either(vars(cls)[n], v) for n, v in present.items()}))
    return found
