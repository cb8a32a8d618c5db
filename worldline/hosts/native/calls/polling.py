"""Waiting for any of several descriptors: `poll`, `select` and `epoll`."""

from __future__ import annotations

import errno
import struct
from collections.abc import Callable, Iterable
from select import POLLERR, POLLHUP, POLLIN, POLLOUT, POLLRDNORM, POLLWRNORM

from worldline.hosts.native.calls.clocks import MICROSECOND, MILLISECOND, read_time, write_time
from worldline.hosts.native.calls.signals import masked
from worldline.hosts.native.calls.table import Int, answers
from worldline.hosts.native.descriptions import Description
from worldline.hosts.native.epoll import Epoll
from worldline.hosts.native.real_files import RealFile
from worldline.hosts.native.tasks import Thread
from worldline.hosts.native.x86_64 import EPOLL_EVENT

_POLLED = struct.Struct("ihh")
_REAL_FILE = Description()  # It is always ready.
_SELECTED = (POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, 0)  # For each of select's sets.
_ADD, _REMOVE, _MODIFY = 1, 2, 3


def _wait(
    thread: Thread,
    is_over: Callable[[], object],
    files: Iterable[Description],
    nanoseconds: int | None,
    mask: int = 0,
) -> int | None:
    """Returns its deadline."""
    deadline = thread.machine.deadline(nanoseconds)
    with masked(thread, mask):
        if not thread.wait(is_over, files, deadline, may_restart=False) and nanoseconds == 0:
            thread.idle()
    return deadline


def _nanoseconds(milliseconds: int) -> int | None:
    return None if milliseconds < 0 else milliseconds * MILLISECOND


def _events(file: Description, wanted: int) -> int:
    events = file.poll()
    events |= (POLLRDNORM if events & POLLIN else 0) | (POLLWRNORM if events & POLLOUT else 0)
    return events & (wanted | POLLHUP | POLLERR)


def _poll(thread: Thread, address: int, count: int, nanoseconds: int | None, mask: int = 0) -> int:
    asked = [*_POLLED.iter_unpack(thread.memory.read(address, count * _POLLED.size))]
    files = {fd: thread.table.get(fd, _REAL_FILE) for fd, _, _ in asked if fd >= 0}

    def answered() -> list[tuple[int, int, int]]:
        return [(fd, want, _events(files[fd], want) if fd >= 0 else 0) for fd, want, _ in asked]

    _wait(thread, lambda: any(got for _, _, got in answered()), files.values(), nanoseconds, mask)
    found = answered()
    thread.memory.write(address, b"".join([_POLLED.pack(*each) for each in found]))
    return sum(bool(got) for _, _, got in found)


@answers("poll")
def poll(thread: Thread, address: int, count: Int, milliseconds: Int) -> int:
    return _poll(thread, address, count, _nanoseconds(milliseconds))


@answers("ppoll")
def ppoll(thread: Thread, address: int, count: Int, timeout: int, mask: int) -> int:
    return _poll(thread, address, count, read_time(thread, timeout), mask)


def _select(
    thread: Thread, count: int, addresses: tuple[int, ...], timeout: int, unit: int, mask: int = 0
) -> int:
    memory, size = thread.memory, (count + 63) // 64 * 8
    bits = [int.from_bytes(memory.read(at, size), "little") if at else 0 for at in addresses]
    sets = [[fd for fd in range(min(count, each.bit_length())) if each >> fd & 1] for each in bits]
    files = {fd: thread.table.get(fd, _REAL_FILE) for each in sets for fd in each}

    def ready() -> list[list[int]]:
        pairs = zip(sets, _SELECTED, strict=True)
        return [[fd for fd in each if files[fd].poll() & events] for each, events in pairs]

    length = read_time(thread, timeout, unit)
    deadline = _wait(thread, lambda: any(ready()), files.values(), length, mask)
    for address, each in zip(addresses, found := ready(), strict=True):
        memory.pack(f"{size}s", address, sum(1 << fd for fd in each).to_bytes(size, "little"))
    if length and deadline is not None:
        write_time(thread, timeout, min(length, thread.machine.nanoseconds_until(deadline)), unit)
    return sum(map(len, found))


@answers("select")
def select(thread: Thread, count: Int, reads: int, writes: int, errors: int, timeout: int) -> int:
    return _select(thread, count, (reads, writes, errors), timeout, MICROSECOND)


@answers("pselect6")
def pselect(
    thread: Thread, count: Int, reads: int, writes: int, errors: int, timeout: int, masks: int
) -> int:
    mask = thread.memory.unpack("Q", masks)[0] if masks else 0
    return _select(thread, count, (reads, writes, errors), timeout, 1, mask)


@answers("epoll_create", "epoll_create1")
def epoll_create(thread: Thread) -> int:
    return thread.table.install(thread.tracee.call(), Epoll())


@answers("epoll_ctl")
def epoll_ctl(thread: Thread, instance: Int, operation: Int, descriptor: Int, address: int) -> int:
    epoll, file = thread.described(instance, Epoll), thread.table.get(descriptor)
    if file is None or isinstance(file, RealFile):
        thread.check_open(descriptor)
        return -errno.EPERM
    if operation == _REMOVE:
        epoll.remove((descriptor, file))
    elif operation in (_ADD, _MODIFY):
        events, data = EPOLL_EVENT.unpack(thread.memory.read(address, EPOLL_EVENT.size))
        (epoll.add if operation == _ADD else epoll.modify)((descriptor, file), events, data)
    else:
        return -errno.EINVAL
    return 0


def _epoll_wait(
    thread: Thread, instance: int, address: int, most: int, nanoseconds: int | None, mask: int
) -> int:
    epoll = thread.described(instance, Epoll)
    if most <= 0:
        return -errno.EINVAL
    _wait(thread, epoll.poll, [epoll], nanoseconds, mask)
    found = epoll.take(most)
    thread.memory.write(address, b"".join([EPOLL_EVENT.pack(*each) for each in found]))
    return len(found)


@answers("epoll_wait")
def epoll_wait(thread: Thread, instance: Int, address: int, most: Int, milliseconds: Int) -> int:
    return _epoll_wait(thread, instance, address, most, _nanoseconds(milliseconds), 0)


@answers("epoll_pwait")
def epoll_pwait(
    thread: Thread, instance: Int, address: int, most: Int, milliseconds: Int, mask: int
) -> int:
    return _epoll_wait(thread, instance, address, most, _nanoseconds(milliseconds), mask)


@answers("epoll_pwait2")
def epoll_pwait2(
    thread: Thread, instance: Int, address: int, most: Int, timeout: int, mask: int
) -> int:
    return _epoll_wait(thread, instance, address, most, read_time(thread, timeout), mask)
