"""What a socket or a transport stands on: a connection, a listener or a datagram port.

They behave as Linux's do: see tcp(7), udp(7) and socket(7). The sizes are those of its loopback.
"""

from __future__ import annotations

import errno
import os
import struct
from collections import deque
from socket import (
    IP_TTL,
    IPPROTO_IP,
    IPPROTO_TCP,
    SO_KEEPALIVE,
    SO_LINGER,
    SO_RCVBUF,
    SO_RCVLOWAT,
    SO_SNDBUF,
    SOL_SOCKET,
)
from typing import Any

from worldline.model.segments import Abort, Data, Datagram, Encrypted, Eof, Probe, Window

Address = tuple[str, int]
Options = dict[tuple[int, int], Any]

MAX_DATAGRAM_BYTES = 65_507
RECOGNISED_BYTES = 24  # Of ciphertext: enough to tell it from any other.
SEND_BUFFER, RECEIVE_BUFFER = (SOL_SOCKET, SO_SNDBUF), (SOL_SOCKET, SO_RCVBUF)
KEEP_ALIVE_TIMES = [(IPPROTO_TCP, number) for number in (4, 5, 6)]
_KEEP_IDLE, _KEEP_INTERVAL, _KEEP_COUNT = KEEP_ALIVE_TIMES
_CORE_BUFFER = 212_992  # Of a socket that is not TCP, and the most that may be asked for.
_LEAST = {SEND_BUFFER: 4608, RECEIVE_BUFFER: 2304}
DEFAULTS: Options = {
    SEND_BUFFER: _CORE_BUFFER,
    RECEIVE_BUFFER: _CORE_BUFFER,
    (SOL_SOCKET, SO_LINGER): bytes(8),
    (SOL_SOCKET, SO_RCVLOWAT): 1,
    (IPPROTO_IP, IP_TTL): 64,
}
TCP_DEFAULTS = DEFAULTS | {SEND_BUFFER: 16_384, RECEIVE_BUFFER: 131_072}
TCP_DEFAULTS |= {_KEEP_IDLE: 7200, _KEEP_INTERVAL: 75, _KEEP_COUNT: 9}


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def as_set(option: tuple[int, int], value: Any) -> Any:
    """The value that an option has once it is set. A buffer is twice what was asked for."""
    if isinstance(value, bytes | bytearray) and len(value) == 4:
        [value] = struct.unpack("i", value)
    return max(_LEAST[option], 2 * min(value, _CORE_BUFFER)) if option in _LEAST else value


class Endpoint:
    """Something that a reader can wait on."""

    defaults = TCP_DEFAULTS

    def __init__(self, stack: Any, local: Address, options: Options) -> None:
        self.stack, self.local, self.options = stack, local, options
        self.inbox: deque[Any] = deque()
        self.watchers: list[Any] = []  # Each has `wake`: a thread, or a part of an event loop.
        self.closed = False
        self.failure = 0  # The errno that the next call reports.

    def option(self, option: tuple[int, int]) -> Any:
        return self.options.get(option, self.defaults.get(option, 0))

    def on_options(self) -> None:
        pass

    def arrive(self, item: Any) -> None:
        self.inbox.append(item)
        self.notify()

    def notify(self) -> None:
        for watcher in self.watchers:
            watcher.wake()

    def take_failure(self) -> int:
        number, self.failure = self.failure, 0
        return number

    def is_readable(self) -> bool:
        return bool(self.inbox or self.closed or self.failure)

    def is_writable(self) -> bool:
        return True

    def close(self) -> None:
        self.closed = True


