"""What a socket offers, and the Internet socket, which is the world's own TCP or UDP."""

from __future__ import annotations

import errno
import socket
import struct
from select import POLLIN
from typing import NamedTuple

from worldline.hosts.native.descriptions import Description
from worldline.kernel.tcp.addresses import Address
from worldline.kernel.tcp.connection import Connection
from worldline.kernel.tcp.endpoint import error
from worldline.kernel.tcp.settings import RECEIVE_TIMEOUT, SEND_TIMEOUT, TIMEVAL, Option
from worldline.kernel.tcp.sockets import SocketState
from worldline.kernel.tcp.stack import Stack

_FAMILY, _PORT_AND_IP = struct.Struct("H"), struct.Struct("!H4s8x")


class Message(NamedTuple):
    data: bytes
    source: bytes = b""  # As a `struct sockaddr`, as is each address here.
    files: tuple[Description, ...] = ()  # Passed with SCM_RIGHTS.


class Socket(Description):
    family: int
    kind: int

    def bind(self, address: bytes) -> None:
        raise NotImplementedError

    def listen(self, backlog: int) -> None:
        raise NotImplementedError

    def accept(self) -> Socket:
        raise NotImplementedError

    def connect(self, address: bytes) -> None:
        """Raises EINPROGRESS if its end is to be waited for, and then read from SO_ERROR."""
        raise NotImplementedError

    def shutdown(self, how: int) -> None:
        raise NotImplementedError

    def own_address(self) -> bytes:
        raise NotImplementedError

    def peer_address(self) -> bytes:
        raise NotImplementedError

    def origin(self) -> bytes:
        """The peer's address as `accept` gives it, even if the connection has since been reset."""
        return self.peer_address()

    def get_option(self, option: Option) -> int | bytes:
        raise NotImplementedError

    def set_option(self, option: Option, value: bytes) -> None:
        raise NotImplementedError

    def send(self, message: Message, to: bytes = b"") -> int:
        raise NotImplementedError

    def receive(self, size: int, peeks: bool = False) -> Message:
        """A datagram is given whole, even if it is longer than `size`."""
        raise NotImplementedError

    def read(self, size: int) -> bytes:
        message = self.receive(size)
        for file in message.files:
            file.release()
        return message.data[:size]

    def write(self, data: bytes) -> int:
        return self.send(Message(data))

    def timeout_ns(self, event: int) -> int | None:
        value = self.get_option(RECEIVE_TIMEOUT if event == POLLIN else SEND_TIMEOUT)
        seconds, microseconds = TIMEVAL.unpack_from(value) if isinstance(value, bytes) else (0, 0)
        return int(seconds * 10**9 + microseconds * 1_000) or None


def _packed(address: Address) -> bytes:
    return _FAMILY.pack(socket.AF_INET) + _PORT_AND_IP.pack(
        address[1], socket.inet_aton(address[0])
    )


def _unpacked(address: bytes) -> Address:
    if len(address) < _FAMILY.size + _PORT_AND_IP.size:
        raise error(errno.EINVAL)
    if _FAMILY.unpack_from(address)[0] != socket.AF_INET:
        raise error(errno.EAFNOSUPPORT)
    port, ip = _PORT_AND_IP.unpack_from(address, _FAMILY.size)
    return socket.inet_ntoa(ip), port


class InternetSocket(Socket):
    family = socket.AF_INET

    def __init__(self, stack: Stack, kind: int) -> None:
        super().__init__()
        self.kind, self._state = kind, SocketState(stack, kind)
        self._was_in_progress = False

    def _watch(self) -> None:
        if (endpoint := self._state.endpoint) is not None and self not in endpoint.watchers:
            endpoint.watchers.append(self)

    def _in_world(self, address: bytes) -> Address:
        host, port = _unpacked(address)
        try:
            self._state.stack.resolver.role_at(host)
        except socket.gaierror:
            raise error(errno.ENETUNREACH) from None
        return host, port

    @property
    def is_connected(self) -> bool:
        return isinstance(self._state.endpoint, Connection)

    def poll(self) -> int:
        return self._state.poll_events(-1)

    def bind(self, address: bytes) -> None:
        self._state.bind_to(*_unpacked(address))
        self._watch()

    def listen(self, backlog: int) -> None:
        self._state.start_listening(backlog if backlog >= 0 else socket.SOMAXCONN)
        self._watch()

    def accept(self) -> Socket:
        if (listener := self._state.listener()).closed:
            raise error(errno.EINVAL)
        if not listener.inbox:
            raise error(errno.EAGAIN)
        accepted = InternetSocket(self._state.stack, self.kind)
        accepted._state.adopt(listener.inbox.popleft())
        accepted._watch()
        return accepted

    def connect(self, address: bytes) -> None:
        """To connect again is how some programs ask how it went."""
        state, endpoint = self._state, self._state.endpoint
        if self._was_in_progress and isinstance(endpoint, Connection) and not endpoint.connecting:
            self._was_in_progress = False
            if endpoint.is_refused:
                raise error(endpoint.take_failure() or errno.ECONNABORTED)
            return
        if self.kind == socket.SOCK_DGRAM and address[:2] == _FAMILY.pack(socket.AF_UNSPEC):
            state.datagram_port().peer = None
        elif state.start_connecting(*self._in_world(address)) is not None:
            self._was_in_progress = True
        self._watch()
        if self._was_in_progress:
            raise error(errno.EINPROGRESS)

    def shutdown(self, how: int) -> None:
        self._state.shutdown(how)

    def own_address(self) -> bytes:
        return _packed(self._state.local_address())

    def peer_address(self) -> bytes:
        return _packed(self._state.peer_address())

    def origin(self) -> bytes:
        return _packed(self._state.connection().remote)

    def get_option(self, option: Option) -> int | bytes:
        return self._state.get_option(option)

    def set_option(self, option: Option, value: bytes) -> None:
        self._state.set_option(option, value)

    def send(self, message: Message, to: bytes = b"") -> int:
        if self.kind == socket.SOCK_DGRAM:
            port = self._state.datagram_port()
            self._watch()
            if (address := self._in_world(to) if to else port.peer) is None:
                raise error(errno.EDESTADDRREQ)
            port.send(message.data, address)
            return len(message.data)
        if not (connection := self._state.connection_to_write()).is_writable():
            raise error(errno.EAGAIN)
        return connection.write(message.data)

    def receive(self, size: int, peeks: bool = False) -> Message:
        if self.kind == socket.SOCK_DGRAM:
            port = self._state.datagram_port()
            self._watch()
            if not port.is_readable():
                raise error(errno.EAGAIN)
            data, source = port.read(peeks)
            return Message(data, _packed(source))
        endpoint = self._state.endpoint
        if isinstance(endpoint, Connection) and endpoint.is_refused and endpoint.failure:
            raise error(endpoint.take_failure())
        if not (connection := self._state.connection()).is_readable():
            raise error(errno.EAGAIN)
        return Message(connection.read(size, peeks))

    def unread_bytes(self) -> int:
        endpoint = self._state.endpoint
        if isinstance(endpoint, Connection):
            return sum(map(len, endpoint.inbox))
        is_waiting = self.kind == socket.SOCK_DGRAM and endpoint is not None and endpoint.inbox
        return len(self._state.datagram_port().inbox[0][0]) if is_waiting else 0

    def close(self) -> None:
        if self._state.endpoint is not None:
            self._state.endpoint.close()
