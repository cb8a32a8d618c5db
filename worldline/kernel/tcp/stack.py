"""One process's network stack. It opens endpoints, and hands each packet to the right one."""

from __future__ import annotations

import errno
import re
from collections.abc import Container, Sequence
from itertools import chain
from typing import TypeVar

from worldline.kernel.tcp.addresses import Address, HostName, PortNumber, Resolver
from worldline.kernel.tcp.connection import Connection, PairEnd, name_at_peer
from worldline.kernel.tcp.endpoint import error
from worldline.kernel.tcp.ports import DatagramPort, Listener
from worldline.kernel.tcp.settings import (
    FIRST_EPHEMERAL_PORT,
    REUSE_ADDRESS,
    REUSE_PORT,
    Option,
    Options,
)
from worldline.kernel.tcp.system import System
from worldline.model.assumptions import MISSING_HOST, TIME_WAIT
from worldline.model.effects import Listen, Note, Stream
from worldline.model.segments import (
    Abort,
    Accept,
    Connect,
    Datagram,
    Eof,
    Expired,
    Overflow,
    Packet,
    Probe,
    Segment,
    Severed,
    Unreachable,
    Window,
    Written,
)

Sharer = TypeVar("Sharer", Listener, DatagramPort)
MAX_HOST_NAME = 253
_ROUND_TRIP_TICKS = 2  # Over links of the default latency.