class Connection(Endpoint):
    """One end of a stream.

    A write travels at once, so the peer's inbox stands for both its buffer and the sender's. The
    two ends speak of room only once half of the sender's buffer is in use.
    """

    defaults = TCP_DEFAULTS | {SEND_BUFFER: 2_626_560}

    def __init__(
        self, stack: Any, name: str, peer: str, local: Address, remote: Address, options: Options
    ) -> None:
        super().__init__(stack, local, options)
        self.name, self.peer, self.remote = name, peer, remote
        self.connecting = self.wrote_eof = self.at_end = self.is_dead = self.is_refused = False
        self._written = self._consumed = 0
        self._spare = self.option(SEND_BUFFER)
        self._limit = self._granted = TCP_DEFAULTS[RECEIVE_BUFFER]  # The peer's, and its own.
        self._has_probed = self._is_probed = self._is_encrypted = False
        self._closed_at: int | None = None  # How much it had written when the peer closed.

    def on_options(self) -> None:
        self._spare = self.option(SEND_BUFFER)
        if not (self.connecting or self.is_dead or self.closed):
            if RECEIVE_BUFFER in self.options:
                self._grant()
            if self.option((SOL_SOCKET, SO_KEEPALIVE)):
                probing = self.option(_KEEP_INTERVAL) * self.option(_KEEP_COUNT)
                self.stack.keep_alive(self, 1000 * self.option(_KEEP_IDLE), 1000 * probing)

    # Writing

    def room(self) -> int:
        return int(max(0, self._limit + self._spare - self._written))

    def is_writable(self) -> bool:
        return not self.connecting and (self.is_dead or self.wrote_eof or self.room() > 0)

    def write(self, data: Any, whole: bool = False) -> int:
        """As much as fits, or else all of it if `whole`. Raises what send(2) would."""
        if self._closed_at is not None:
            self._may_hear_reset()
        if self.is_dead or self.wrote_eof:
            raise error(self.take_failure() or errno.EPIPE)
        size, ahead = len(data), self._written - self._limit
        plaintext = b""
        if (plaintexts := self.stack.plaintexts) and size and self.room() + whole:
            if (known := plaintexts.pop(bytes(data[:RECOGNISED_BYTES]), None)) is not None:
                self._is_encrypted, plaintext = True, known
        if ahead + size > self._spare and not whole:
            data = data[: (size := self.room())]
        if size:
            self._written += size
            if self._is_encrypted:
                self.stack.send(self.peer, Encrypted(self.name, bytes(data), plaintext))
            else:
                self.stack.send(self.peer, Data(self.name, bytes(data)))
        if 2 * (ahead + size) > self._spare:
            self._probe()
        return size

    def _may_hear_reset(self) -> None:
        """A write to a closed peer draws a reset, which may be back before the next call."""
        if self._closed_at is not None and self._written > self._closed_at and not self.is_dead:
            if self.stack.wakes("reset"):
                self.fail(errno.ECONNRESET)

    def _probe(self) -> None:
        if not self._has_probed:
            self._has_probed = True
            self.stack.send(self.peer, Probe(self.name))

    def on_window(self, limit: int) -> None:
        self._limit, self._has_probed = limit, False
        if 2 * (self._written - limit) > self._spare and not (self.wrote_eof or self.is_dead):
            self._probe()
        self.notify()

    def write_eof(self, closes: bool = False) -> None:
        if not (self.closed or self.wrote_eof or self.is_dead):
            self.stack.send(self.peer, Eof(self.name, closes))
        self.wrote_eof = True

    # Reading

    def is_readable(self) -> bool:
        return bool(self.inbox or self.at_end or self.closed or self.is_dead)

    def read(self, size: int, peeks: bool = False) -> bytes:
        """All that is waiting, up to `size`. What came before a reset can still be read."""
        inbox = self.inbox
        if not inbox:
            if self.failure and not self.at_end:
                raise error(self.take_failure())
            return b""
        data: Any = inbox.popleft()
        if inbox and len(data) < size:
            data = bytearray(data)
            while inbox and len(data) < size:
                data += inbox.popleft()
        if peeks or len(data) > size:
            inbox.appendleft(memoryview(data)[0 if peeks else size :])
            data = data[:size]
        if not peeks:
            self.skip(len(data))
        return bytes(data)

    def skip(self, size: int) -> None:
        self._consumed += size
        if self._is_probed:
            self.on_probe()

    def on_probe(self) -> None:
        """It answers once it has more room than it last said, by half a buffer."""
        size = self.option(RECEIVE_BUFFER)
        self._is_probed = 2 * (self._consumed + size - self._granted) < size
        if not (self._is_probed or self.is_dead):
            self._grant()

    def _grant(self) -> None:
        if (limit := self._consumed + self.option(RECEIVE_BUFFER)) != self._granted:
            self._granted, self._is_probed = limit, False
            self.stack.send(self.peer, Window(self.name, limit))

    def on_eof(self, is_closed: bool = False) -> None:
        self.at_end = True
        if is_closed:
            self._closed_at = self._written
        self.notify()

    # Ending

    def is_shut(self) -> bool:
        return self.is_dead or (self.at_end and self.wrote_eof)

    def shut_down(self, reading: bool, writing: bool) -> None:
        self._may_hear_reset()
        if self.is_shut():
            raise error(errno.ENOTCONN)
        if writing:
            self.write_eof()
        if reading:
            self.on_eof()

    def fail(self, number: int) -> None:
        """After the peer's end of stream, Linux reports a reset as a broken pipe."""
        if number == errno.ECONNRESET and (self.connecting or self.at_end):
            number = errno.ECONNREFUSED if self.connecting else errno.EPIPE
        self.is_refused, self.connecting = self.connecting, False
        self.failure, self.is_dead = number, True
        self.stack.forget(self)
        self.notify()

    def close(self) -> None:
        """With bytes unread, or a linger of no time, it is reset (RFC 2525, section 2.17)."""
        if self.inbox or self.options.get((SOL_SOCKET, SO_LINGER)) == struct.pack("ii", 1, 0):
            return self.abort()
        self.write_eof(closes=True)
        self.closed = True
        self.stack.forget(self)

    def abort(self) -> None:
        if not (self.closed or self.is_dead):
            self.stack.send(self.peer, Abort(self.name))
        self.closed = True
        self.stack.forget(self)


