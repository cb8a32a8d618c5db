"""`select`, `poll` and `epoll` inside a process: over its sockets, and its real pipes."""

from __future__ import annotations

import os
import select
import selectors
import stat
from typing import Any

from worldline.machine.ambient import state
from worldline.machine.endpoints import Connection
from worldline.machine.native import Attributes, Change, Redirect, original
from worldline.machine.sockets import FIRST_DESCRIPTOR
from worldline.machine.threads import Thread, either

READ, WRITE = select.POLLIN, select.POLLOUT
_PEER_ENDED = 0x2000  # POLLRDHUP
_real_poll, _real_read, _real_close = map(original, (select.poll, os.read, os.close))
_real_fstat = original(os.fstat)


def number_of(file: Any) -> int:
    number = file if isinstance(file, int) else file.fileno()
    if number < 0:
        raise ValueError(f"file descriptor cannot be a negative integer ({number})")
    return int(number)


def events_of(process: Any, number: int, wanted: int) -> int:
    if number < FIRST_DESCRIPTOR:
        poller = _real_poll()
        poller.register(number, wanted)
        return sum(events for _, events in poller.poll(0))
    if (inner := process.sockets.get(number)) is None:
        return select.POLLNVAL
    endpoint = inner.endpoint
    events = READ * inner.is_readable() | WRITE * inner.is_writable()
    if isinstance(endpoint, Connection):
        is_shut = endpoint.is_shut()
        events |= _PEER_ENDED * (endpoint.at_end or is_shut) | select.POLLHUP * is_shut
    events |= select.POLLERR * bool(endpoint and endpoint.failure)
    return int(events & (wanted | select.POLLHUP | select.POLLERR))


def poll(thread: Thread, wanted: dict[int, int], seconds: float | None) -> list[tuple[int, int]]:
    process, polls = thread.process, thread.scheduler.polls

    def ready() -> list[tuple[int, int]]:
        return [
            (n, events) for n, mask in wanted.items() if (events := events_of(process, n, mask))
        ]

    def look() -> None:
        if ready():
            thread.wake()

    if found := ready():
        thread.spin(10)
        return found
    sockets = [process.sockets[number] for number in wanted if number >= FIRST_DESCRIPTOR]
    queues = [inner.endpoint.watchers for inner in sockets if inner.endpoint is not None]
    joined = [(queue, thread) for queue in queues] + [(polls, look)] * (len(queues) < len(wanted))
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

    def __init__(self, thread: Thread, *options: Any, **more: Any) -> None:
        self._wanted: dict[int, int] = {}
        self.closed = False

    def register(self, file: Any, eventmask: int = READ | WRITE) -> None:
        self._wanted[number_of(file)] = eventmask

    modify = register

    def unregister(self, file: Any) -> None:
        del self._wanted[number_of(file)]

    def poll(self, timeout: float | None = None) -> list[tuple[int, int]]:
        seconds = None if timeout is None or timeout < 0 else timeout / 1000
        return poll(state.thread, self._wanted, seconds)


class Epoll(Poll):
    """`select.epoll`, whose timeout is in seconds. It forgets a descriptor that is closed."""

    def poll(self, timeout: float | None = None, maxevents: int = -1) -> list[tuple[int, int]]:
        sockets = state.thread.process.sockets
        for number in [n for n in self._wanted if n >= FIRST_DESCRIPTOR and n not in sockets]:
            del self._wanted[number]
        return super().poll(timeout and timeout * 1000)

    def unregister(self, file: Any) -> None:
        self._wanted.pop(number_of(file), None)

    def fileno(self) -> int:
        return FIRST_DESCRIPTOR - 1

    def close(self, *exception: Any) -> None:
        self.closed = True

    __exit__ = close

    def __enter__(self) -> Epoll:
        return self


def _read(thread: Thread, number: int, size: int) -> Any:
    if number >= FIRST_DESCRIPTOR:
        return thread.process.sockets[number].recv(size)
    if os.get_blocking(number) and not events_of(thread.process, number, READ):
        poll(thread, {number: READ}, None)
    return _real_read(number, size)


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
    if hasattr(select, "epoll"):
        epoll = either(select.epoll, Epoll)
        found.append(Attributes(select, epoll=epoll))
        found.append(Attributes(selectors.EpollSelector, _selector_cls=staticmethod(epoll)))
    return found
