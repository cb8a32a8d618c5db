"""One process's network: names, ports and connections. Sockets and transports both stand on it.

A host is a role. Its name resolves to an address in 127.198.0.0/16. Nothing here opens a real
socket, and if anything else did, that address could not take it off this machine.
"""

from __future__ import annotations

import errno
import socket
from collections.abc import Callable
from typing import Any

from worldline.machine import ambient
from worldline.machine.endpoints import Address, Connection, Half, Listener, Mailbox, Options
from worldline.model.errors import suggest
from worldline.model.segments import (
    Abort,
    Accept,
    Connect,
    Datagram,
    Eof,
    Expired,
    Probe,
    Segment,
    Unreachable,
    Window,
    Withheld,
    Written,
    far_name,
)

_LOOPBACK = (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
_FIRST_EPHEMERAL_PORT = 49152
_ROUND_TRIP = 2  # In ticks, over links of the default latency.


class Stack:
    def __init__(self, process: Any, epoch: int) -> None:
        self.name: str = process.name
        self.send: Callable[[str, Any], None] = process.send
        self.epoch = epoch
        self._process, roles = process, process.roles
        self.addresses: dict[str, str] = {
            role: f"127.198.{(n + 1) >> 8}.{(n + 1) & 255}" for n, role in enumerate(roles)
        }
        self._roles: dict[Any, str] = {ip: role for role, ip in self.addresses.items()}
        self._roles |= {role.lower(): role for role in roles} | {role: role for role in roles}
        self.listeners: dict[int, Listener] = {}
        self.mailboxes: dict[int, Mailbox] = {}
        self.connections: dict[tuple[str, str], Connection] = {}  # By peer, and the name it uses.
        self.plaintexts: dict[bytes, bytes] = {}  # By the start of the ciphertext made of each.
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
        address = self.address(host, port)
        if host in ("127.0.0.1", "0.0.0.0"):
            address = (host, address[1])
        return [(socket.AF_INET, socket.SocketKind(kind), proto, "", address)]

    def bind(self, port: Any, taken: dict[int, Any]) -> Address:
        if not port and ambient.is_importing():
            port = _FIRST_EPHEMERAL_PORT  # A probe, which a library that is loaded would not make.
        elif not port:
            port = self._port = self._port + 1
        if int(port) in taken:
            raise OSError(errno.EADDRINUSE, f"port {port}: address already in use")
        return self.address(None, port)

    def listen(self, port: Any, options: Options) -> Listener:
        listener = Listener(self, self.bind(port, self.listeners), options)
        self.listeners[listener.local[1]] = listener
        self._process.tell("listen", listener.local[1])
        return listener

    def open_mailbox(self, port: Any, options: Options) -> Mailbox:
        mailbox = Mailbox(self, self.bind(port, self.mailboxes), options)
        self.mailboxes[mailbox.local[1]] = mailbox
        return mailbox

    def connect(self, host: Any, port: Any, options: Options) -> Connection:
        peer, remote = self.role_at(host), self.address(host, port)
        count = self._opened[peer, remote[1]] = self._opened.get((peer, remote[1]), 0) + 1
        life = f"@{self.epoch}" if self.epoch else ""  # Names must not repeat after a restart.
        name = f"{self.name}{life}:{remote[1]}/{count}"
        connection = Connection(self, name, peer, self.bind(0, {}), remote, options)
        connection.connecting = True
        self.connections[peer, self._far_name(peer, name)] = connection
        self.send(peer, Connect(name, remote[1], connection.local[1]))
        return connection

    def pair(self) -> tuple[Half, Half]:
        one, other = (Half(self, "", self.name, ("", 0), ("", 0), {}) for _ in range(2))
        one.other, other.other = other, one
        return one, other

    def forget(self, connection: Connection) -> None:
        self.connections.pop(
            (connection.peer, self._far_name(connection.peer, connection.name)), None
        )

    def keep_alive(self, connection: Connection, idle: int, probing: int) -> None:
        self._process.tell("keep_alive", (connection.peer, connection.name), idle, probing)

    def unread(self) -> tuple[tuple[str, str], ...]:
        """The connections that would be reset if the process died now."""
        found = [connection for connection in self.connections.values() if connection.inbox]
        found += [waiting for listener in self.listeners.values() for waiting in listener.inbox]
        return tuple([(connection.peer, connection.name) for connection in found])

    def close(self) -> None:
        """What the system does when the process exits."""
        for endpoints in (self.listeners, self.mailboxes, self.connections):
            for endpoint in list(endpoints.values()):
                endpoint.close()

    def on_segment(self, sender: str, body: Segment, reset: bool = False) -> None:
        connection = self.connections.get((sender, body.subject))
        if connection is None:
            if isinstance(body, Connect):
                self._on_connect(sender, body)
            elif isinstance(body, Written | Accept):
                self.send(sender, Abort(self._far_name(sender, body.subject)))
        elif reset:
            self.send(sender, Abort(connection.name))
            connection.fail(errno.ECONNRESET)
        elif isinstance(body, Written):
            connection.arrive(body.payload)
        elif isinstance(body, Accept):
            connection.connecting = False
            connection.on_options()
            connection.notify()
        elif isinstance(body, Eof):
            connection.on_eof(body.is_closed)
        elif isinstance(body, Withheld):
            connection.skip(body.size)
        elif isinstance(body, Probe):
            connection.on_probe()
        elif isinstance(body, Window):
            connection.on_window(body.limit)
        else:
            connection.fail(errno.ETIMEDOUT if isinstance(body, Expired) else errno.ECONNRESET)

    def _on_connect(self, sender: str, body: Connect) -> None:
        listener, name = self.listeners.get(body.port), self._far_name(sender, body.subject)
        if listener is None:
            return self.send(sender, Abort(name))
        remote = self.address(sender, body.from_port)
        connection = Connection(self, name, sender, listener.local, remote, {**listener.options})
        self.connections[sender, body.subject] = connection
        self.send(sender, Accept(name))
        if connection.options:
            connection.on_options()
        listener.inbox.append(connection)
        if self.wakes("accept"):  # The client can write before its last ACK has been seen.
            self._process.scheduler.set_alarm(_ROUND_TRIP, listener.notify)
        else:
            listener.notify()

    def wakes(self, moment: str) -> bool:
        """Whether the search changes when something is noticed."""
        return bool(self._process.wants_points("wake") and self._process.point("wake", moment))

    def on_datagram(self, sender: str, body: Datagram | Unreachable) -> None:
        mailbox = self.mailboxes.get(body.subject)
        if isinstance(body, Unreachable):
            if mailbox is not None and mailbox.peer is not None:
                mailbox.failure = errno.ECONNREFUSED
                mailbox.notify()
        elif mailbox is not None:
            source = self.address(sender or self.name, body.from_port)
            if mailbox.peer in (None, source):
                mailbox.arrive((body.payload, source))
        elif body.is_connected:
            self.send(sender, Unreachable(body.from_port))

    def _far_name(self, peer: str, name: str) -> str:
        """Both ends use one name, unless both are in one process and must be told apart."""
        return far_name(name) if peer == self.name else name
