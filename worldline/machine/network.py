"""The event loop's side of the network: connections, servers, datagrams and raw sockets."""

from __future__ import annotations

import asyncio
import asyncio.sslproto
import asyncio.trsock
import errno
import socket
import sys
from collections.abc import Callable
from typing import Any

from worldline.machine.loop import TickLoop, settle
from worldline.machine.polling import READ, WRITE, events_of, number_of
from worldline.machine.sockets import behind, showing
from worldline.machine.stack import Connection, Listener
from worldline.machine.threads import unsupported
from worldline.machine.transports import Datagrams, Stream


class Server(asyncio.AbstractServer):
    def __init__(
        self, loop: TickLoop, factory: Any, listener: Listener, sock: Any, tls: dict[str, Any]
    ) -> None:
        self.loop, self.factory, self._listener, self._sock = loop, factory, listener, sock
        self.tls: dict[str, Any] = tls | {"waiter": None}
        self.serving = False
        self._clients: dict[Stream, None] = {}
        self._forever: asyncio.Future[None] | None = None
        self._changed = asyncio.Event()
        listener.watchers.append(self)

    @property
    def sockets(self) -> tuple[Any, ...]:
        if self._listener.closed:
            return ()
        self._sock = self._sock or showing(self.loop.process, self._listener)
        return (asyncio.trsock.TransportSocket(self._sock),)

    def wake(self) -> None:
        if not self.loop.is_closed():
            self.loop.call_soon(self._accept)

    def _accept(self) -> None:
        while self.serving and self._listener.inbox:
            stream = Stream(self.loop, self._listener.inbox.popleft())
            stream.server, self._clients[stream] = self, None
            protocol = self.factory()
            if self.tls["sslcontext"]:
                protocol = asyncio.sslproto.SSLProtocol(
                    self.loop, protocol, server_side=True, **self.tls
                )
            stream.attach(protocol)

    def detach(self, stream: Stream) -> None:
        del self._clients[stream]
        self._changed.set()

    def get_loop(self) -> asyncio.AbstractEventLoop:
        return self.loop

    def is_serving(self) -> bool:
        return self.serving

    async def start_serving(self) -> None:
        self.serving = not self._listener.closed
        self._accept()
        await asyncio.sleep(0)

    async def serve_forever(self) -> None:
        if self._listener.closed:
            raise RuntimeError(f"server {self!r} is closed")
        self._forever = self.loop.create_future()
        await self.start_serving()
        try:
            await self._forever
        finally:
            self.close()

    def close(self) -> None:
        if not self._listener.closed:
            self.serving = False
            self._listener.close()
            self._changed.set()
            if self._forever is not None:
                self._forever.cancel()

    def close_clients(self) -> None:
        for stream in list(self._clients):
            stream.close()

    abort_clients = close_clients

    async def wait_closed(self) -> None:
        # Until 3.12.1, asyncio did not wait for the connections once the server was closed.
        waits_for_clients = sys.version_info >= (3, 12, 1)
        is_over = all if waits_for_clients else any
        while not is_over((self._listener.closed, not self._clients)):
            self._changed.clear()
            await self._changed.wait()


