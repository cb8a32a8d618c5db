"""Pipes, and the counters and timers that are read as files."""

from __future__ import annotations

import errno
import struct
from select import PIPE_BUF, POLLERR, POLLHUP, POLLIN, POLLOUT

from worldline.hosts.native.descriptions import Description
from worldline.kernel.tcp.endpoint import error

PIPE_BYTES = 65_536
_COUNT = struct.Struct("Q")


class PipeEnd(Description):
    other: PipeEnd

    def __init__(self, buffer: bytearray, is_for_reading: bool) -> None:
        super().__init__()
        self._buffer, self._is_for_reading, self.is_closed = buffer, is_for_reading, False

    @classmethod
    def pair(cls) -> tuple[PipeEnd, PipeEnd]:
        buffer = bytearray()
        reader, writer = cls(buffer, True), cls(buffer, False)
        reader.other, writer.other = writer, reader
        return reader, writer

    def poll(self) -> int:
        if self._is_for_reading:
            return (POLLIN if self._buffer else 0) | (POLLHUP if self.other.is_closed else 0)
        has_room = PIPE_BYTES - len(self._buffer) >= PIPE_BUF
        return (POLLOUT if has_room else 0) | (POLLERR if self.other.is_closed else 0)

    def read(self, size: int) -> bytes:
        if not self._is_for_reading:
            raise error(errno.EBADF)
        if size and not (self._buffer or self.other.is_closed):
            raise error(errno.EAGAIN)
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        self.other.wake()
        return data

    def write(self, data: bytes) -> int:
        """A write of up to PIPE_BUF bytes is never split."""
        if self._is_for_reading:
            raise error(errno.EBADF)
        if self.other.is_closed:
            raise error(errno.EPIPE)
        if (room := PIPE_BYTES - len(self._buffer)) < min(len(data), PIPE_BUF):
            raise error(errno.EAGAIN)
        self._buffer += data[:room]
        self.other.wake()
        return min(len(data), room)

    def unread_bytes(self) -> int:
        return len(self._buffer)

    def close(self) -> None:
        self.is_closed = True
        self.other.wake()


class Counter(Description):
    """What eventfd(2) makes."""

    def __init__(self, count: int = 0, is_semaphore: bool = False) -> None:
        super().__init__()
        self.count, self._is_semaphore = count, is_semaphore

    def poll(self) -> int:
        return POLLOUT | (POLLIN if self.count else 0)

    def read(self, size: int) -> bytes:
        if size < _COUNT.size:
            raise error(errno.EINVAL)
        if not self.count:
            raise error(errno.EAGAIN)
        taken = 1 if self._is_semaphore else self.count
        self.count -= taken
        return _COUNT.pack(taken)

    def write(self, data: bytes) -> int:
        if len(data) < _COUNT.size:
            raise error(errno.EINVAL)
        self.add(_COUNT.unpack_from(data)[0])
        return _COUNT.size

    def add(self, count: int = 1) -> None:
        self.count = min(self.count + count, (1 << 64) - 2)
        self.wake()
