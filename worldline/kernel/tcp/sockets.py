"""A socket's states, and the errors that each call gives in them. No call here blocks."""

from __future__ import annotations

import errno
import socket
from select import POLLERR, POLLHUP, POLLIN, POLLOUT

from worldline.kernel.tcp.addresses import Address, HostName, PortNumber
from worldline.kernel.tcp.connection import Connection
from worldline.kernel.tcp.endpoint import error
from worldline.kernel.tcp.ports import DatagramPort, Listener
from worldline.kernel.tcp.settings import (
    DEFAULTS,
    MAX_BACKLOG,
    TCP_DEFAULTS,
    Option,
    Options,
    as_set,
)
from worldline.kernel.tcp.stack import Stack

AnyEndpoint = Connection | Listener | DatagramPort
_POLLRDHUP = 0x2000  # Python's `select` has it only on Linux.


class SocketState:
    """A host adds the descriptor, the timeout and the waiting."""

    def __init__(self, stack: Stack, kind: int) -> None:
        self.stack, self.kind = stack, kind
        self.endpoint: AnyEndpoint | None = None
        self.options: Options = {}
        self._bound: Address | None = None  # Of a TCP socket that does not listen yet.

    def adopt(self, endpoint: AnyEndpoint) -> None:
        self.endpoint, self.options = endpoint, endpoint.options

    # Its endpoint, for a call that needs one kind

    def connection(self) -> Connection:
        if not isinstance(self.endpoint, Connection) or self.endpoint.is_refused:
            raise error(errno.ENOTCONN)
        return self.endpoint

    def connection_to_write(self) -> Connection:
        if not isinstance(self.endpoint, Connection):
            raise error(errno.EPIPE)
        return self.endpoint

    def listener(self) -> Listener:
        if not isinstance(self.endpoint, Listener):
            raise error(errno.EINVAL)
        return self.endpoint

    def datagram_port(self) -> DatagramPort:
        """A UDP socket that is not bound gets an ephemeral port."""
        if not isinstance(self.endpoint, DatagramPort):
            self.endpoint = self.stack.open_datagram_port(None, 0, self.options)
        return self.endpoint

    # Readiness

    def is_readable(self) -> bool:
        if self.endpoint is None:
            return self.kind == socket.SOCK_STREAM
        return self.endpoint.is_readable()

    def is_writable(self) -> bool:
        return self.endpoint is None or self.endpoint.is_writable()

    def poll_events(self, wanted: int) -> int:
        """What poll(2) reports."""
        endpoint = self.endpoint
        events = (POLLIN if self.is_readable() else 0) | (POLLOUT if self.is_writable() else 0)
        if isinstance(endpoint, Connection):
            if endpoint.is_shut():
                events |= _POLLRDHUP | POLLHUP
            elif endpoint.at_end:
                events |= _POLLRDHUP
        if endpoint is not None and endpoint.failure:
            events |= POLLERR
        return events & (wanted | POLLHUP | POLLERR)

    # Options

    def set_option(self, option: Option, value: int | bytes) -> None:
        self.options[option] = as_set(option, value)
        if self.endpoint is not None:
            self.endpoint.apply_options()

    def get_option(self, option: Option) -> int | bytes:
        endpoint = self.endpoint
        if option == (socket.SOL_SOCKET, socket.SO_ERROR):
            return endpoint.take_failure() if endpoint else 0
        unbound = TCP_DEFAULTS if self.kind == socket.SOCK_STREAM else DEFAULTS
        facts: Options = {
            (socket.SOL_SOCKET, socket.SO_TYPE): self.kind,
            (socket.SOL_SOCKET, socket.SO_ACCEPTCONN): isinstance(endpoint, Listener),
        }
        return ((endpoint.defaults if endpoint else unbound) | facts | self.options).get(option, 0)

    # Addresses

    def bind_to(self, host: HostName, port: PortNumber) -> None:
        if self.kind == socket.SOCK_DGRAM:
            self.endpoint = self.stack.open_datagram_port(host, port, self.options)
        else:
            self._bound = self.stack.bind(host, port, self.options)

    def local_address(self) -> Address:
        return self.endpoint.local if self.endpoint else self._bound or ("0.0.0.0", 0)

    def peer_address(self) -> Address:
        if isinstance(self.endpoint, DatagramPort) and self.endpoint.peer is not None:
            return self.endpoint.peer
        connection = self.connection()
        if connection.connecting or connection.is_shut():
            raise error(errno.ENOTCONN)
        return connection.remote

    # Connections

    def start_listening(self, backlog: int) -> None:
        if self.endpoint is None:
            self.endpoint = self.stack.listen(self._bound[1] if self._bound else 0, self.options)
        self.listener().backlog = min(max(0, backlog), MAX_BACKLOG)

    def start_connecting(self, host: str, port: int) -> Connection | None:
        """Returns the connection to wait for. A UDP socket only remembers its peer."""
        if self.kind == socket.SOCK_DGRAM:
            try:
                peer = self.stack.resolver.address(host, port)
            except socket.gaierror:  # Nothing is sent, so any address will do.
                peer = (host, port)
            self.datagram_port().peer = peer
            return None
        if isinstance(self.endpoint, Listener):
            raise error(errno.EISCONN)
        if isinstance(self.endpoint, Connection) and not self.endpoint.is_refused:
            raise error(errno.EALREADY if self.endpoint.connecting else errno.EISCONN)
        self.endpoint = self.stack.connect(host, port, self.options)
        return self.endpoint

    def shutdown(self, how: int) -> None:
        if isinstance(self.endpoint, Listener):
            self.endpoint.close()
            self.endpoint.notify()
        else:
            self.connection().shut_down(how != socket.SHUT_WR, how != socket.SHUT_RD)
