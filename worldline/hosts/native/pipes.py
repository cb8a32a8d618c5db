"""Pipes, and the counters and timers that are read as files."""

from __future__ import annotations

import errno
import struct
from select import PIPE_BUF, POLLERR, POLLHUP, POLLIN, POLLOUT

from worldline.hosts.native.descriptions import Description
from worldline.kernel.tcp.endpoint import error

PIPE_BYTES = 65_536
_COUNT = struct.Struct("Q")


class Pipe(Description):
    """It wakes whenever an end is opened."""

    def __init__(self) -> None:
        super().__init__()
        self.buffer, self.ends = bytearray(), list[PipeEnd]()
        self.readers_ever = self.writers_ever = 0

    def open(self, reads: bool, writes: bool) -> PipeEnd:
        self.ends.append(end := PipeEnd(self, reads, writes))
        self.readers_ever += reads
        self.writers_ever += writes
        self.wake()
        return end

    @property
    def has_reader(self) -> bool:
        return any(end.reads for end in self.ends)

    @property
    def has_writer(self) -> bool:
        return any(end.writes for end in self.ends)


class PipeEnd(Description):
    def __init__(self, pipe: Pipe, reads: bool, writes: bool) -> None:
        super().__init__()
        self._pipe, self.reads, self.writes = pipe, reads, writes
        # A named pipe has not hung up before it has had a writer.
        self._earlier_writers = -1 if pipe.has_writer else pipe.writers_ever

    def _wake_others(self) -> None:
        for end in self._pipe.ends:
            if end is not self or (self.reads and self.writes):
                end.wake()

    def poll(self) -> int:
        pipe, events = self._pipe, 0
        if self.reads:
            has_hung_up = not pipe.has_writer and pipe.writers_ever > self._earlier_writers
            events |= (POLLIN if pipe.buffer else 0) | (POLLHUP if has_hung_up else 0)
        if self.writes:
            has_room = PIPE_BYTES - len(pipe.buffer) >= PIPE_BUF
            events |= (POLLOUT if has_room else 0) | (0 if pipe.has_reader else POLLERR)
        return events

    def read(self, size: int) -> bytes:
        if not self.reads:
            raise error(errno.EBADF)
        buffer = self._pipe.buffer
        if size and not buffer and self._pipe.has_writer:
            raise error(errno.EAGAIN)
        data = bytes(buffer[:size])
        del buffer[:size]
        self._wake_others()
        return data

    def write(self, data: bytes) -> int:
        """A write of up to PIPE_BUF bytes is never split."""
        if not self.writes:
            raise error(errno.EBADF)
        if not self._pipe.has_reader:
            raise error(errno.EPIPE)
        if (room := PIPE_BYTES - len(self._pipe.buffer)) < min(len(data), PIPE_BUF):
            raise error(errno.EAGAIN)
        self._pipe.buffer += data[:room]
        self._wake_others()
        return min(len(data), room)

    def unread_bytes(self) -> int:
        return len(self._pipe.buffer)

    def close(self) -> None:
        self._pipe.ends.remove(self)
        if not self._pipe.ends:
            self._pipe.buffer.clear()
        self._wake_others()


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
