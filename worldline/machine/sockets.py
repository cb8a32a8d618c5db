"""`socket.socket` inside a process. The class is the real one, and holds no real descriptor."""

from __future__ import annotations

import _socket
import errno
import socket
import struct
from collections.abc import Callable
from typing import Any

from worldline.machine.ambient import state
from worldline.machine.endpoints import (
    DEFAULTS,
    TCP_DEFAULTS,
    Address,
    Connection,
    Endpoint,
    Listener,
    Mailbox,
    Options,
    as_set,
    error,
)
from worldline.machine.native import Attributes, Change, Redirect, original
from worldline.machine.stack import Stack
from worldline.machine.threads import Thread, either, unsupported

FIRST_DESCRIPTOR = 1 << 24  # Above any real one.

_by_object: dict[int, Socket] = {}  # By the id of each `socket.socket` that is virtual.


class Socket:
    """What a descriptor refers to. Its public methods are those of `socket.socket`."""

    def __init__(self, process: Any, family: int, kind: int, proto: int = 0) -> None:
        self.process = process
        self.stack: Stack = process.stack
        self.family, self.kind, self.proto = family, kind, proto
        self.timeout: float | None = socket.getdefaulttimeout()
        self.local: Address | None = None
        self.endpoint: Any = None
        self.options: Options = {}
        self.users = 1  # How many times it must be closed.
        process.last_descriptor = self.number = max(process.last_descriptor + 1, FIRST_DESCRIPTOR)
        process.sockets[self.number] = self

    def adopt(self, endpoint: Endpoint) -> None:
        self.endpoint, self.options = endpoint, endpoint.options

    def is_readable(self) -> bool:
        if self.endpoint is None:
            return self.kind == socket.SOCK_STREAM
        return bool(self.endpoint.is_readable())

    def is_writable(self) -> bool:
        return self.endpoint is None or bool(self.endpoint.is_writable())

    def _wait(
        self, is_over: Callable[[], Any], what: str, flags: int = 0, since: int | None = None
    ) -> None:
        """The timeout runs from tick `since`, or from now."""
        thread = state.thread
        if thread is not None:
            thread.offer_preemption()
        if is_over():
            return
        seconds = 0 if flags & socket.MSG_DONTWAIT or thread is None else self.timeout
        left = seconds
        if seconds and since is not None:
            left = seconds - (thread.scheduler.tick - since) / 1000
        if not (thread and thread.wait(is_over, self.endpoint.watchers, left, what)):
            raise error(errno.EAGAIN) if seconds == 0 else TimeoutError("timed out")

    def _connection(self) -> Connection:
        if not isinstance(self.endpoint, Connection) or self.endpoint.is_refused:
            raise error(errno.ENOTCONN)
        return self.endpoint

    def _mailbox(self) -> Mailbox:
        if self.endpoint is None:
            self.endpoint = self.stack.open_mailbox(0, self.options)
        mailbox: Mailbox = self.endpoint
        return mailbox

    def _check_family(self) -> None:
        if self.family not in (socket.AF_INET, socket.AF_INET6):
            raise unsupported("a socket that is not TCP or UDP", "Use a TCP port of a role")

    # Options

    def fileno(self) -> int:
        return self.number

    def gettimeout(self) -> float | None:
        return self.timeout

    def settimeout(self, seconds: float | None) -> None:
        if seconds is not None and seconds < 0:
            raise ValueError("Timeout value out of range")
        self.timeout = None if seconds is None else float(seconds)

    def getblocking(self) -> bool:
        return self.timeout != 0

    def setblocking(self, blocking: bool) -> None:
        self.timeout = None if blocking else 0.0

    def setsockopt(self, level: int, option: int, value: Any, length: Any = None) -> None:
        self.options[level, option] = as_set((level, option), value)
        if self.endpoint is not None:
            self.endpoint.on_options()

    def getsockopt(self, level: int, option: int, length: int = 0) -> Any:
        endpoint, key = self.endpoint, (level, option)
        if key == (socket.SOL_SOCKET, socket.SO_ERROR):
            value = endpoint.take_failure() if endpoint else 0
        else:
            defaults = TCP_DEFAULTS if self.kind == socket.SOCK_STREAM else DEFAULTS
            facts = {
                (socket.SOL_SOCKET, socket.SO_TYPE): self.kind,
                (socket.SOL_SOCKET, socket.SO_ACCEPTCONN): isinstance(endpoint, Listener),
            }
            value = ((endpoint.defaults if endpoint else defaults) | facts | self.options).get(
                key, 0
            )
        if isinstance(value, int):
            return struct.pack("i", value) if length else int(value)
        return value[:length] if length else struct.unpack_from("i", value)[0]

    def get_inheritable(self) -> bool:
        return False

    def set_inheritable(self, inheritable: bool) -> None:
        pass

    # Addresses

    def bind(self, address: Any) -> None:
        self._check_family()
        try:
            is_own = self.stack.role_at(address[0]) == self.stack.name
        except socket.gaierror:
            is_own = False
        if not is_own:
            raise error(errno.EADDRNOTAVAIL)
        if self.kind == socket.SOCK_DGRAM:
            self.endpoint = self.stack.open_mailbox(address[1], self.options)
        else:
            self.local = self.stack.bind(address[1], self.stack.listeners)

    def getsockname(self) -> Any:
        found = self.endpoint.local if self.endpoint else self.local or ("0.0.0.0", 0)
        return "" if self.family == socket.AF_UNIX else found

    def getpeername(self) -> Any:
        if self.family == socket.AF_UNIX:
            return ""
        if isinstance(self.endpoint, Mailbox) and self.endpoint.peer is not None:
            return self.endpoint.peer
        if self._connection().connecting or self.endpoint.is_shut():
            raise error(errno.ENOTCONN)
        return self._connection().remote

    # Connections

    def listen(self, backlog: int = 128) -> None:
        self._check_family()
        if self.endpoint is None:
            self.endpoint = self.stack.listen(self.local and self.local[1], self.options)

    def _accept(self) -> tuple[int, Address]:
        if not isinstance(self.endpoint, Listener):
            raise error(errno.EINVAL)
        self._wait(self.is_readable, "a connection")
        if self.endpoint.closed:
            raise error(errno.EINVAL)
        accepted = Socket(self.process, self.family, self.kind, self.proto)
        accepted.adopt(self.endpoint.inbox.popleft())
        return accepted.number, accepted.endpoint.remote

    def connect(self, address: Any) -> None:
        self._check_family()
        if self.kind == socket.SOCK_DGRAM:  # Nothing is sent, so any address will do.
            try:
                self._mailbox().peer = self.stack.address(*address[:2])
            except socket.gaierror:
                self._mailbox().peer = (address[0], address[1])
            return
        if self.endpoint is not None and not getattr(self.endpoint, "is_refused", False):
            raise error(errno.EALREADY if self.endpoint.connecting else errno.EISCONN)
        connection = self.endpoint = self.stack.connect(address[0], address[1], self.options)
        if self.timeout == 0:
            raise error(errno.EINPROGRESS)
        self._wait(lambda: not connection.connecting, "a connection")
        if connection.is_refused:
            raise error(connection.take_failure())

    def connect_ex(self, address: Any) -> int:
        try:
            self.connect(address)
        except socket.gaierror:
            raise
        except OSError as failure:
            return failure.errno or errno.EAGAIN
        return 0

    def shutdown(self, how: int) -> None:
        if isinstance(self.endpoint, Listener):
            self.endpoint.close()
            return self.endpoint.notify()
        self._connection().shut_down(how != socket.SHUT_WR, how != socket.SHUT_RD)

    def release(self) -> None:
        self.users -= 1
        if self.users:
            return
        del self.process.sockets[self.number]
        if self.endpoint is not None:
            self.endpoint.close()

    # Data

    def send(self, data: Any, flags: int = 0) -> int:
        """With no timeout it waits until all is sent, as send(2) does."""
        return self._send(data, flags, self.timeout is None and not flags & socket.MSG_DONTWAIT)

    def sendall(self, data: Any, flags: int = 0) -> None:
        self._send(data, flags, True)

    def _send(self, data: Any, flags: int, is_whole: bool) -> int:
        view = memoryview(data).cast("B")
        if self.kind == socket.SOCK_DGRAM:
            if self._mailbox().peer is None:
                raise error(errno.EDESTADDRREQ)
            return self.sendto(view, self.endpoint.peer)
        if not isinstance(self.endpoint, Connection):
            raise error(errno.EPIPE)
        sent, since = 0, self.process.scheduler.tick
        while True:
            self.wait_for_room(flags, since)
            sent += self.endpoint.write(view[sent:])
            if sent == len(view) or not is_whole:
                return sent

    def wait_for_room(self, flags: int = 0, since: int | None = None) -> None:
        self._wait(self.is_writable, "room to send", flags, since)

    def sendmsg(
        self, buffers: Any, ancillary: Any = (), flags: int = 0, address: Any = None
    ) -> int:
        data = b"".join(buffers)
        return self.send(data, flags) if address is None else self.sendto(data, address)

    def sendto(self, data: Any, *rest: Any) -> int:
        if self.kind != socket.SOCK_DGRAM:
            return self.send(data)
        self._mailbox().send(payload := bytes(memoryview(data)), rest[-1])
        return len(payload)

    def recvfrom(self, size: int, flags: int = 0) -> tuple[bytes, Any]:
        if self.kind != socket.SOCK_DGRAM:
            return self.recv(size, flags), None
        mailbox = self._mailbox()
        self._wait(self.is_readable, "a datagram", flags)
        data, source = mailbox.read(bool(flags & socket.MSG_PEEK))
        return data[:size], source

    def recv(self, size: int, flags: int = 0) -> bytes:
        if self.kind == socket.SOCK_DGRAM:
            return self.recvfrom(size, flags)[0]
        connection, data = self._connection(), b""
        while len(data) < size:
            self._wait(connection.is_readable, "data", flags)
            if data and not connection.inbox:
                break
            data += connection.read(size - len(data), bool(flags & socket.MSG_PEEK))
            if not data or flags & (socket.MSG_WAITALL | socket.MSG_PEEK) != socket.MSG_WAITALL:
                break
        return data

    def recvfrom_into(self, buffer: Any, size: int = 0, flags: int = 0) -> tuple[int, Any]:
        view = memoryview(buffer).cast("B")
        data, source = self.recvfrom(size or len(view), flags)
        view[: len(data)] = data
        return len(data), source

    def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        return self.recvfrom_into(buffer, nbytes, flags)[0]

    def recvmsg(self, size: int, ancillary_size: int = 0, flags: int = 0) -> tuple[Any, ...]:
        data, source = self.recvfrom(size, flags)
        return data, [], 0, source


