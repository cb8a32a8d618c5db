"""Stream and datagram transports whose bytes travel as the kernel's messages."""

from __future__ import annotations

import asyncio
import errno
import socket
from collections import deque
from typing import Any

from worldline.machine.loop import settle
from worldline.machine.sockets import Address, VirtualSocket
from worldline.model.segments import Abort, Data, Datagram, Encrypted, Eof

NetworkLoop = Any  # The class of that name in `network.py`, which makes these transports.


def reset_error() -> ConnectionResetError:
    return ConnectionResetError(errno.ECONNRESET, "Connection reset by peer")


class Stream(asyncio.Transport):
    """One end of a connection. Its send buffer never fills."""

    _start_tls_compatible = True

    def __init__(self, loop: NetworkLoop, name: str, peer: str, local: Address, remote: Address):
        self.sock = VirtualSocket()
        self.sock.local, self.sock.peer, self.sock.stream = local, remote, self
        super().__init__({"socket": self.sock, "sockname": local, "peername": remote})
        self.loop, self.name, self.peer = loop, name, peer
        self.connecting: asyncio.Future[None] | None = None
        self.server: Any = None
        self._protocol: Any = None
        self._buffered = self._encrypted = False
        self._inbox: deque[bytes | Exception | None] = deque()  # None is the end of the stream.
        self._held = True  # Until connection_made has run.
        self._paused = self._closing = self._wrote_eof = False
        self._limits = (16 * 1024, 64 * 1024)

    def attach(self, protocol: Any, waiter: asyncio.Future[None] | None = None) -> None:
        """The same three callbacks, in the same order, as asyncio's selector transport."""
        self.set_protocol(protocol)
        self.loop.call_soon(protocol.connection_made, self)
        self.loop.call_soon(self._open)
        if waiter is not None:
            self.loop.call_soon(settle, waiter, waiter.set_result, None)

    def _open(self) -> None:
        self._held = False
        self._read_later()

    def _read_later(self) -> None:
        if self._inbox:
            self.loop.call_soon(self.loop.call_soon, self._read)

    def set_protocol(self, protocol: asyncio.BaseProtocol) -> None:
        self._protocol = protocol
        self._buffered = isinstance(protocol, asyncio.BufferedProtocol)
        self._encrypted = type(protocol).__name__ == "SSLProtocol"

    def get_protocol(self) -> Any:
        return self._protocol

    def arrive(self, item: bytes | Exception | None) -> None:
        self._inbox.append(item)
        self._read()

    def _read(self) -> None:
        """One read for each pass of the loop."""
        if self._held or self._paused or self._closing or not self._inbox:
            return
        item = self._inbox.popleft()
        try:
            if isinstance(item, bytes):
                if self._buffered:
                    asyncio.protocols._feed_data_to_buffered_proto(self._protocol, item)  # type: ignore[attr-defined]
                else:
                    self._protocol.data_received(item)
            elif item is not None:
                self._lose(item)
            elif not self._protocol.eof_received():
                self.close()
        except Exception as error:
            self.loop.call_exception_handler(
                {"message": "Fatal error in a protocol", "exception": error}
            )
            self._reset(error)
        if self._inbox:
            self._read_later()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if type(data) is not bytes:
            if not isinstance(data, bytes | bytearray | memoryview):
                raise TypeError(
                    f"data argument must be a bytes-like object, not {type(data).__name__!r}"
                )
            data = bytes(data)
        if self._wrote_eof and not self._closing:
            raise RuntimeError("Cannot call write() after write_eof()")
        if data and not self._closing:
            self.loop.send(self.peer, (Encrypted if self._encrypted else Data)(self.name, data))

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        if not (self._closing or self._wrote_eof):
            self._wrote_eof = True
            self.loop.send(self.peer, Eof(self.name))

    def close(self) -> None:
        self.write_eof()
        self._lose(None)

    def abort(self) -> None:
        self.close()  # With nothing unsent, closing the socket is all that abort does.

    def _force_close(self, error: Exception | None) -> None:
        self.write_eof()
        self._lose(error)

    def _reset(self, error: Exception) -> None:
        if not self._closing:
            self.loop.send(self.peer, Abort(self.name))
        self._lose(error)

    def reset(self) -> None:
        """The network resets it. What had already arrived can still be read."""
        self.loop.send(self.peer, Abort(self.name))
        self.loop.forget(self)
        self.arrive(reset_error())

    def _lose(self, error: Exception | None) -> None:
        if not self._closing:
            self._closing = True
            self.loop.forget(self)
            self.loop.call_soon(self._lost, error)

    def _lost(self, error: Exception | None) -> None:
        try:
            if self._protocol is not None:
                self._protocol.connection_lost(error)
        finally:
            if self.server is not None:
                self.server.detach(self)

    def is_closing(self) -> bool:
        return self._closing

    def is_reading(self) -> bool:
        return not (self._closing or self._paused)

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        if self._paused:
            self._paused = False
            self._read_later()

    def get_write_buffer_size(self) -> int:
        return 0

    def get_write_buffer_limits(self) -> tuple[int, int]:
        return self._limits

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        high = (64 * 1024 if low is None else 4 * low) if high is None else high
        self._limits = (high // 4 if low is None else low, high)


class Endpoint(asyncio.DatagramTransport):
    def __init__(
        self, loop: NetworkLoop, protocol: Any, local: Address, remote: Address | None
    ) -> None:
        sock = VirtualSocket(type=socket.SOCK_DGRAM)
        sock.local, sock.peer = local, remote
        super().__init__({"socket": sock, "sockname": local, "peername": remote})
        self.loop, self.protocol, self.local, self.remote = loop, protocol, local, remote
        self._closing = False

    def sendto(self, data: bytes | bytearray | memoryview, addr: Any = None) -> None:
        if self.remote is not None and addr not in (None, self.remote):
            raise ValueError(f"Invalid address: must be None or {self.remote}")
        destination: Any = addr or self.remote
        host, port = destination[:2]
        try:
            if len(data) > 65_507:
                raise OSError(errno.EMSGSIZE, "Message too long")
            role = self.loop.role_at(host)
        except OSError as error:
            self.protocol.error_received(error)
            return
        if not self._closing:
            self.loop.send(role, Datagram(port, self.local[1], bytes(data)))

    def arrive(self, data: bytes, source: Address) -> None:
        if not self._closing and self.remote in (None, source):
            self.protocol.datagram_received(data, source)

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            del self.loop.endpoints[self.local[1]]
            self.loop.call_soon(self.protocol.connection_lost, None)

    abort = close

    def is_closing(self) -> bool:
        return self._closing

    def get_protocol(self) -> Any:
        return self.protocol

    def get_write_buffer_size(self) -> int:
        return 0
