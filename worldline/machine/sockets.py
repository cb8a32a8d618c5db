"""`socket.socket` inside a process. The class is the real one, and holds no real descriptor."""

from __future__ import annotations

import _socket
import errno
import socket
import struct
from collections.abc import Callable
from typing import Any

from worldline.kernel.tcp.addresses import Address
from worldline.kernel.tcp.endpoint import error
from worldline.kernel.tcp.ports import DatagramPort
from worldline.kernel.tcp.settings import RECEIVE_TIMEOUT, SEND_TIMEOUT, TIMEVAL, Option, as_number
from worldline.kernel.tcp.sockets import AnyEndpoint, SocketState
from worldline.kernel.tcp.stack import Stack
from worldline.machine.ambient import state
from worldline.machine.native import Attributes, Change, Redirect, original
from worldline.machine.threads import Scheduler, Thread, either, unsupported

FIRST_DESCRIPTOR = 1 << 24  # Above any real one.

_by_object: dict[int, Socket] = {}  # By the id of each `socket.socket` that is virtual.


class Sockets(dict[int, "Socket"]):
    """One process's open sockets, by descriptor."""

    def __init__(self, stack: Stack, scheduler: Scheduler) -> None:
        self.stack, self.scheduler = stack, scheduler
        self._next_number = FIRST_DESCRIPTOR

    def add(self, sock: Socket) -> int:
        number, self._next_number = self._next_number, self._next_number + 1
        self[number] = sock
        return number


class Socket(SocketState):
    """Adds a descriptor and blocking. The methods that it adds are those of `socket.socket`."""

    def __init__(self, table: Sockets, family: int, kind: int, proto: int = 0) -> None:
        super().__init__(table.stack, kind)
        self._table, self.family, self.proto = table, family, proto
        self.timeout: float | None = socket.getdefaulttimeout()
        self.users = 1  # It ends once it has been closed this many times.
        self.number = table.add(self)

    def _wait(
        self,
        is_over: Callable[[], Any],
        what: str,
        flags: int = 0,
        since: int | None = None,
        limit: Option | None = RECEIVE_TIMEOUT,
    ) -> None:
        """Block until `is_over()`. The timeout runs from tick `since`, or from now.

        The option `limit` counts only if Python has no timeout, since that makes it non-blocking.
        """
        thread = state.thread
        if thread is not None:
            thread.offer_preemption()
        if is_over():
            return
        seconds = 0 if flags & socket.MSG_DONTWAIT or thread is None else self.timeout
        left = self._seconds_in(limit) if seconds is None else seconds
        if left and since is not None:
            left -= (thread.scheduler.tick - since) / 1000
        assert self.endpoint is not None
        if not (thread and thread.wait(is_over, self.endpoint.watchers, left, what)):
            raise TimeoutError("timed out") if seconds else error(errno.EAGAIN)

    def _seconds_in(self, limit: Option | None) -> float | None:
        if not (limit and isinstance(value := self.options.get(limit), bytes)):
            return None
        seconds, microseconds = TIMEVAL.unpack_from(value)
        return seconds + microseconds / 1e6 or None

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
        self.set_option((level, option), value)

    def getsockopt(self, level: int, option: int, length: int = 0) -> Any:
        value = self.get_option((level, option))
        if isinstance(value, int):
            return struct.pack("i", value) if length else int(value)
        return value[:length] if length else as_number(value)

    def get_inheritable(self) -> bool:
        return False

    def set_inheritable(self, inheritable: bool) -> None:
        pass

    # Addresses

    def bind(self, address: Any) -> None:
        self._check_family()
        self.bind_to(address[0], address[1])

    def getsockname(self) -> Any:
        return "" if self.family == socket.AF_UNIX else self.local_address()

    def getpeername(self) -> Any:
        return "" if self.family == socket.AF_UNIX else self.peer_address()

    # Connections

    def listen(self, backlog: int = 128) -> None:
        self._check_family()
        self.start_listening(backlog)

    def _accept(self) -> tuple[int, Address]:
        listener = self.listener()
        self._wait(listener.is_readable, "a connection")
        if listener.closed:
            raise error(errno.EINVAL)
        accepted = Socket(self._table, self.family, self.kind, self.proto)
        accepted.adopt(connection := listener.inbox.popleft())
        return accepted.number, connection.remote

    def connect(self, address: Any) -> None:
        self._check_family()
        connection = self.start_connecting(address[0], address[1])
        if connection is None:
            return
        if self.timeout == 0:
            raise error(errno.EINPROGRESS)
        try:
            self._wait(lambda: not connection.connecting, "a connection", limit=SEND_TIMEOUT)
        except BlockingIOError:
            raise error(errno.EINPROGRESS) from None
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

    def release(self) -> None:
        self.users -= 1
        if self.users:
            return
        del self._table[self.number]
        if self.endpoint is not None:
            self.endpoint.close()

    # Data

    def send(self, data: Any, flags: int = 0) -> int:
        """With no timeout it waits until all is sent, as send(2) does."""
        is_blocking = self.timeout is None and not flags & socket.MSG_DONTWAIT
        return self._send(data, flags, is_blocking, self._table.scheduler.tick)

    def sendall(self, data: Any, flags: int = 0) -> None:
        """Python's timeout is for the whole call, and SO_SNDTIMEO for each send(2) in it."""
        view, since = memoryview(data).cast("B"), self._table.scheduler.tick
        while view := view[self._send(view, flags, True, since) :]:
            since = self._table.scheduler.tick

    def _send(self, data: Any, flags: int, is_whole: bool, since: int) -> int:
        view = memoryview(data).cast("B")
        if self.kind == socket.SOCK_DGRAM:
            if (peer := self.datagram_port().peer) is None:
                raise error(errno.EDESTADDRREQ)
            return self.sendto(view, peer)
        connection = self.connection_to_write()
        sent, thread = 0, state.thread
        if thread is not None:
            thread.process.signals.offer_sigterm(thread)
        while True:
            try:
                self.wait_for_room(flags, since, SEND_TIMEOUT)
            except BlockingIOError:
                if sent:
                    return sent
                raise
            sent += connection.write(view[sent:])
            if thread is not None:
                thread.take_interruption()
            if sent == len(view) or not is_whole:
                return sent

    def wait_for_room(
        self, flags: int = 0, since: int | None = None, limit: Option | None = None
    ) -> None:
        self._wait(self.is_writable, "room to send", flags, since, limit)

    def wait_for_data(self) -> None:
        """Wait as `ssl` does, which tries again each time that SO_RCVTIMEO runs out."""
        self._wait(self.connection().is_readable, "data", limit=None)

    def sendmsg(
        self, buffers: Any, ancillary: Any = (), flags: int = 0, address: Any = None
    ) -> int:
        data = b"".join(buffers)
        return self.send(data, flags) if address is None else self.sendto(data, address)

    def sendto(self, data: Any, *rest: Any) -> int:
        if self.kind != socket.SOCK_DGRAM:
            return self.send(data)
        self.datagram_port().send(payload := bytes(memoryview(data)), rest[-1])
        return len(payload)

    def recvfrom(self, size: int, flags: int = 0) -> tuple[bytes, Any]:
        if self.kind != socket.SOCK_DGRAM:
            return self.recv(size, flags), None
        port = self.datagram_port()
        self._wait(self.is_readable, "a datagram", flags)
        data, source = port.read(bool(flags & socket.MSG_PEEK))
        return data[:size], source

    def recv(self, size: int, flags: int = 0) -> bytes:
        if self.kind == socket.SOCK_DGRAM:
            return self.recvfrom(size, flags)[0]
        connection, data, since = self.connection(), b"", self._table.scheduler.tick
        while len(data) < size:
            try:
                self._wait(connection.is_readable, "data", flags, since)
            except (BlockingIOError, TimeoutError):
                if not data:
                    raise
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
    """The virtual socket behind a `socket.socket`, or None if that is a real one."""
    return _by_object.get(id(sock))