def behind(sock: Any) -> Socket | None:
    return _by_object.get(id(sock))


def showing(process: Any, endpoint: Endpoint) -> socket.socket:
    """A socket through which to look at a transport's endpoint. Closing it closes nothing."""
    kind = socket.SOCK_DGRAM if isinstance(endpoint, Mailbox) else socket.SOCK_STREAM
    inner = Socket(process, socket.AF_INET, kind)
    inner.adopt(endpoint)
    inner.timeout, inner.users = 0.0, 2
    sock: Any = socket.socket.__new__(socket.socket)
    sock._io_refs, sock._closed, _by_object[id(sock)] = 0, False, inner
    return sock  # type: ignore[no-any-return]


def _init(
    thread: Thread, sock: Any, family: int = -1, type: int = -1, proto: int = -1, fileno: Any = None
) -> None:
    if fileno is None:
        kind = socket.SOCK_STREAM if type == -1 else type & 0xF
        inner = Socket(
            thread.process, socket.AF_INET if family == -1 else family, kind, max(proto, 0)
        )
        if type != -1 and type & getattr(socket, "SOCK_NONBLOCK", 0):
            inner.timeout = 0.0
    elif (inner := thread.process.sockets.get(fileno)) is None:
        raise unsupported("a socket from a real descriptor")
    sock._io_refs, sock._closed, _by_object[id(sock)] = 0, False, inner


