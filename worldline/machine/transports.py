"""Stream and datagram transports whose bytes travel as the kernel's messages."""

from __future__ import annotations

import asyncio
import asyncio.trsock
import contextvars
from typing import Any

from worldline.machine.loop import TickLoop, settle
from worldline.machine.sockets import showing
from worldline.machine.stack import Address, Connection, Mailbox


class _OverEndpoint(asyncio.BaseTransport):
    """Its endpoint wakes it. Its socket is made only if someone asks for it."""

    _extra: dict[str, Any]

    def __init__(self, loop: TickLoop, endpoint: Any, remote: Address | None, sock: Any) -> None:
        super().__init__({"sockname": endpoint.local, "peername": remote})
        self.loop, self.endpoint, self._sock = loop, endpoint, sock
        self._context = contextvars.copy_context()
        self._closing = False
        endpoint.watchers.append(self)

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        if name == "socket" and name not in self._extra:
            peer = self._extra["peername"] if isinstance(self.endpoint, Mailbox) else None
            self._sock = self._sock or showing(self.loop.process, self.endpoint, peer)
            self._extra[name] = asyncio.trsock.TransportSocket(self._sock)
            if self._closing:
                self._sock.close()
        return self._extra.get(name, default)

    def wake(self) -> None:
        if not self.loop.is_closed():
            self.loop.call_soon(self._read, context=self._context)

    def _read(self) -> None:
        raise NotImplementedError

    def is_closing(self) -> bool:
        return self._closing

    def get_write_buffer_size(self) -> int:
        return 0


class Stream(_OverEndpoint, asyncio.Transport):
    _start_tls_compatible = True

    def __init__(self, loop: TickLoop, connection: Connection, sock: Any = None) -> None:
        super().__init__(loop, connection, connection.remote, sock)
        self.server: Any = None
        self._protocol: Any = None
        self._buffered = self._encrypted = False
        self._inbox = connection.inbox
        self._held = True  # Until connection_made has run.
        self._paused = False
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
            self.endpoint.abort()
            self._lose(error)
        if self._inbox:
            self._read_later()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if type(data) is not bytes:
            if not isinstance(data, bytes | bytearray | memoryview):
                raise TypeError(
                    f"data argument must be a bytes-like object, not {type(data).__name__!r}"
                )
            data = bytes(data)
        if self.endpoint.wrote_eof and not self._closing:
            raise RuntimeError("Cannot call write() after write_eof()")
        if data and not self._closing:
            self.endpoint.write(data, self._encrypted)

    def can_write_eof(self) -> bool:
        return True

    def write_eof(self) -> None:
        self.endpoint.write_eof()

    def close(self) -> None:
        self.write_eof()
        self._lose(None)

    def abort(self) -> None:
        self.close()  # With nothing unsent, closing the socket is all that abort does.

    def _force_close(self, error: Exception | None) -> None:
        self.write_eof()
        self._lose(error)

    def _lose(self, error: Exception | None) -> None:
        if not self._closing:
            self._closing = True
            self.endpoint.forget()
            self.loop.call_soon(self._lost, error)

    def _lost(self, error: Exception | None) -> None:
        try:
            if self._protocol is not None:
                self._protocol.connection_lost(error)
        finally:
            if self._sock is not None:
                self._sock.close()
            if self.server is not None:
                self.server.detach(self)

    def is_reading(self) -> bool:
        return not (self._closing or self._paused)

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        if self._paused:
            self._paused = False
            self._read_later()

    def get_write_buffer_limits(self) -> tuple[int, int]:
        return self._limits

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        high = (64 * 1024 if low is None else 4 * low) if high is None else high
        self._limits = (high // 4 if low is None else low, high)


class Datagrams(_OverEndpoint, asyncio.DatagramTransport):
    def __init__(
        self, loop: TickLoop, protocol: Any, mailbox: Mailbox, remote: Address | None, sock: Any
    ) -> None:
        super().__init__(loop, mailbox, remote, sock)
        self.protocol, self.remote = protocol, remote

    def sendto(self, data: bytes | bytearray | memoryview, addr: Any = None) -> None:
        if self.remote is not None and addr not in (None, self.remote):
            raise ValueError(f"Invalid address: must be None or {self.remote}")
        try:
            if not self._closing:
                self.endpoint.send(bytes(data), addr or self.remote)
        except OSError as error:
            self.protocol.error_received(error)

    def _read(self) -> None:
        if self.endpoint.inbox and not self._closing:
            data, source = self.endpoint.inbox.popleft()
            if self.remote in (None, source):
                self.protocol.datagram_received(data, source)

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self.endpoint.close()
            self.loop.call_soon(self.protocol.connection_lost, None)

    abort = close

    def get_protocol(self) -> Any:
        return self.protocol
