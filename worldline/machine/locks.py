"""`threading` and `queue` inside a process.

Conditions, events, semaphores, timers, `queue.Queue` and `concurrent.futures` are the standard
library's own, over the locks here. Who holds a lock is kept by each process and not in the lock, so
one that a library made at import is as private as it would be in a real process.
"""

from __future__ import annotations

import _queue
import _thread
import contextvars
import sys
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from worldline.kernel.host import Finding, as_raised
from worldline.machine.ambient import outside, state
from worldline.machine.native import Attributes, Change, Redirect, original
from worldline.machine.preemption import CALL
from worldline.machine.threads import MAIN_IDENT, MainThread, Thread, by_ident, either
from worldline.model.errors import is_finding, place
from worldline.model.findings import UNCAUGHT
from worldline.model.sources import is_user_file

_running: weakref.WeakKeyDictionary[threading.Thread, Thread] = weakref.WeakKeyDictionary()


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
    """The line that took a lock, if it is the user's. Looking further would slow every library."""
    frame: Any = sys._getframe(3)
    frame = frame.f_back if frame.f_code.co_name == "call" else frame
    path = frame.f_code.co_filename
    return place(path, frame.f_lineno) if is_user_file(path) else ""


def _acquire(thread: Thread, lock: Any, blocking: bool = True, timeout: float = -1) -> bool:
    if thread.scheduler.may_preempt:
        thread.offer_preemption()
        thread.synchronize(lock, CALL)
    holds: dict[int, Hold] = thread.process.holds
    hold = holds.get(id(lock))
    if hold is None:
        holds[id(lock)] = Hold(lock, thread, 1, _line())
        return True

    def is_free() -> bool:
        thread.synchronize(lock, CALL)
        return not hold.count

    if not thread.wait(is_free, hold.waiters, _seconds(blocking, timeout), hold):
        return False
    hold.owner, hold.count, hold.line, holds[id(lock)] = thread, 1, _line(), hold
    return True


def _release(thread: Thread, lock: Any, *exception: Any) -> None:
    holds: dict[int, Hold] = thread.process.holds
    hold = holds.get(id(lock))
    thread.synchronize(lock)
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
    thread.synchronize(lock, CALL)
    hold = thread.process.holds.get(id(lock))
    return hold is not None and hold.count > 0


_real_put, _real_get = _queue.SimpleQueue.put, _queue.SimpleQueue.get
_real_size = _queue.SimpleQueue.qsize


def _size(thread: Thread, queue: Any) -> int:
    thread.synchronize(queue, CALL)
    return _real_size(queue)


def _put(thread: Thread, queue: Any, item: Any, block: bool = True, timeout: Any = None) -> None:
    thread.offer_preemption()
    _size(thread, queue)
    _real_put(queue, item)
    for waiter in thread.process.getters.get(id(queue), ()):
        waiter.wake()


def _get(thread: Thread, queue: Any, block: bool = True, timeout: float | None = None) -> Any:
    if block and timeout is not None and timeout < 0:
        raise ValueError("'timeout' must be a non-negative number")
    thread.offer_preemption()
    waiters = thread.process.getters.setdefault(id(queue), [])
    thread.wait(partial(_size, thread, queue), waiters, timeout if block else 0, queue)
    return _real_get(queue, False)


def _get_now(thread: Thread, queue: Any) -> Any:
    _size(thread, queue)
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
        finally:
            by_ident.pop(threading.get_ident(), None)

    parent.touch(parent.scheduler, writes=True)
    thread = parent.scheduler.start(run, name)
    thread.ident = MAIN_IDENT + (parent.process.pid << 24) + parent.scheduler.started
    thread.daemon = daemon
    return thread


def _context_of(handle: Any) -> Any:
    """Choose the context of a new thread, as `threading.Thread.start` does."""
    if sys.version_info >= (3, 14):
        if handle._context is not None:
            return handle._context
        if sys.flags.thread_inherit_context:
            return contextvars.copy_context()
    return contextvars.Context()


def _start(parent: Thread, handle: Any) -> None:
    parent.touch(handle, writes=True)
    if handle._started.is_set():
        raise RuntimeError("threads can only be started once")

    context = _context_of(handle)

    def run() -> None:
        by_ident[threading.get_ident()] = handle
        context.run(handle.run)

    thread = _running[handle] = _spawn(parent, run, handle.name, handle.daemon)
    thread.handle = weakref.ref(handle)
    handle._ident = handle._native_id = thread.ident
    handle._started._flag = True
    parent.offer_preemption()
    if parent.preemption is not None:
        parent.preemption.go_on(parent)


