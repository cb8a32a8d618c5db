"""Unix sockets. They join the processes of one command, and their data takes no time."""

from __future__ import annotations

import errno
import socket
import struct
from collections import deque
from collections.abc import Callable, Hashable
from select import POLLHUP, POLLIN, POLLOUT, POLLRDHUP

from worldline.hosts.native.sockets import Message, Socket
from worldline.kernel.tcp.endpoint import error
from worldline.kernel.tcp.settings import DEFAULTS, SEND_BUFFER, Option, Options, as_number, as_set

UNNAMED = struct.pack("H", socket.AF_UNIX)
_PEER_IDENTITY = (socket.SOL_SOCKET, socket.SO_PEERCRED)

# Gives what an address stands for. With True, it is about to be bound, and so makes its file.
Locate = Callable[[bytes, bool], Hashable]


class UnixSocket(Socket):
    family = socket.AF_UNIX

    def __init__(
        self, kind: int, bound: dict[Hashable, UnixSocket], locate: Locate, identity: bytes
    ) -> None:
        """`bound` has the command's sockets by place. `identity` is a `struct ucred`."""
        super().__init__()
        self.kind, self._bound, self.locate, self._identity = kind, bound, locate, identity
        self._options: Options = {(socket.SOL_SOCKET, socket.SO_TYPE): kind}
        self._address = UNNAMED
        self._place: Hashable = None
        self._peer: UnixSocket | None = None
        self._inbox: deque[Message] = deque()
        self._unread = 0
        self._waiting: deque[UnixSocket] | None = None  # Set if it listens.
        self._is_at_end = self._has_shut = self._is_closed = False

    @property
    def is_listening(self) -> bool:
        return self._waiting is not None

    def join(self, other: UnixSocket) -> None:
        self._peer, other._peer = other, self

    def _at(self, address: bytes) -> UnixSocket:
        if (found := self._bound.get(self.locate(address, False))) is None:
            raise error(errno.ECONNREFUSED)
        if found.kind != self.kind:
            raise error(errno.EPROTOTYPE)
        return found

    def bind(self, address: bytes) -> None:
        if self._place is not None:
            raise error(errno.EINVAL)
        if (place := self.locate(address, True)) in self._bound:
            raise error(errno.EADDRINUSE)
        self._bound[place], self._place, self._address = self, place, address

    def listen(self, backlog: int) -> None:
        self._waiting = deque() if self._waiting is None else self._waiting

    def accept(self) -> Socket:
        if not self._waiting:
            raise error(errno.EINVAL if self._waiting is None else errno.EAGAIN)
        return self._waiting.popleft()

    def connect(self, address: bytes) -> None:
        other = self._at(address)
        if self.kind == socket.SOCK_DGRAM:
            self._peer = other
        elif self._peer is not None:
            raise error(errno.EISCONN)
        elif other._waiting is None:
            raise error(errno.ECONNREFUSED)
        else:
            accepted = UnixSocket(self.kind, self._bound, other.locate, other._identity)
            accepted._address = other._address
            self.join(accepted)
            other._waiting.append(accepted)
            other.wake()

    def shutdown(self, how: int) -> None:
        if self._peer is None:
            raise error(errno.ENOTCONN)
        ways = ((self, self._peer, socket.SHUT_RD), (self._peer, self, socket.SHUT_WR))
        for writer, reader, unless in ways:
            if how != unless:
                writer._has_shut = reader._is_at_end = True
        self.wake()
        self._peer.wake()

    def own_address(self) -> bytes:
        return self._address

    def peer_address(self) -> bytes:
        if self._peer is None:
            raise error(errno.ENOTCONN)
        return self._peer._address

    def get_option(self, option: Option) -> int | bytes:
        if option == _PEER_IDENTITY:
            return (self._peer or self)._identity
        if option == (socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            return self.is_listening
        return (DEFAULTS | self._options).get(option, 0)

    def set_option(self, option: Option, value: bytes) -> None:
        if option[0] != socket.SOL_SOCKET:
            raise error(errno.EOPNOTSUPP)
        self._options[option] = as_set(option, value)

    def _room_at(self, other: UnixSocket) -> int:
        return as_number(self.get_option(SEND_BUFFER)) - other._unread

    def poll(self) -> int:
        if self._waiting is not None:
            return POLLIN if self._waiting else 0
        events = POLLIN if self._inbox else 0
        if self._is_at_end:
            events |= POLLIN | POLLRDHUP | (POLLHUP if self._has_shut else 0)
        has_room = self._peer is None or self._has_shut or self._room_at(self._peer) > 0
        return events | (POLLOUT if has_room else 0)

    def send(self, message: Message, to: bytes = b"") -> int:
        other = self._at(to) if to and self.kind == socket.SOCK_DGRAM else self._peer
        if other is None:
            raise error(errno.ENOTCONN)
        if self._has_shut or other._is_closed:
            raise error(errno.EPIPE if self._has_shut else errno.ECONNREFUSED)
        if (room := self._room_at(other)) <= 0:
            raise error(errno.EAGAIN)
        data = message.data[:room] if self.kind == socket.SOCK_STREAM else message.data
        if data or self.kind != socket.SOCK_STREAM:
            for file in message.files:
                file.holders += 1
            other._inbox.append(Message(data, self._address, message.files))
            other._unread += len(data)
            other.wake()
        return len(data)

    def receive(self, size: int, peeks: bool = False) -> Message:
        inbox = self._inbox
        if not inbox:
            if self._is_at_end:
                return Message(b"")
            is_connected = self._peer is not None or self.kind == socket.SOCK_DGRAM
            raise error(errno.EAGAIN if is_connected else errno.ENOTCONN)
        message = inbox.popleft()
        if self.kind == socket.SOCK_STREAM:
            while inbox and len(message.data) < size and not (message.files or inbox[0].files):
                message = message._replace(data=message.data + inbox.popleft().data)
            if rest := message.data[size:]:
                inbox.appendleft(Message(rest, message.source))
                message = message._replace(data=message.data[:size])
        if peeks:
            inbox.appendleft(message)
            return message._replace(files=())
        self._unread -= len(message.data)
        if self._peer is not None:
            self._peer.wake()
        return message

    def unread_bytes(self) -> int:
        return self._unread

    def close(self) -> None:
        self._is_closed = True
        self._bound.pop(self._place, None)
        for waiting in self._waiting or ():
            waiting.close()
        for file in (file for message in self._inbox for file in message.files):
            file.release()
        if self._peer is not None and self.kind != socket.SOCK_DGRAM:
            self.shutdown(socket.SHUT_RDWR)
