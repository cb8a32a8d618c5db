"""`select`, `poll` and `epoll` inside a process: over its sockets, and its real pipes."""

from __future__ import annotations

import errno
import os
import select
import selectors
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from worldline.kernel.tcp.endpoint import error
from worldline.machine import file_access
from worldline.machine.ambient import state
from worldline.machine.native import Attributes, Change, Redirect, original
from worldline.machine.sockets import FIRST_DESCRIPTOR, Sockets
from worldline.machine.threads import READY_AT_ONCE, Thread, either

READ, WRITE = select.POLLIN, select.POLLOUT
_real_poll, _real_read = map(original, (select.poll, os.read))
_real_close, _real_fstat = file_access.close, file_access.fstat
_real_epoll: Any = getattr(select, "epoll", None)
_EDGE_TRIGGERED, _ONE_SHOT, _EVENTS = 1 << 31, 1 << 30, 0xFFFF

Events = list[tuple[int, int]]  # Descriptors, each with what it is ready for.


def number_of(file: Any) -> int:
    number = file if isinstance(file, int) else file.fileno()
    if number < 0:
        raise ValueError(f"file descriptor cannot be a negative integer ({number})")
    return int(number)


def events_of(sockets: Sockets, number: int, wanted: int) -> int:
    if number < FIRST_DESCRIPTOR:
        poller = _real_poll()
        poller.register(number, wanted)
        return sum(events for _, events in poller.poll(0))
    if (inner := sockets.get(number)) is None:
        return select.POLLNVAL
    return inner.poll_events(wanted)


def poll(thread: Thread, wanted: dict[int, int], seconds: float | None) -> Events:
    def ready() -> Events:
        found = ((n, events_of(thread.process.sockets, n, mask)) for n, mask in wanted.items())
        return [(number, events) for number, events in found if events]

    return _wait(thread, ready, wanted, seconds)


def _wait(
    thread: Thread, ready: Callable[[], Events], numbers: Collection[int], seconds: float | None
) -> Events:
    """Block until `ready()` gives any. It is asked whenever one of `numbers` may have changed."""

    def wake_if_ready() -> None:
        if ready():
            thread.wake()

    if found := ready():
        thread.spin(READY_AT_ONCE)
        return found
    sockets = [thread.process.sockets[number] for number in numbers if number >= FIRST_DESCRIPTOR]
    queues = [inner.endpoint.watchers for inner in sockets if inner.endpoint is not None]
    joined: list[tuple[list[Any], object]] = [(queue, thread) for queue in queues]
    if len(queues) < len(numbers):  # A real pipe or an unconnected socket wakes nobody.
        joined.append((thread.scheduler.polls, wake_if_ready))
    for queue, item in joined:
        queue.append(item)
    try:
        thread.wait(ready, [], seconds, "data")
    finally:
        for queue, item in joined:
            queue.remove(item)
    return ready()


def _select(thread: Thread, reads: Any, writes: Any, errors: Any, seconds: Any = None) -> Any:
    if seconds is not None and seconds < 0:
        raise ValueError("timeout must be non-negative")
    groups = (([*reads], READ), ([*writes], WRITE))
    wanted: dict[int, int] = {}
    for files, mask in groups:
        for number in map(number_of, files):
            wanted[number] = wanted.get(number, 0) | mask
    found = dict(poll(thread, wanted, seconds))
    if any(events & select.POLLNVAL for events in found.values()):
        raise OSError(9, os.strerror(9))
    ended = select.POLLHUP | select.POLLERR
    return *(
        [f for f in files if found.get(number_of(f), 0) & (m | ended)] for files, m in groups
    ), []


class Poll:
    """`select.poll`, whose timeout is in milliseconds."""

    def __init__(self, thread: Thread) -> None:
        self._wanted: dict[int, int] = {}

    def register(self, file: Any, eventmask: int = READ | WRITE) -> None:
        self._wanted[number_of(file)] = eventmask

    modify = register

    def unregister(self, file: Any) -> None:
        del self._wanted[number_of(file)]

    def poll(self, timeout: float | None = None) -> Events:
        seconds = None if timeout is None or timeout < 0 else timeout / 1000
        return poll(state.thread, self._wanted, seconds)


@dataclass
class _Entry:
    """One descriptor's place in an epoll."""

    mask: int
    edges_seen: int | None = None  # Under EPOLLET, as of its last report.
    is_spent: bool = False  # Under EPOLLONESHOT, once it has been reported.
    real_edges: int = 0


