"""Open files that the supervisor keeps itself, such as pipes and sockets.

A process holds a real descriptor in place of each, so that Linux still numbers them, copies them on
a fork and closes them on an exec. Nothing is ever read from that descriptor or written to it.
"""

from __future__ import annotations

import errno
from collections.abc import Callable
from select import POLLIN, POLLOUT

from worldline.kernel.tcp.endpoint import error
from worldline.kernel.tcp.system import Watcher


class Description:
    """An open file description. Where a call would block, it raises EAGAIN."""

    def __init__(self) -> None:
        self.is_nonblocking = False
        self.holders = 0  # Descriptors, and messages that carry it.
        self.watchers: list[Watcher] = []
        self.changes = 0  # For edge-triggered waits.

    def wake(self) -> None:
        """Tell those who wait that it may have become ready."""
        self.changes += 1
        for watcher in self.watchers:
            watcher.wake()

    def poll(self) -> int:
        return POLLIN | POLLOUT

    def read(self, size: int) -> bytes:
        raise error(errno.EINVAL)

    def write(self, data: bytes) -> int:
        raise error(errno.EINVAL)

    def unread_bytes(self) -> int:
        return 0

    def timeout_ns(self, event: int) -> int | None:
        """How long a call waits for it to be readable or writable."""
        return None

    def release(self) -> None:
        self.holders -= 1
        if not self.holders:
            self.close()

    def close(self) -> None:
        """Its last holder has let go."""


class Output(Description):
    """Standard output and standard error."""

    def __init__(self, write: Callable[[str], None]) -> None:
        super().__init__()
        self._write = write

    def write(self, data: bytes) -> int:
        self._write(data.decode(errors="replace"))
        return len(data)


class Entropy(Description):
    """/dev/urandom."""

    def __init__(self, draw: Callable[[int], bytes]) -> None:
        super().__init__()
        self._draw = draw

    def read(self, size: int) -> bytes:
        return self._draw(size)

    def write(self, data: bytes) -> int:
        return len(data)


class Table(dict[int, Description]):
    """A process's descriptors. One that is not here is a real file's, which Linux serves."""

    def install(self, descriptor: int, description: Description | None) -> int:
        if description is not None:
            description.holders += 1
        self.remove(descriptor)
        if description is not None:
            self[descriptor] = description
        return descriptor

    def remove(self, descriptor: int) -> None:
        if (description := self.pop(descriptor, None)) is not None:
            description.release()

    def forked(self) -> Table:
        for description in self.values():
            description.holders += 1
        return Table(self)

    def remove_all(self) -> None:
        for descriptor in sorted(self):
            self.remove(descriptor)
