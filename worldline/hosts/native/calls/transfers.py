"""Reading and writing through a descriptor."""

from __future__ import annotations

import errno
import os
import signal
from collections.abc import Callable
from select import POLLERR, POLLHUP, POLLIN, POLLOUT
from typing import TypeVar

from worldline.hosts.native.calls import files
from worldline.hosts.native.calls.table import Int, Long, answers
from worldline.hosts.native.descriptions import Description, Output
from worldline.hosts.native.memory import Span
from worldline.hosts.native.real_files import DiskFile, RealFile
from worldline.hosts.native.signals import BY_PROCESS, Signal
from worldline.hosts.native.tasks import Interrupted, Thread

T = TypeVar("T")
_MAX_SENT_FILE_BYTES = 1 << 20  # In one call.


def blocking(
    thread: Thread, file: Description, event: int, attempt: Callable[[], T], may_wait: bool = True
) -> T:
    """Make an attempt, and again each time that the file is ready, for as long as it may wait."""
    if not isinstance(file, Output):
        thread.offer_preemption("a read" if event == POLLIN else "a write")
    deadline, is_first = None, True
    while True:
        try:
            return attempt()
        except BlockingIOError:
            if file.is_nonblocking or not may_wait:
                thread.idle()
                raise
            if is_first:
                deadline, is_first = thread.machine.deadline(file.timeout_ns(event)), False
            events = event | POLLERR | POLLHUP
            if not thread.wait(lambda: file.poll() & events, [file], deadline, deadline is None):  # noqa: B023
                raise


def write_all(
    thread: Thread,
    file: Description,
    data: bytes,
    write: Callable[[bytes], int],
    may_wait: bool = True,
    may_signal: bool = True,
) -> int:
    """A write that has begun gives its count, whatever then stops it."""
    done = 0
    try:
        while True:
            done += blocking(thread, file, POLLOUT, lambda: write(data[done:]), may_wait)  # noqa: B023
            if done == len(data) or file.is_nonblocking or not may_wait:
                return done
    except (OSError, Interrupted) as stop:
        if isinstance(stop, BrokenPipeError) and may_signal:
            thread.process.send(Signal(signal.SIGPIPE, BY_PROCESS, thread.process.pid), thread)
        if done:
            return done
        raise


def _read(thread: Thread, descriptor: int, spans: Callable[[], list[Span]]) -> int | None:
    if (file := thread.table.get(descriptor)) is None or isinstance(file, RealFile):
        return None
    size = sum(size for _, size in spans())
    data = blocking(thread, file, POLLIN, lambda: file.read(size)) if size else b""
    thread.memory.scatter(spans(), data)
    return len(data)


def _write(thread: Thread, descriptor: int, spans: list[Span], offset: int = -1) -> int | None:
    if isinstance(file := thread.table.get(descriptor), DiskFile):
        return files.write(thread, descriptor, file, spans, offset)
    if file is None or isinstance(file, RealFile):
        return None
    if offset >= 0:
        return -errno.ESPIPE
    return write_all(thread, file, thread.memory.gather(spans), file.write)


@answers("read")
def read(thread: Thread, descriptor: Int, address: int, size: int) -> int | None:
    return _read(thread, descriptor, lambda: [(address, size)])


@answers("readv")
def readv(thread: Thread, descriptor: Int, address: int, count: Int) -> int | None:
    return _read(thread, descriptor, lambda: thread.memory.spans(address, count))


@answers("write")
def write(thread: Thread, descriptor: Int, address: int, size: int) -> int | None:
    return _write(thread, descriptor, [(address, size)])


@answers("writev")
def writev(thread: Thread, descriptor: Int, address: int, count: Int) -> int | None:
    return _write(thread, descriptor, thread.memory.spans(address, count))


@answers("pwrite64")
def pwrite(thread: Thread, descriptor: Int, address: int, size: int, offset: Long) -> int | None:
    return _write(thread, descriptor, [(address, size)], offset)


@answers("pwritev")
def pwritev(thread: Thread, descriptor: Int, address: int, count: Int, offset: Long) -> int | None:
    return _write(thread, descriptor, thread.memory.spans(address, count), offset)


@answers("sendfile")
def sendfile(thread: Thread, to: Int, source: Int, address: int, size: int) -> int:
    """Between two files it fails as an old Linux's did, and programs then copy by hand."""
    file, origin = thread.table.get(to), thread.table.get(source)
    if file is None or isinstance(file, RealFile) or not isinstance(origin, RealFile | None):
        return -errno.EINVAL
    offset = thread.memory.unpack("q", address)[0] if address else files.position(thread, source)
    with open(thread.link_to(source), "rb") as real:
        data = os.pread(real.fileno(), min(size, _MAX_SENT_FILE_BYTES), offset)
    sent = write_all(thread, file, data, file.write) if data else 0
    if address:
        thread.memory.pack("q", address, offset + sent)
    else:
        thread.tracee.call("lseek", source, sent, os.SEEK_CUR)
    return sent