class Stack:
    def __init__(self, system: System, roles: Sequence[str], epoch: int) -> None:
        """`epoch` is the tick at which the process restarted, or 0 in its first life."""
        self._system, self._name, self._epoch = system, system.name, epoch
        self.resolver = Resolver(system.name, roles, self.note_missing)
        self.listeners: dict[int, list[Listener]] = {}
        self.datagram_ports: dict[int, list[DatagramPort]] = {}
        self._flows: dict[tuple[int, Address], DatagramPort] = {}  # Where a port is shared.
        self._connections: dict[Stream, Connection] = {}
        self._dial_counts: dict[tuple[str, int], int] = {}  # By peer and port.
        self._last_port = FIRST_EPHEMERAL_PORT

    def note_missing(self, host: str) -> None:
        """Tell the kernel of a host that is no role, if a stand-in could take its name."""
        if re.search("[A-Za-z]", host) and ":" not in host and not self._system.is_probing():
            self._system.tell(Note(MISSING_HOST + host[:MAX_HOST_NAME].lower()))

    def check_local(self, host: HostName) -> None:
        """Refuse an address that is not this role's, as bind(2) does."""
        if not self.resolver.is_own(host):
            raise error(errno.EADDRNOTAVAIL)

    def _bind(self, host: HostName, port: PortNumber, taken: Container[int] = ()) -> Address:
        self.check_local(host)
        if not port and self._system.is_probing():
            port = FIRST_EPHEMERAL_PORT
        elif not port:
            port = self._last_port = self._last_port + 1
        if int(port) in taken:
            raise OSError(errno.EADDRINUSE, f"port {port}: address already in use")
        return self.resolver.address(None, port)

    def bind(self, host: HostName, port: PortNumber, options: Options) -> Address:
        """Choose a TCP address. Its port is not held until `listen`."""
        return self._bind(host, port, _taken(self.listeners, options, REUSE_PORT))

    def listen(self, port: PortNumber, options: Options) -> Listener:
        listener = Listener(self.listeners, self.bind(None, port, options), options)
        is_chosen = listener.local[1] < FIRST_EPHEMERAL_PORT
        if (
            self._epoch
            and is_chosen
            and not (options.get(REUSE_ADDRESS) or options.get(REUSE_PORT))
        ):
            self._system.tell(Note(TIME_WAIT))
        self._system.tell(Listen(listener.local[1]))
        return listener

    def open_datagram_port(
        self, host: HostName, port: PortNumber, options: Options
    ) -> DatagramPort:
        local = self._bind(
            host, port, _taken(self.datagram_ports, options, REUSE_PORT, REUSE_ADDRESS)
        )
        return DatagramPort(self._system, self.resolver, self.datagram_ports, local, options)

    def connect(self, host: HostName, port: PortNumber, options: Options) -> Connection:
        peer, remote = self.resolver.role_at(host), self.resolver.address(host, port)
        count = self._dial_counts[peer, remote[1]] = self._dial_counts.get((peer, remote[1]), 0) + 1
        life = f"@{self._epoch}" if self._epoch else ""  # Names must not repeat after a restart.
        name, local = f"{self._name}{life}:{remote[1]}/{count}", self._bind(None, 0)
        connection = Connection(
            self._system, self._connections, (peer, name), local, remote, options
        )
        connection.dial()
        return connection

    def pair(self) -> tuple[PairEnd, PairEnd]:
        one, other = PairEnd(self._system), PairEnd(self._system)
        one.other, other.other = other, one
        return one, other

    def unread(self) -> tuple[Stream, ...]:
        """The connections that would be reset if the process died now."""
        found = [connection for connection in self._connections.values() if connection.inbox]
        found += [
            waiting for listener in chain(*self.listeners.values()) for waiting in listener.inbox
        ]
        return tuple([(connection.peer, connection.name) for connection in found])

    def close(self) -> None:
        """Close every endpoint, as when the process exits."""
        for listener in chain(*self.listeners.values()):
            listener.close()
        for port in chain(*self.datagram_ports.values()):
            port.close()
        for connection in list(self._connections.values()):
            connection.close()

    def receive(self, sender: str, body: Packet) -> None:
        """It runs none of the process's code, so it also serves a process that is paused."""
        if isinstance(body, Segment):
            self._on_segment(sender, body)
        else:
            self._on_datagram(sender, body)

    def put_off(self, sender: str, body: Written) -> None:
        """Note a write that is due now, and will be received later in the tick."""
        if (connection := self._connections.get((sender, body.subject))) is not None:
            connection.writes_put_off += 1

    def _on_segment(self, sender: str, body: Segment) -> None:
        connection = self._connections.get((sender, body.subject))
        if connection is None:
            if isinstance(body, Connect):
                self._on_connect(sender, body)
            elif isinstance(body, Written | Accept | Severed):
                self._system.send(sender, Abort(name_at_peer(self._name, sender, body.subject)))
        elif isinstance(body, Severed):
            self._system.send(sender, Abort(connection.name))
            connection.fail(errno.ECONNRESET)
        elif isinstance(body, Written):
            connection.on_write(body.payload)
        elif isinstance(body, Accept):
            connection.on_accept()
        elif isinstance(body, Eof):
            connection.on_eof(body.is_closed)
        elif isinstance(body, Overflow):
            connection.on_overflow()
        elif isinstance(body, Probe):
            connection.on_probe()
        elif isinstance(body, Window):
            connection.on_window(body.limit)
        else:
            connection.fail(errno.ETIMEDOUT if isinstance(body, Expired) else errno.ECONNRESET)

    def _on_connect(self, sender: str, body: Connect) -> None:
        name = name_at_peer(self._name, sender, body.subject)
        if body.port not in self.listeners:
            return self._system.send(sender, Abort(name))
        if (listener := self._one_of(self.listeners[body.port])).is_full():
            return self._system.send(sender, Overflow(name))
        remote = self.resolver.address(sender, body.from_port)
        connection = Connection(
            self._system,
            self._connections,
            (sender, name),
            listener.local,
            remote,
            {**listener.options},
        )
        self._system.send(sender, Accept(name))
        if connection.options:
            connection.apply_options()
        listener.inbox.append(connection)
        if self._system.offer_wake("accept"):  # The client may write before its ACK is seen.
            self._system.call_later(_ROUND_TRIP_TICKS, listener.notify)
        else:
            listener.notify()

    def _one_of(self, sharers: list[Sharer]) -> Sharer:
        """Under SO_REUSEPORT, Linux picks by a hash of the source with a secret key."""
        if len(sharers) == 1 or not sharers[-1].option(REUSE_PORT):
            return sharers[-1]
        return sharers[self._system.choose(f"socket of port {sharers[0].local[1]}", len(sharers))]

    def _on_datagram(self, sender: str, body: Datagram | Unreachable) -> None:
        ports = self.datagram_ports.get(body.subject, [])
        if isinstance(body, Unreachable):
            for port in [port for port in ports if port.peer is not None]:
                port.failure = errno.ECONNREFUSED
                port.notify()
        elif ports:
            source = self.resolver.address(sender or self._name, body.from_port)
            connected, flow = (
                [port for port in ports if port.peer == source],
                (body.subject, source),
            )
            if takers := connected or [port for port in ports if port.peer is None]:
                if self._flows.get(flow) not in takers:
                    self._flows[flow] = self._one_of(takers)
                self._flows[flow].arrive((body.payload, source))
        elif body.is_connected:
            self._system.send(sender, Unreachable(body.from_port))


def _taken(table: dict[int, list[Sharer]], options: Options, *ways: Option) -> list[int]:
    """The ports that a socket cannot bind. It can share one if all have set the same option."""
    own = [way for way in ways if options.get(way)]
    return [
        port
        for port, sharers in table.items()
        if not any(all(other.option(way) for other in sharers) for way in own)
    ]
