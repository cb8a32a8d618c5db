"""The loop's side of the network: names, connections, servers and datagrams.

A host is a role. Its name resolves to an address in 198.18.0.0/15, which RFC 2544 sets aside
for tests, and nothing here opens a socket.
"""

from __future__ import annotations

import asyncio
import asyncio.sslproto
import errno
import socket
import sys
from collections.abc import Callable, Sequence
from typing import Any

from worldline.machine.loop import TickLoop, unsupported
from worldline.machine.sockets import Address, VirtualSocket
from worldline.machine.transports import Endpoint, Stream, reset_error
from worldline.model.errors import suggest
from worldline.model.segments import Abort, Accept, Connect, Datagram, Eof, Segment

_LOOPBACK = (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
_FIRST_EPHEMERAL_PORT = 49152


class Server(asyncio.AbstractServer):
    def __init__(
        self,
        loop: NetworkLoop,
        factory: Callable[[], Any],
        sock: VirtualSocket,
        tls: dict[str, Any],
    ):
        self.loop, self.factory = loop, factory
        self.tls: dict[str, Any] = tls | {"waiter": None}
        self.sockets: tuple[VirtualSocket, ...] = (sock,)
        self.serving = False
        self.backlog: list[Stream] = []
        self._port = sock.local[1]
        self._clients: dict[Stream, None] = {}
        self._forever: asyncio.Future[None] | None = None
        self._changed = asyncio.Event()

    def accept(self, stream: Stream) -> None:
        if not self.serving:
            self.backlog.append(stream)
            return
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
        self.serving = bool(self.sockets)
        while self.serving and self.backlog:
            self.accept(self.backlog.pop(0))
        await asyncio.sleep(0)

    async def serve_forever(self) -> None:
        if not self.sockets:
            raise RuntimeError(f"server {self!r} is closed")
        self._forever = self.loop.create_future()
        await self.start_serving()
        try:
            await self._forever
        finally:
            self.close()

    def close(self) -> None:
        if self.sockets:
            self.sockets, self.serving = (), False
            del self.loop.servers[self._port]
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
        while (
            (self.sockets or self._clients)
            if waits_for_clients
            else (self.sockets and self._clients)
        ):
            self._changed.clear()
            await self._changed.wait()


class NetworkLoop(TickLoop):
    def __init__(
        self, name: str, roles: Sequence[str], send: Callable[[str, Any], None], epoch: int
    ):
        super().__init__()
        self.name, self.send, self.epoch = name, send, epoch
        self.addresses = {
            role: f"198.18.{(n + 1) >> 8}.{(n + 1) & 255}" for n, role in enumerate(roles)
        }
        self._roles = {ip: role for role, ip in self.addresses.items()}
        self._roles |= {role.lower(): role for role in roles} | {role: role for role in roles}
        self.servers: dict[int, Server] = {}
        self.endpoints: dict[int, Endpoint] = {}
        self.streams: dict[tuple[str, str], Stream] = {}  # By peer, and the name that it uses.
        self._opened: dict[tuple[str, int], int] = {}
        self._port = _FIRST_EPHEMERAL_PORT

    def role_at(self, host: str | bytes | None) -> str:
        name = host.decode() if isinstance(host, bytes) else host
        if name in _LOOPBACK:
            return self.name
        if name not in self._roles:
            hint = suggest(name, self.addresses)
            raise socket.gaierror(socket.EAI_NONAME, f"no role is named {name!r}. {hint}")
        return self._roles[name]

    def address(self, host: Any, port: Any) -> Address:
        return self.addresses[self.role_at(host)], int(port or 0)

    def lookup(
        self, host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
    ) -> list[Any]:
        kind = type or socket.SOCK_STREAM
        proto = socket.IPPROTO_TCP if kind == socket.SOCK_STREAM else socket.IPPROTO_UDP
        return [(socket.AF_INET, kind, proto, "", self.address(host, port))]

    async def getaddrinfo(self, host: Any, port: Any, **hints: int) -> list[Any]:
        await asyncio.sleep(0)
        return self.lookup(host, port, **hints)

    async def getnameinfo(self, sockaddr: Any, flags: int = 0) -> tuple[str, str]:
        return self.role_at(sockaddr[0]), str(sockaddr[1])

    def _bind(self, port: Any, taken: dict[int, Any]) -> Address:
        if not port:
            port = self._port = self._port + 1
        if int(port) in taken:
            raise OSError(errno.EADDRINUSE, f"port {port}: address already in use")
        return self.address(None, port)

    # Streams

    async def _connect(self, host: Any, port: int) -> Stream:
        peer, remote = self.role_at(host), self.address(host, port)
        count = self._opened[peer, remote[1]] = self._opened.get((peer, remote[1]), 0) + 1
        life = f"@{self.epoch}" if self.epoch else ""  # Names must not repeat after a restart.
        name = f"{self.name}{life}:{remote[1]}/{count}"
        stream = Stream(self, name, peer, self._bind(0, {}), remote)
        self.streams[peer, _far_name(self.name, peer, name)] = stream
        stream.connecting = self.create_future()
        self.send(peer, Connect(name, remote[1], stream.sock.local[1]))
        try:
            await stream.connecting
        except asyncio.CancelledError:
            stream.close()
            raise
        return stream

    async def sock_connect(self, sock: Any, address: Any) -> None:
        sock.stream = await self._connect(*address[:2])
        sock.local, sock.peer = sock.stream.sock.local, sock.stream.sock.peer

    async def create_connection(
        self, protocol_factory: Callable[[], Any], host: Any = None, port: Any = None, *,
        ssl: Any = None, sock: Any = None, server_hostname: str | None = None, **options: Any,
    ) -> tuple[Any, Any]:  # fmt: skip
        if sock is not None and getattr(sock, "stream", None) is None:
            raise unsupported("a socket that loop.sock_connect did not connect")
        stream = sock.stream if sock is not None else await self._connect(host, port)
        protocol, waiter = protocol_factory(), self.create_future()
        transport: Any = stream
        if ssl:
            layer = asyncio.sslproto.SSLProtocol(
                self,
                protocol,
                waiter=waiter,
                server_hostname=host if server_hostname is None else server_hostname,
                **_tls(None if ssl is True else ssl, options),
            )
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
        listener = VirtualSocket()
        listener.local = self._bind(port if sock is None else sock.getsockname()[1], self.servers)
        server = self.servers[listener.local[1]] = Server(
            self, protocol_factory, listener, _tls(ssl, options)
        )
        if start_serving:
            await server.start_serving()
        return server

    def forget(self, stream: Stream) -> None:
        self.streams.pop((stream.peer, _far_name(self.name, stream.peer, stream.name)), None)

    def on_segment(self, sender: str, body: Segment, reset: bool = False) -> None:
        """Called as a callback of the loop, where a selector would have reported the socket."""
        stream = self.streams.get((sender, body.subject))
        if isinstance(body, Connect):
            return self._on_connect(sender, body)
        if stream is None:
            if not isinstance(body, Abort | Eof):
                self.send(sender, Abort(_far_name(self.name, sender, body.subject)))
        elif reset:
            stream.reset()
        elif isinstance(body, Abort):
            self.forget(stream)
            if stream.connecting is not None and not stream.connecting.done():
                refusal = f"Connect call failed {stream.sock.peer}"
                stream.connecting.set_exception(ConnectionRefusedError(errno.ECONNREFUSED, refusal))
            else:
                stream.arrive(reset_error())
        elif isinstance(body, Accept):
            if stream.connecting is not None and not stream.connecting.done():
                stream.connecting.set_result(None)
        else:
            stream.arrive(getattr(body, "payload", None))

    def _on_connect(self, sender: str, body: Connect) -> None:
        server, name = self.servers.get(body.port), _far_name(self.name, sender, body.subject)
        if server is None:
            self.send(sender, Abort(name))
            return
        stream = Stream(
            self, name, sender, self.address(None, body.port), self.address(sender, body.from_port)
        )
        self.streams[sender, body.subject] = stream
        self.send(sender, Accept(name))
        server.accept(stream)

    # Datagrams

    async def create_datagram_endpoint(
        self, protocol_factory: Callable[[], Any], local_addr: Any = None, remote_addr: Any = None,
        *, sock: Any = None, **options: Any,
    ) -> tuple[Endpoint, Any]:  # fmt: skip
        wanted = local_addr if sock is None else sock.getsockname()
        local = self._bind(wanted[1] if wanted else 0, self.endpoints)
        remote = self.address(*remote_addr[:2]) if remote_addr else None
        protocol = protocol_factory()
        endpoint = self.endpoints[local[1]] = Endpoint(self, protocol, local, remote)
        self.call_soon(protocol.connection_made, endpoint)
        await asyncio.sleep(0)
        return endpoint, protocol

    def on_datagram(self, sender: str, body: Datagram) -> None:
        if (endpoint := self.endpoints.get(body.subject)) is not None:
            endpoint.arrive(body.payload, self.address(sender or self.name, body.from_port))


def _tls(context: Any, options: dict[str, Any]) -> dict[str, Any]:
    timeouts = {
        name: options.get(name) for name in ("ssl_handshake_timeout", "ssl_shutdown_timeout")
    }
    return {"sslcontext": context, **timeouts}


def _far_name(role: str, peer: str, name: str) -> str:
    """Both ends use one name, unless both are in one process and must be told apart."""
    if role != peer:
        return name
    return name[:-1] if name.endswith("'") else name + "'"
