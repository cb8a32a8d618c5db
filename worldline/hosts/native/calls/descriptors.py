"""Making, copying, closing and controlling descriptors."""

from __future__ import annotations

import errno
import fcntl
import os
import termios

from worldline.hosts.native import interfaces
from worldline.hosts.native.calls import locks
from worldline.hosts.native.calls.table import Int, answers
from worldline.hosts.native.pipes import PIPE_BYTES, Counter, Pipe
from worldline.hosts.native.real_files import RealFile
from worldline.hosts.native.sockets import Socket
from worldline.hosts.native.tasks import Thread

_ONLY_AT_EXEC = 4  # CLOSE_RANGE_CLOEXEC
_OWN_FLAGS = (fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, 1033, 1034)  # The last two are seals.
_HARMLESS_CONTROLS = (termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO, termios.FIONREAD)


@answers("close")
def close(thread: Thread, descriptor: Int) -> int | None:
    thread.table.remove(descriptor)
    if not thread.tree.file_locks.watchers:
        return None
    thread.tree.file_locks.wake()
    return thread.tracee.call()


@answers("close_range")
def close_range(thread: Thread, first: Int, last: Int, flags: Int) -> None:
    if not flags & _ONLY_AT_EXEC:
        for descriptor in sorted(d for d in thread.table if first <= d <= last % (1 << 32)):
            thread.table.remove(descriptor)


@answers("dup")
def dup(thread: Thread, old: Int) -> int:
    return thread.table.install(thread.tracee.call(), thread.table.get(old))


@answers("dup2", "dup3")
def dup2(thread: Thread, old: Int, new: Int) -> int:
    return dup(thread, old)


@answers("pipe2")
def pipe2(thread: Thread, address: int, flags: Int) -> int:
    thread.tracee.call()
    ends = (new := Pipe()).open(True, False), new.open(False, True)
    for descriptor, end in zip(thread.memory.unpack("ii", address), ends, strict=True):
        end.is_nonblocking = bool(flags & os.O_NONBLOCK)
        thread.table.install(descriptor, end)
    return 0


@answers("pipe")
def pipe(thread: Thread, address: int) -> int:
    return pipe2(thread, address, 0)


@answers("eventfd2")
def eventfd2(thread: Thread, count: Int, flags: Int) -> int:
    return thread.hold(Counter(count, bool(flags & os.EFD_SEMAPHORE)), flags)


@answers("eventfd")
def eventfd(thread: Thread, count: Int) -> int:
    return eventfd2(thread, count, 0)


@answers("fcntl")
def control(thread: Thread, descriptor: Int, command: Int, value: int) -> int | None:
    file, tracee = thread.table.get(descriptor), thread.tracee
    if command in _OWN_FLAGS:
        return None
    if command in (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC):
        return dup(thread, descriptor)
    if command == fcntl.F_SETFL:
        if file is not None:
            file.is_nonblocking = bool(value & os.O_NONBLOCK)
        return (
            tracee.call(None, descriptor, command, value & ~os.O_ASYNC)
            if value & os.O_ASYNC
            else None
        )
    if command in locks.COMMANDS:
        return locks.lock_range(thread, descriptor, command, value)
    if command in (fcntl.F_GETPIPE_SZ, fcntl.F_SETPIPE_SZ):
        return PIPE_BYTES
    return 0 if command in (fcntl.F_SETOWN, fcntl.F_GETOWN) else -errno.EINVAL


@answers("ioctl")
def ioctl(thread: Thread, descriptor: Int, request: Int, address: int) -> int | None:
    """No descriptor is a terminal's, and no device can be controlled."""
    file = thread.table.get(descriptor)
    if file is not None and request == termios.FIONBIO:
        file.is_nonblocking = bool(thread.memory.unpack("i", address)[0])
    elif file is not None and request == termios.FIONREAD and not isinstance(file, RealFile):
        thread.memory.pack("i", address, file.unread_bytes())
        return 0
    elif request == termios.FIOASYNC:
        return 0
    elif isinstance(file, Socket) and request >> 8 == interfaces.LIST >> 8:
        return _ask_of_interfaces(thread, request, address)
    return None if request in _HARMLESS_CONTROLS else -errno.ENOTTY


def _ask_of_interfaces(thread: Thread, request: int, address: int) -> int:
    memory, known = thread.memory, interfaces.of(thread.machine)
    if request == interfaces.LIST:
        room, buffer = memory.unpack("i4xQ", address)
        entries = [each.listed() for each in known]
        listed = b"".join(entries[: room // len(entries[0])] if buffer else entries)
        memory.pack(f"{len(listed)}s", buffer, listed)
        memory.pack("i", address, len(listed))
        return 0
    name = memory.read(address, 16).partition(b"\0")[0]
    if (found := next((each for each in known if each.name == name), None)) is None:
        return -errno.ENODEV
    if request not in found.controls():
        return -errno.ENOTTY
    memory.write(address + 16, found.controls()[request])
    return 0