class Epoll:
    """`select.epoll`, whose timeout is in seconds. It forgets a descriptor that is closed."""

    def __init__(self, thread: Thread, *options: Any, **more: Any) -> None:
        self._entries: dict[int, _Entry] = {}
        self._real: Any = None  # A real epoll, which counts the edges of real descriptors.
        self.closed = False

    def register(self, fd: Any, eventmask: int = READ | select.POLLPRI | WRITE) -> None:
        if (number := number_of(fd)) in self._entries and number >= FIRST_DESCRIPTOR:
            raise error(errno.EEXIST)
        self._arm(number, eventmask)

    def modify(self, fd: Any, eventmask: int) -> None:
        if (number := number_of(fd)) not in self._entries:
            raise error(errno.ENOENT)
        self._arm(number, eventmask)

    def _arm(self, number: int, mask: int) -> None:
        self._entries[number] = _Entry(mask)
        if mask & _EDGE_TRIGGERED and number < FIRST_DESCRIPTOR:
            self._real = self._real or _real_epoll()
            with suppress(FileExistsError):
                self._real.register(number)
            self._real.modify(number, mask & ~_ONE_SHOT)

    def unregister(self, fd: Any) -> None:
        self._entries.pop(number_of(fd), None)

    def poll(self, timeout: float | None = None, maxevents: int = -1) -> Events:
        thread, seconds = state.thread, None if timeout is None or timeout < 0 else timeout
        sockets = thread.process.sockets
        # Another thread may arm a descriptor meanwhile, which -1 stands for.
        others = [-1] if len(thread.scheduler.threads) > 1 else []
        self._forget_closed(sockets)
        found = _wait(thread, lambda: self._ready(sockets), [*self._entries, *others], seconds)
        is_cut_short = 0 < maxevents < len(found)
        for number, _ in (found := found[:maxevents] if is_cut_short else found):
            entry = self._entries[number]
            entry.edges_seen = (
                self._edges(sockets, number) if entry.mask & _EDGE_TRIGGERED else None
            )
            entry.is_spent = bool(entry.mask & _ONE_SHOT)
            if is_cut_short:  # The others go first next time.
                self._entries[number] = self._entries.pop(number)
        return found

    def _forget_closed(self, sockets: Sockets) -> None:
        for number in [n for n in self._entries if n >= FIRST_DESCRIPTOR and n not in sockets]:
            del self._entries[number]

    def _ready(self, sockets: Sockets) -> Events:
        self._forget_closed(sockets)
        for number, _ in self._real.poll(0) if self._real else ():
            if number in self._entries:
                self._entries[number].real_edges += 1
        found = (
            (number, events_of(sockets, number, entry.mask & _EVENTS))
            for number, entry in self._entries.items()
            if not entry.is_spent
            and (entry.edges_seen is None or entry.edges_seen != self._edges(sockets, number))
        )
        return [(number, events) for number, events in found if events]

    def _edges(self, sockets: Sockets, number: int) -> int:
        entry = self._entries[number]
        if number < FIRST_DESCRIPTOR or (endpoint := sockets[number].endpoint) is None:
            return entry.real_edges
        return sum(count for event, count in endpoint.edges.items() if event & entry.mask)

    def fileno(self) -> int:
        return FIRST_DESCRIPTOR - 1

    def close(self, *exception: Any) -> None:
        self.closed = True
        if self._real is not None:
            self._real.close()

    __exit__ = close

    def __enter__(self) -> Epoll:
        return self


def _read(thread: Thread, number: int, size: int) -> Any:
    if number >= FIRST_DESCRIPTOR:
        return thread.process.sockets[number].recv(size)
    if os.get_blocking(number) and not events_of(thread.process.sockets, number, READ):
        poll(thread, {number: READ}, None)
    return _real_read(number, size)


def _read_into(thread: Thread, number: int, buffer: Any) -> int:
    view = memoryview(buffer).cast("B")
    if view.readonly:
        raise TypeError("readinto() argument 2 must be read-write bytes-like object")
    data = _read(thread, number, len(view))
    view[: len(data)] = data
    return len(data)


def _close(thread: Thread, number: int) -> None:
    inner = thread.process.sockets.get(number)
    _real_close(number) if inner is None else inner.release()


def _fstat(thread: Thread, number: int) -> Any:
    if number not in thread.process.sockets:
        return _real_fstat(number)
    return os.stat_result((stat.S_IFSOCK | 0o777, number, 0, 1, 0, 0, 0, 0, 0, 0))


def changes() -> list[Change]:
    found: list[Change] = [
        Redirect(select.select, either(original(select.select), _select)),
        Redirect(select.poll, either(_real_poll, Poll)),
        Redirect(os.read, either(_real_read, _read)),
        Redirect(os.fstat, either(_real_fstat, _fstat)),
        Redirect(os.close, either(_real_close, _close)),
    ]
    if hasattr(os, "readinto"):
        found.append(Redirect(os.readinto, either(original(os.readinto), _read_into)))
    if hasattr(select, "epoll"):
        epoll = either(select.epoll, Epoll)
        found.append(Attributes(select, epoll=epoll))
        found.append(Attributes(selectors.EpollSelector, _selector_cls=staticmethod(epoll)))
    return found