def _method(name: str) -> Callable[..., Any]:
    real, virtual = getattr(socket.socket, name), getattr(Socket, name)

    def method(sock: Any, *args: Any, **kwargs: Any) -> Any:
        if (inner := _by_object.get(id(sock))) is not None:
            return virtual(inner, *args, **kwargs)
        if state.thread is not None and _socket.socket.fileno(sock) >= 0 and name in _TRAFFIC:
            raise unsupported(
                "a socket that was opened outside the world", "Open it in the process"
            )
        return real(sock, *args, **kwargs)

    return method


def _field(name: str, read: Callable[[Socket], Any]) -> property:
    real = getattr(socket.socket, name)
    return property(lambda sock: read(inner) if (inner := behind(sock)) else real.__get__(sock))


def _closing(real: Callable[..., None]) -> Callable[..., None]:
    def close(sock: Any) -> None:
        inner = _by_object.pop(id(sock), None)
        return real(sock) if inner is None else inner.release()

    return close


def _detach(sock: Any, real: Callable[[Any], int] = socket.socket.detach) -> int:
    inner, number = _by_object.pop(id(sock), None), real(sock)
    return number if inner is None else inner.number


def _pair(
    thread: Thread, family: Any = None, type: int = socket.SOCK_STREAM, proto: int = 0
) -> Any:
    found = []
    for half in thread.process.stack.pair():
        found.append(socket.socket(socket.AF_UNIX))
        _by_object[id(found[-1])].adopt(half)
    return tuple(found)


