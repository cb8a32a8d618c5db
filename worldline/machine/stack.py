"""One process's network: names, ports and connections. Sockets and transports both stand on it.

A host is a role. Its name resolves to an address in 198.18.0.0/15, which RFC 2544 sets aside
for tests, and nothing here opens a real socket.
"""

from __future__ import annotations

import errno
import os
import socket
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from worldline.machine import ambient
from worldline.model.errors import suggest
from worldline.model.segments import Abort, Accept, Connect, Data, Datagram, Encrypted, Eof, Segment

Address = tuple[str, int]

_LOOPBACK = (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
_FIRST_EPHEMERAL_PORT = 49152
MAX_DATAGRAM_BYTES = 65_507


def error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


class Endpoint:
    """Something that a reader can wait on."""

    def __init__(self, stack: Stack, local: Address) -> None:
        self.stack, self.local = stack, local
        self.inbox: deque[Any] = deque()
        self.watchers: list[Any] = []  # Each has `wake`: a thread, or a part of an event loop.
        self.closed = False

    def arrive(self, item: Any) -> None:
        self.inbox.append(item)
        self.notify()

    def notify(self) -> None:
        for watcher in self.watchers:
            watcher.wake()

    def close(self) -> None:
        self.closed = True


class Connection(Endpoint):
    """One end of a stream. Its inbox holds bytes, an error, or None for the end.

    Its send buffer never fills.
    """

    def __init__(self, stack: Stack, name: str, peer: str, local: Address, remote: Address) -> None:
        super().__init__(stack, local)
        self.name, self.peer, self.remote = name, peer, remote
        self.connecting = self.wrote_eof = self.is_reset = False
        self.refusal: OSError | None = None

    def write(self, data: bytes, encrypted: bool = False) -> None:
        self.stack.send(self.peer, (Encrypted if encrypted else Data)(self.name, data))

    def write_eof(self) -> None:
        if not (self.closed or self.wrote_eof or self.refusal):
            self.wrote_eof = True
            self.stack.send(self.peer, Eof(self.name))

    def close(self) -> None:
        self.write_eof()
        self.forget()

    def abort(self) -> None:
        if not self.closed:
            self.stack.send(self.peer, Abort(self.name))
        self.forget()

    def forget(self) -> None:
        self.closed = True
        self.stack.forget(self)


class Half(Connection):
    """One end of a `socketpair`. Its bytes stay inside the process, and take no time."""

    other: Half

    def write(self, data: bytes, encrypted: bool = False) -> None:
        if self.other.closed:
            raise error(errno.EPIPE)
        self.other.arrive(data)

    def write_eof(self) -> None:
        if not self.wrote_eof:
            self.wrote_eof = True
            self.other.arrive(None)

    def abort(self) -> None:
        self.close()


class Listener(Endpoint):
    """Its inbox holds the connections that have yet to be accepted."""

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            del self.stack.listeners[self.local[1]]
            while self.inbox:
                self.inbox.popleft().abort()


class Mailbox(Endpoint):
    """A datagram port. Its inbox holds each payload with its source."""

    def send(self, data: bytes, address: Any) -> None:
        if len(data) > MAX_DATAGRAM_BYTES:
            raise error(errno.EMSGSIZE)
        self.stack.send(self.stack.role_at(address[0]), Datagram(address[1], self.local[1], data))

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            del self.stack.mailboxes[self.local[1]]


class Stack:
    def __init__(
        self,
        name: str,
        roles: Sequence[str],
        send: Callable[[str, Any], None],
        announce: Callable[[int], None],
        epoch: int,
    ) -> None:
        """`announce` is told of each port that starts to listen."""
        self.name, self.send, self._announce, self.epoch = name, send, announce, epoch
        self.addresses = {
            role: f"198.18.{(n + 1) >> 8}.{(n + 1) & 255}" for n, role in enumerate(roles)
        }
        self._roles = {ip: role for role, ip in self.addresses.items()}
        self._roles |= {role.lower(): role for role in roles} | {role: role for role in roles}
        self.listeners: dict[int, Listener] = {}
        self.mailboxes: dict[int, Mailbox] = {}
        self.connections: dict[tuple[str, str], Connection] = {}  # By peer, and the name it uses.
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
        if isinstance(port, str) and not port.isdigit():
            port = socket.getservbyname(port)
        return [(socket.AF_INET, socket.SocketKind(kind), proto, "", self.address(host, port))]

    def bind(self, port: Any, taken: dict[int, Any]) -> Address:
        if not port and ambient.is_importing():
            port = _FIRST_EPHEMERAL_PORT  # A probe, which a library that is loaded would not make.
        elif not port:
            port = self._port = self._port + 1
        if int(port) in taken:
            raise OSError(errno.EADDRINUSE, f"port {port}: address already in use")
        return self.address(None, port)

    def listen(self, port: Any) -> Listener:
        listener = Listener(self, self.bind(port, self.listeners))
        self.listeners[listener.local[1]] = listener
        self._announce(listener.local[1])
        return listener

    def open_mailbox(self, port: Any) -> Mailbox:
        mailbox = Mailbox(self, self.bind(port, self.mailboxes))
        self.mailboxes[mailbox.local[1]] = mailbox
        return mailbox

    def connect(self, host: Any, port: Any) -> Connection:
        peer, remote = self.role_at(host), self.address(host, port)
        count = self._opened[peer, remote[1]] = self._opened.get((peer, remote[1]), 0) + 1
        life = f"@{self.epoch}" if self.epoch else ""  # Names must not repeat after a restart.
        name = f"{self.name}{life}:{remote[1]}/{count}"
        connection = Connection(self, name, peer, self.bind(0, {}), remote)
        connection.connecting = True
        self.connections[peer, self._far_name(peer, name)] = connection
        self.send(peer, Connect(name, remote[1], connection.local[1]))
        return connection

    def pair(self) -> tuple[Half, Half]:
        one, other = (Half(self, "", self.name, ("", 0), ("", 0)) for _ in range(2))
        one.other, other.other = other, one
        return one, other

    def forget(self, connection: Connection) -> None:
        self.connections.pop(
            (connection.peer, self._far_name(connection.peer, connection.name)), None
        )

    def close(self) -> None:
        """What the system does when the process exits."""
        for endpoints in (self.listeners, self.mailboxes, self.connections):
            for endpoint in list(endpoints.values()):
                endpoint.close()

    def on_segment(self, sender: str, body: Segment, reset: bool = False) -> None:
        connection = self.connections.get((sender, body.subject))
        if isinstance(body, Connect):
            return self._on_connect(sender, body)
        if connection is None:
            if not isinstance(body, Abort | Eof):
                self.send(sender, Abort(self._far_name(sender, body.subject)))
        elif reset or isinstance(body, Abort):
            if reset:
                self.send(sender, Abort(connection.name))
            self.forget(connection)
            if connection.connecting:
                connection.connecting, connection.refusal = False, error(errno.ECONNREFUSED)
                connection.notify()
            else:  # What had already arrived can still be read.
                connection.is_reset = True
                connection.arrive(error(errno.ECONNRESET))
        elif isinstance(body, Accept):
            connection.connecting = False
            connection.notify()
        else:
            connection.arrive(getattr(body, "payload", None))

    def _on_connect(self, sender: str, body: Connect) -> None:
        listener, name = self.listeners.get(body.port), self._far_name(sender, body.subject)
        if listener is None:
            return self.send(sender, Abort(name))
        remote = self.address(sender, body.from_port)
        connection = Connection(self, name, sender, listener.local, remote)
        self.connections[sender, body.subject] = connection
        self.send(sender, Accept(name))
        listener.arrive(connection)

    def on_datagram(self, sender: str, body: Datagram) -> None:
        if (mailbox := self.mailboxes.get(body.subject)) is not None:
            mailbox.arrive((body.payload, self.address(sender or self.name, body.from_port)))

    def _far_name(self, peer: str, name: str) -> str:
        """Both ends use one name, unless both are in one process and must be told apart."""
        if peer != self.name:
            return name
        return name[:-1] if name.endswith("'") else name + "'"