def _start_bare(parent: Thread, work: Any, args: Any, kwargs: Any = None) -> int | None:
    return _spawn(parent, partial(work, *args, **kwargs or {}), "a thread", True).ident


_real_join, _real_is_alive = threading.Thread.join, threading.Thread.is_alive


def _behind(handle: Any) -> Thread | MainThread | None:
    """None if it has not started, or is a real thread."""
    if state.thread is not None and handle is threading.main_thread():
        return state.thread.scheduler.main  # type: ignore[no-any-return]
    if state.thread is not None and handle not in _running:
        state.thread.touch(handle, writes=False)
    return _running.get(handle)


def _join(handle: Any, timeout: float | None = None) -> None:
    other, thread = _behind(handle), state.thread
    if other is None:
        with outside():
            return _real_join(handle, timeout)
    if thread is not None:
        if handle.ident == threading.get_ident():
            raise RuntimeError("cannot join current thread")
        waits_for = other if isinstance(other, Thread) else "MainThread to end"
        thread.wait(lambda: not _is_alive(handle), other.joiners, timeout, waits_for)


def _is_alive(handle: Any) -> bool:
    if (other := _behind(handle)) is not None:
        if state.thread is not None:
            state.thread.synchronize(other.joiners)
        return not other.done
    with outside():  # With a process's locks, a real thread would seem to have ended.
        return _real_is_alive(handle)


def _counter(owner: Any, first: int) -> Callable[[], int]:
    """Number the default names of threads, or of pools, by process."""

    def next_number(thread: Thread) -> int:
        thread.scheduler.names[owner.__name__] += 1
        return first + thread.scheduler.names[owner.__name__] - 1

    return either(owner._counter, next_number)


def _enumerate(thread: Thread) -> list[Any]:
    thread.touch(thread.scheduler, writes=True)  # Ends only read it, since they commute.
    threads = (t for t in thread.scheduler.threads if t.ident is not None and not t.done)
    started = [t.handle() if t.handle else by_ident.get(t.ident or 0) for t in threads]
    return [threading.main_thread(), *filter(None, started)]


def forget(threads: list[Thread]) -> None:
    """Take a process's threads out of the standard library's tables, which outlive it."""
    import concurrent.futures.thread as pools

    for thread in threads:
        by_ident.pop(thread.ident or 0, None)
    for handle in [handle for handle in pools._threads_queues if handle in _running]:
        if _running[handle].done or _running[handle] in threads:
            del pools._threads_queues[handle]  # type: ignore[attr-defined]


def is_idle_worker(thread: Thread) -> bool:
    """Whether it is a pool's idle worker, which Python ends at exit though it is not a daemon."""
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
        "locked": _locked,
        "_is_owned": lambda thread, lock: _count(thread, lock) > 0,
        "_recursion_count": _count,
        "_release_save": _release_all,
        "_acquire_restore": _restore,
    },
    _queue.SimpleQueue: {
        "put": _put,
        "put_nowait": _put,
        "get": _get,
        "get_nowait": _get_now,
        "qsize": _size,
        "empty": lambda thread, queue: not _size(thread, queue),
    },
}


def changes() -> list[Change]:
    from concurrent.futures import ThreadPoolExecutor

    found: list[Change] = [
        Attributes(ThreadPoolExecutor, _counter=staticmethod(_counter(ThreadPoolExecutor, 0))),
        *(
            Redirect(real, either(original(real), lambda thread: thread.ident or MAIN_IDENT))
            for real in (_thread.get_ident, _thread.get_native_id)
        ),
        Redirect(_thread.start_new_thread, either(original(_thread.start_new_thread), _start_bare)),
        Attributes(
            threading.Thread,
            start=either(threading.Thread.start, _start),
            join=_join,
            is_alive=_is_alive,
        ),
        Attributes(
            threading,
            _counter=_counter(threading, 1),
            enumerate=either(threading.enumerate, _enumerate),
            active_count=either(threading.active_count, lambda thread: len(_enumerate(thread))),
        ),
    ]
    for cls, methods in METHODS.items():
        present = {name: virtual for name, virtual in methods.items() if name in vars(cls)}
        found.append(Attributes(cls, **{n: either(vars(cls)[n], v) for n, v in present.items()}))
    return found
