"""The endpoints that hold a port: a TCP listener, and a UDP port."""

from __future__ import annotations

import errno
from typing import Self

from worldline.kernel.tcp.addresses import Address, Resolver
from worldline.kernel.tcp.connection import Connection
from worldline.kernel.tcp.endpoint import Endpoint, Item, error
from worldline.kernel.tcp.settings import DEFAULTS, MAX_BACKLOG, MAX_DATAGRAM_BYTES, Options
from worldline.kernel.tcp.system import System
from worldline.model.segments import Datagram


class Port(Endpoint[Item]):
    """It stays in `table`, beside any others that share its port, until it is closed."""

    def __init__(self, table: dict[int, list[Self]], local: Address, options: Options) -> None:
        super().__init__(local, options)
        self._table = table
        table.setdefault(local[1], []).append(self)

    def close(self) -> None:
        if not self.closed:
            self.closed, port = True, self.local[1]
            self._table[port] = [other for other in self._table[port] if other is not self]
            if not self._table[port]:
                del self._table[port]


class Listener(Port[Connection]):
    """Its inbox holds the connections that have yet to be accepted."""

    backlog = MAX_BACKLOG

    def is_full(self) -> bool:
        """Linux queues one more than the backlog."""
        return len(self.inbox) > self.backlog

    def is_writable(self) -> bool:
        return False

    def close(self) -> None:
        super().close()
        while self.inbox:
            self.inbox.popleft().abort()


class DatagramPort(Port[tuple[bytes, Address]]):
    """Its inbox holds each payload with its source."""

    defaults = DEFAULTS

    def __init__(
        self,
        system: System,
        resolver: Resolver,
        table: dict[int, list[Self]],
        local: Address,
        options: Options,
    ) -> None:
        super().__init__(table, local, options)
        self._system, self._resolver = system, resolver
        self.peer: Address | None = None  # Set if it is connected.

    def send(self, data: bytes, address: Address) -> None:
        if len(data) > MAX_DATAGRAM_BYTES:
            raise error(errno.EMSGSIZE)
        if self.failure:
            raise error(self.take_failure())
        body = Datagram(address[1], self.local[1], data, self.peer is not None)
        self._system.send(self._resolver.role_at(address[0]), body)

    def read(self, peeks: bool = False) -> tuple[bytes, Address]:
        if self.failure:
            raise error(self.take_failure())
        return self.inbox[0] if peeks else self.inbox.popleft()