class Half(Connection):
    """One end of a `socketpair`. Its bytes stay inside the process, and take no time."""

    defaults = DEFAULTS
    other: Half

    def on_options(self) -> None:
        self._spare = self.option(SEND_BUFFER)

    def room(self) -> int:
        return int(max(0, self._spare - self._written + self.other._consumed))

    def is_writable(self) -> bool:
        return self.other.closed or super().is_writable()

    def write(self, data: Any, whole: bool = False) -> int:
        if self.other.closed or self.wrote_eof:
            raise error(errno.EPIPE)
        if data := bytes(data if whole else data[: self.room()]):
            self._written += len(data)
            self.other.arrive(data)
        return len(data)

    def read(self, size: int, peeks: bool = False) -> bytes:
        if not self.other.room():
            self.other.notify()
        return super().read(size, peeks)

    def write_eof(self, closes: bool = False) -> None:
        self.wrote_eof = True
        self.other.on_eof()

    def abort(self) -> None:
        self.closed, self.other.failure = True, errno.ECONNRESET
        self.other.is_dead = True
        self.other.notify()


class Listener(Endpoint):
    """Its inbox holds the connections that have yet to be accepted."""

    def is_writable(self) -> bool:
        return False

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            del self.stack.listeners[self.local[1]]
            while self.inbox:
                self.inbox.popleft().abort()


class Mailbox(Endpoint):
    """A datagram port. Its inbox holds each payload with its source."""

    defaults = DEFAULTS
    peer: Address | None = None  # If it is connected.

    def send(self, data: bytes, address: Any) -> None:
        if len(data) > MAX_DATAGRAM_BYTES:
            raise error(errno.EMSGSIZE)
        if self.failure:
            raise error(self.take_failure())
        body = Datagram(address[1], self.local[1], data, self.peer is not None)
        self.stack.send(self.stack.role_at(address[0]), body)

    def read(self, peeks: bool = False) -> tuple[bytes, Address]:
        if self.failure:
            raise error(self.take_failure())
        return self.inbox[0] if peeks else self.inbox.popleft()  # type: ignore[no-any-return]

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            del self.stack.mailboxes[self.local[1]]
