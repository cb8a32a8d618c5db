"""asyncio's networking methods, over the world's TCP: connections, servers and datagrams."""

from __future__ import annotations

import asyncio
import asyncio.sslproto
import contextvars
import select
import socket
from collections.abc import Callable
from typing import Any

from worldline.kernel.tcp.connection import Connection
from worldline.kernel.tcp.ports import Listener
from worldline.kernel.tcp.settings import KEEP_ALIVE, REUSE_PORT, Options
from worldline.machine.loop import Owner, TickLoop, settle
from worldline.machine.polling import READ, WRITE, events_of, number_of
from worldline.machine.sockets import behind
from worldline.machine.threads import unsupported
from worldline.machine.transports import Datagrams, Stream

_TIMEOUTS = ("ssl_handshake_timeout", "ssl_shutdown_timeout")


class _Acceptor:
    """Makes a transport for each connection to one of asyncio's own servers."""

    def __init__(
        self, loop: TickLoop, server: Any, factory: Any, listener: Listener, tls: dict[str, Any],
        context: contextvars.Context,
    ) -> None:  # fmt: skip
        self.loop, self.server, self.factory = loop, server, factory
        self.tls: dict[str, Any] = tls | {"waiter": None}
        self._listener, self._context = listener, context
        listener.watchers.append(self)
        if listener.inbox:
            self.wake()

    def wake(self) -> None:
        if not self.loop.is_closed():
            self.loop.call_soon(self._accept, context=self._context)

    def _accept(self) -> None:
        while self._listener.inbox:
            contextvars.copy_context().run(self._attach, self._listener.inbox.popleft())

    def _attach(self, connection: Connection) -> None:
        stream, protocol = Stream(self.loop, connection), self.factory()
        stream.server = self.server
        self.server._attach(*stream.server_arguments())
        if self.tls["sslcontext"]:
            protocol = asyncio.sslproto.SSLProtocol(
                self.loop, protocol, server_side=True, **self.tls
            )
        stream.attach(protocol)


class _Interest:
    """A callback for whenever a descriptor is readable, or writable."""

    def __init__(self, loop: TickLoop, number: int, events: int, handle: asyncio.Handle) -> None:
        self.loop, self.number, self.events, self.handle = loop, number, events, handle
        self._is_due = False
        inner = loop.process.sockets.get(number)
        endpoint = None if inner is None else inner.endpoint
        self._queue: list[Any] = loop.scheduler.polls
        self._entry: Any = self.wake
        if endpoint is not None:
            self._queue, self._entry = endpoint.watchers, self
        self._queue.append(self._entry)
        self.wake()

    def _is_ready(self) -> bool:
        wanted = not (self.handle.cancelled() or self.loop.is_closed())
        events = events_of(self.loop.process.sockets, self.number, self.events) if wanted else 0
        return bool(events & ~select.POLLNVAL)

    def wake(self) -> None:
        if not self._is_due and self._is_ready():
            self._is_due = True
            self.loop.call_soon(self._run)

    def _run(self) -> None:
        self._is_due = False
        if self._is_ready():
            self.handle._run()
            self.loop.call_soon(self.wake)

    def cancel(self) -> None:
        self.handle.cancel()
        self._queue.remove(self._entry)


class _Waiter:
    def __init__(self, future: asyncio.Future[None]) -> None:
        self._future = future

    def wake(self) -> None:
        if not self._future.done():
            self._future.get_loop().call_soon(settle, self._future, self._future.set_result, None)