def socket_over(table: Sockets, endpoint: AnyEndpoint) -> socket.socket:
    """Make the socket that a transport shows. Closing it leaves the endpoint open."""
    kind = socket.SOCK_DGRAM if isinstance(endpoint, DatagramPort) else socket.SOCK_STREAM
    inner = Socket(table, socket.AF_INET, kind)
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
            thread.process.sockets, socket.AF_INET if family == -1 else family, kind, max(proto, 0)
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
    for end in thread.process.stack.pair():
        found.append(socket.socket(socket.AF_UNIX))
        _by_object[id(found[-1])].adopt(end)
    return tuple(found)


def _duplicate(thread: Thread, number: int) -> int:
    if number not in thread.process.sockets:
        raise error(errno.EBADF)
    thread.process.sockets[number].users += 1
    return number


def _by_address(thread: Thread, host: str) -> tuple[str, list[str], list[str]]:
    resolver = thread.process.stack.resolver
    return resolver.role_at(host), [], [resolver.ip(host)]


def _getaddrinfo(
    thread: Thread,
    host: Any,
    port: Any,
    family: int = 0,
    type: int = 0,
    proto: int = 0,
    flags: int = 0,
) -> list[Any]:
    kind = type or socket.SOCK_STREAM
    proto = socket.IPPROTO_TCP if kind == socket.SOCK_STREAM else socket.IPPROTO_UDP
    if isinstance(port, str) and not port.isdigit():
        port = socket.getservbyname(port)
    address = thread.process.stack.resolver.address(host, port)
    if host in ("127.0.0.1", "0.0.0.0"):
        address = (host, address[1])
    return [(socket.AF_INET, socket.SocketKind(kind), proto, "", address)]


def _getnameinfo(thread: Thread, address: Address, flags: int) -> tuple[str, str]:
    return thread.process.stack.resolver.role_at(address[0]), str(address[1])


_TRAFFIC = """
_accept bind connect connect_ex listen recv recv_into recvfrom recvfrom_into recvmsg send sendall
sendmsg sendto
""".split()
_OTHERS = """
fileno get_inheritable getblocking getpeername getsockname getsockopt gettimeout set_inheritable
setblocking setsockopt settimeout shutdown
""".split()
_LOOKUPS: dict[str, Callable[..., Any]] = {
    "getaddrinfo": _getaddrinfo,
    "gethostbyname": lambda thread, host: thread.process.stack.resolver.ip(host),
    "gethostbyname_ex": _by_address,
    "gethostbyaddr": _by_address,
    "gethostname": lambda thread: thread.process.name,
    "getnameinfo": _getnameinfo,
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