class _Interest:
    """A callback for whenever a descriptor is readable, or writable."""

    def __init__(self, loop: TickLoop, number: int, events: int, handle: asyncio.Handle) -> None:
        self.loop, self.number, self.events, self.handle = loop, number, events, handle
        self._is_due = False
        inner = loop.process.sockets.get(number)
        has_endpoint = inner is not None and inner.endpoint is not None
        self._queue: list[Any] = inner.endpoint.watchers if has_endpoint else loop.scheduler.polls
        self._entry: Any = self if has_endpoint else self.wake
        self._queue.append(self._entry)
        self.wake()

    def _is_ready(self) -> bool:
        wanted = not (self.handle.cancelled() or self.loop.is_closed())
        return wanted and bool(events_of(self.loop.process, self.number, self.events) & self.events)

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
    def __init__(self, process: Any) -> None:
        super().__init__(process)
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
        try:
            await future
        except asyncio.CancelledError:
            connection.close()
            raise
        finally:
            connection.watchers.remove(waiter)
        if connection.refusal is not None:
            raise ConnectionRefusedError(
                errno.ECONNREFUSED, f"Connect call failed {connection.remote}"
            )

    async def sock_connect(self, sock: Any, address: Any) -> None:
        inner = _virtual(sock)
        if inner.kind == socket.SOCK_DGRAM:
            return sock.connect(address)  # type: ignore[no-any-return]
        inner.endpoint = self.process.stack.connect(*address[:2])
        await self._connected(inner.endpoint)

    async def create_connection(
        self, protocol_factory: Callable[[], Any], host: Any = None, port: Any = None, *,
        ssl: Any = None, sock: Any = None, server_hostname: str | None = None, **options: Any,
    ) -> tuple[Any, Any]:  # fmt: skip
        if sock is None:
            await self._connected(connection := self.process.stack.connect(host, port))
        else:
            connection = _virtual(sock)._connection()
        tls = _tls(None if ssl is True else ssl, options) if ssl else {}
        tls |= (
            {"server_hostname": host if server_hostname is None else server_hostname} if ssl else {}
        )
        return await self._open(Stream(self, connection, sock), protocol_factory(), tls)

    async def connect_accepted_socket(
        self, protocol_factory: Callable[[], Any], sock: Any, *, ssl: Any = None, **options: Any
    ) -> tuple[Any, Any]:
        tls = _tls(ssl, options) | {"server_side": True} if ssl else {}
        stream = Stream(self, _virtual(sock)._connection(), sock)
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
    ) -> Server:  # fmt: skip
        if sock is None:
            listener = self.process.stack.listen(port)
        else:
            sock.listen()
            listener = _virtual(sock).endpoint
        server = Server(self, protocol_factory, listener, sock, _tls(ssl, options))
        if start_serving:
            await server.start_serving()
        return server

    async def create_datagram_endpoint(
        self, protocol_factory: Callable[[], Any], local_addr: Any = None, remote_addr: Any = None,
        *, sock: Any = None, **options: Any,
    ) -> tuple[Datagrams, Any]:  # fmt: skip
        stack = self.process.stack
        if sock is None:
            mailbox = stack.open_mailbox(local_addr[1] if local_addr else 0)
            remote = stack.address(*remote_addr[:2]) if remote_addr else None
        else:
            mailbox, remote = _virtual(sock)._mailbox(), _virtual(sock).peer
        protocol = protocol_factory()
        transport = Datagrams(self, protocol, mailbox, remote, sock)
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

    async def _when_readable(self, sock: Any, read: Callable[..., Any], *args: Any) -> Any:
        while True:
            try:
                return read(*args)
            except BlockingIOError:
                future, number = self.create_future(), sock.fileno()
            self.add_reader(number, settle, future, future.set_result, None)
            try:
                await future
            finally:
                self.remove_reader(number)

    async def sock_accept(self, sock: Any) -> Any:
        accepted, address = await self._when_readable(sock, sock.accept)
        accepted.setblocking(False)
        return accepted, address

    async def sock_recv(self, sock: Any, nbytes: int) -> Any:
        return await self._when_readable(sock, sock.recv, nbytes)

    async def sock_recv_into(self, sock: Any, buf: Any) -> Any:
        return await self._when_readable(sock, sock.recv_into, buf)

    async def sock_recvfrom(self, sock: Any, bufsize: int) -> Any:
        return await self._when_readable(sock, sock.recvfrom, bufsize)

    async def sock_recvfrom_into(self, sock: Any, buf: Any, nbytes: int = 0) -> Any:
        return await self._when_readable(sock, sock.recvfrom_into, buf, nbytes)

    async def sock_sendall(self, sock: Any, data: Any) -> None:
        sock.sendall(data)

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


def _tls(context: Any, options: dict[str, Any]) -> dict[str, Any]:
    timeouts = {
        name: options.get(name) for name in ("ssl_handshake_timeout", "ssl_shutdown_timeout")
    }
    return {"sslcontext": context, **timeouts}