class NetworkLoop(TickLoop):
    def __init__(self, process: Owner) -> None:
        super().__init__(process)
        self._stack = process.sockets.stack
        self._interests: dict[tuple[int, int], _Interest] = {}

    async def getaddrinfo(self, host: Any, port: Any, **hints: int) -> list[Any]:
        await asyncio.sleep(0)
        return socket.getaddrinfo(host, port, **hints)

    async def getnameinfo(self, sockaddr: Any, flags: int = 0) -> tuple[str, str]:
        return socket.getnameinfo(sockaddr, flags)

    # Streams

    async def _connected(self, connection: Connection) -> None:
        future = self.create_future()
        connection.watchers.append(waiter := _Waiter(future))
        if not connection.connecting:  # The answer came while a pause held it inside the dial.
            waiter.wake()
        try:
            await future
        except asyncio.CancelledError:
            connection.close()
            raise
        finally:
            connection.watchers.remove(waiter)
        if connection.is_refused:
            raise OSError(connection.take_failure(), f"Connect call failed {connection.remote}")

    async def sock_connect(self, sock: Any, address: Any) -> None:
        inner = _virtual(sock)
        if inner.kind == socket.SOCK_DGRAM:
            return sock.connect(address)  # type: ignore[no-any-return]
        inner.endpoint = self._stack.connect(address[0], address[1], inner.options)
        await self._connected(inner.endpoint)

    async def create_connection(
        self, protocol_factory: Callable[[], Any], host: Any = None, port: Any = None, *,
        ssl: Any = None, sock: Any = None, server_hostname: str | None = None, **options: Any,
    ) -> tuple[Any, Any]:  # fmt: skip
        if sock is None:
            if local := options.get("local_addr"):
                self._stack.check_local(local[0])
            await self._connected(connection := self._stack.connect(host, port, {}))
        else:
            connection = _virtual(sock).connection()
        tls = _tls(None if ssl is True else ssl, options) if ssl else {}
        if ssl:
            tls["server_hostname"] = host if server_hostname is None else server_hostname
        return await self._open(Stream(self, connection, sock), protocol_factory(), tls)

    async def connect_accepted_socket(
        self, protocol_factory: Callable[[], Any], sock: Any, *, ssl: Any = None, **options: Any
    ) -> tuple[Any, Any]:
        tls = _tls(ssl, options) | {"server_side": True} if ssl else {}
        stream = Stream(self, _virtual(sock).connection(), sock)
        return await self._open(stream, protocol_factory(), tls)

    async def _open(self, stream: Stream, protocol: Any, tls: dict[str, Any]) -> tuple[Any, Any]:
        waiter = self.create_future()
        transport: Any = stream
        if tls:
            layer = asyncio.sslproto.SSLProtocol(self, protocol, waiter=waiter, **tls)
            transport = layer._app_transport
            stream.attach(layer)
        else:
            stream.attach(protocol, waiter)
        try:
            await waiter
        except BaseException:
            transport.close()
            raise
        return transport, protocol

    async def create_server(
        self, protocol_factory: Callable[[], Any], host: Any = None, port: Any = None, *,
        ssl: Any = None, sock: Any = None, start_serving: bool = True, **options: Any,
    ) -> asyncio.Server:  # fmt: skip
        if sock is None:
            for each in [host] if isinstance(host, str | bytes | None) else host:
                self._stack.check_local(each)
            sock = socket.socket()
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if options.get("reuse_port"):
                sock.setsockopt(*REUSE_PORT, 1)
            if options.get("keep_alive"):
                sock.setsockopt(*KEEP_ALIVE, 1)
            sock.bind(("", int(port or 0)))
        _virtual(sock).setblocking(False)
        backlog = options.get("backlog", 100)
        server: Any = asyncio.Server(
            self, [sock], protocol_factory, ssl, backlog, *_timeouts(options)
        )
        if start_serving:
            await server.start_serving()
        return server  # type: ignore[no-any-return]

    def _start_serving(
        self, factory: Any, sock: Any, ssl: Any, server: Any, backlog: int, *timeouts: Any,
        context: contextvars.Context | None = None,
    ) -> None:  # fmt: skip
        """From 3.15, a server gives the context in which it was made."""
        tls = _tls(ssl, dict(zip(_TIMEOUTS, timeouts, strict=True)))
        context = contextvars.copy_context() if context is None else context
        _Acceptor(self, server, factory, _virtual(sock).endpoint, tls, context)

    def _stop_serving(self, sock: Any) -> None:
        sock.close()

    async def create_datagram_endpoint(
        self, protocol_factory: Callable[[], Any], local_addr: Any = None, remote_addr: Any = None,
        *, sock: Any = None, **options: Any,
    ) -> tuple[Datagrams, Any]:  # fmt: skip
        if sock is None:
            host, number = local_addr[:2] if local_addr else (None, 0)
            shares: Options = {REUSE_PORT: 1} if options.get("reuse_port") else {}
            port = self._stack.open_datagram_port(host, number, shares)
            port.peer = self._stack.resolver.address(*remote_addr[:2]) if remote_addr else None
        else:
            port = _virtual(sock).datagram_port()
        protocol = protocol_factory()
        transport = Datagrams(self, protocol, port, sock)
        self.call_soon(protocol.connection_made, transport)
        await asyncio.sleep(0)
        return transport, protocol

    # Descriptors

    def _watch(self, file: Any, events: int, callback: Any, args: Any) -> None:
        self._unwatch(file, events)
        number, handle = number_of(file), asyncio.Handle(callback, args, self)
        self._interests[number, events] = _Interest(self, number, events, handle)

    def _unwatch(self, file: Any, events: int) -> bool:
        interest = self._interests.pop(
            (file if isinstance(file, int) else file.fileno(), events), None
        )
        if interest is not None:
            interest.cancel()
        return interest is not None

    def add_reader(self, fd: Any, callback: Any, *args: Any) -> None:
        self._watch(fd, READ, callback, args)

    def add_writer(self, fd: Any, callback: Any, *args: Any) -> None:
        self._watch(fd, WRITE, callback, args)

    def remove_reader(self, fd: Any) -> bool:
        return self._unwatch(fd, READ)

    def remove_writer(self, fd: Any) -> bool:
        return self._unwatch(fd, WRITE)

    async def _when_ready(
        self, events: int, sock: Any, call: Callable[..., Any], *args: Any
    ) -> Any:
        while True:
            try:
                return call(*args)
            except BlockingIOError:
                future, number = self.create_future(), sock.fileno()
            self._watch(number, events, settle, (future, future.set_result, None))
            try:
                await future
            finally:
                self._unwatch(number, events)

    async def sock_accept(self, sock: Any) -> Any:
        accepted, address = await self._when_ready(READ, sock, sock.accept)
        accepted.setblocking(False)
        return accepted, address

    async def sock_recv(self, sock: Any, nbytes: int) -> Any:
        return await self._when_ready(READ, sock, sock.recv, nbytes)

    async def sock_recv_into(self, sock: Any, buf: Any) -> Any:
        return await self._when_ready(READ, sock, sock.recv_into, buf)

    async def sock_recvfrom(self, sock: Any, bufsize: int) -> Any:
        return await self._when_ready(READ, sock, sock.recvfrom, bufsize)

    async def sock_recvfrom_into(self, sock: Any, buf: Any, nbytes: int = 0) -> Any:
        return await self._when_ready(READ, sock, sock.recvfrom_into, buf, nbytes)

    async def sock_sendall(self, sock: Any, data: Any) -> None:
        view = memoryview(data).cast("B")
        while view:
            view = view[await self._when_ready(WRITE, sock, sock.send, view) :]

    async def sock_sendto(self, sock: Any, data: Any, address: Any) -> Any:
        return sock.sendto(data, address)

    async def sendfile(
        self, transport: Any, file: Any, offset: int = 0, count: Any = None, **options: Any
    ) -> int:
        file.seek(offset)
        transport.write(data := file.read(count))
        return len(data)


def _virtual(sock: Any) -> Any:
    if (inner := behind(sock)) is None:
        raise unsupported("a socket that was opened outside the world", "Open it in the process")
    return inner


def _timeouts(options: dict[str, Any]) -> list[Any]:
    return [options.get(name) for name in _TIMEOUTS]


def _tls(context: Any, options: dict[str, Any]) -> dict[str, Any]:
    return {"sslcontext": context, **dict(zip(_TIMEOUTS, _timeouts(options), strict=True))}