def _duplicate(thread: Thread, number: int) -> int:
    if number not in thread.process.sockets:
        raise error(errno.EBADF)
    thread.process.sockets[number].users += 1
    return number


def _by_address(thread: Thread, host: str) -> tuple[str, list[str], list[str]]:
    stack = thread.process.stack
    return stack.role_at(host), [], [stack.address(host, 0)[0]]


_TRAFFIC = """
_accept bind connect connect_ex listen recv recv_into recvfrom recvfrom_into recvmsg send sendall
sendmsg sendto
""".split()
_OTHERS = """
fileno get_inheritable getblocking getpeername getsockname getsockopt gettimeout set_inheritable
setblocking setsockopt settimeout shutdown
""".split()
_LOOKUPS: dict[str, Callable[..., Any]] = {
    "getaddrinfo": lambda thread, *args, **kwargs: thread.process.stack.lookup(*args, **kwargs),
    "gethostbyname": lambda thread, host: thread.process.stack.address(host, 0)[0],
    "gethostbyname_ex": _by_address,
    "gethostbyaddr": _by_address,
    "gethostname": lambda thread: thread.process.name,
    "getnameinfo": lambda thread, at, flags: (thread.process.stack.role_at(at[0]), str(at[1])),
    "dup": _duplicate,
}


class _Forget:
    def apply(self) -> None:
        pass

    def undo(self) -> None:
        _by_object.clear()


def changes() -> list[Change]:
    cls: Any = socket.socket
    builtins = {name: getattr(_socket, name) for name in _LOOKUPS}
    return [
        *(
            Redirect(real, either(original(real), _LOOKUPS[name]))
            for name, real in builtins.items()
        ),
        Attributes(socket, socketpair=either(socket.socketpair, _pair)),
        Attributes(
            cls,
            **{name: _method(name) for name in (*_TRAFFIC, *_OTHERS)},
            __init__=either(cls.__init__, _init),
            __del__=_closing(cls.__del__),
            _real_close=_closing(cls._real_close),
            detach=_detach,
            sendfile=either(cls.sendfile, lambda thread, *a, **k: cls._sendfile_use_send(*a, **k)),
            family=_field("family", lambda inner: socket.AddressFamily(inner.family)),
            type=_field("type", lambda inner: socket.SocketKind(inner.kind)),
            proto=_field("proto", lambda inner: inner.proto),
            timeout=_field("timeout", Socket.gettimeout),
        ),
        _Forget(),
    ]
