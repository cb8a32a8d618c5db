"""The calls on sockets. A machine has IPv4 and Unix sockets, and no real one is ever used."""

from __future__ import annotations

import errno
import os
import socket
import stat
import struct
from collections.abc import Hashable, Iterator
from functools import partial
from select import POLLIN, POLLOUT

from worldline.hosts.native.calls.paths import AT_CWD, changing, real_path
from worldline.hosts.native.calls.table import Int, answers
from worldline.hosts.native.calls.transfers import blocking, write_all
from worldline.hosts.native.descriptions import Description
from worldline.hosts.native.interfaces import RouteSocket
from worldline.hosts.native.memory import Span
from worldline.hosts.native.real_files import RealFile
from worldline.hosts.native.sockets import InternetSocket, Message, Socket
from worldline.hosts.native.system_files import USER_ID
from worldline.hosts.native.tasks import Thread, Tree
from worldline.hosts.native.unix_sockets import UnixSocket
from worldline.kernel.tcp.endpoint import error
from worldline.model.errors import UNKNOWN_CALL, Mistake

_FLAGS = socket.SOCK_NONBLOCK | socket.SOCK_CLOEXEC
_HEADER = "QI4xQQQQ"  # `struct msghdr`: an address, vectors, and control data, each with its size.
_NAME_SIZE_AT, _CONTROL_SIZE_AT, _FLAGS_AT, _COUNT_AT, _MANY_HEADER_BYTES = 8, 40, 48, 56, 64
_CONTROL = struct.Struct("Qii")
_CLOSES_AT_EXEC, _ERROR_QUEUE = 0x40000000, 0x2000


def _locate(tree: Tree, address: bytes, makes: bool) -> Hashable:
    """A socket with a path is known by its file, which must be on the command's own disk."""
    thread, name = tree.running, address[2:]
    if name.startswith(b"\0") or not name:
        return name
    path = os.fsdecode(name.partition(b"\0")[0])
    if makes and os.path.lexists(real_path(thread, AT_CWD, path)):
        raise error(errno.EADDRINUSE)
    if makes:
        with changing(thread, AT_CWD, path) as real:
            os.mknod(real, stat.S_IFSOCK | 0o755)
    real = real_path(thread, AT_CWD, path)
    if not (tree.disk.is_private(real) or tree.disk.is_shared(real)):
        raise error(errno.ENOENT)
    return tree.disk.untracked(os.stat(real)).st_ino


def _new(thread: Thread, family: int, kind: int) -> Socket:
    tree = thread.tree
    if family == socket.AF_UNIX:
        identity = struct.pack("iII", thread.process.pid, USER_ID, USER_ID)
        return UnixSocket(kind, tree.unix_sockets, partial(_locate, tree), identity)
    if family != socket.AF_INET:
        raise tree.refusal(
            errno.EAFNOSUPPORT,
            "IPv6" if family == socket.AF_INET6 else f"socket of family {family}",
        )
    if kind not in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
        raise error(errno.EPERM)
    return InternetSocket(thread.machine.stack, kind)


def _hold(thread: Thread, new: Description, flags: int) -> int:
    return thread.hold(new, flags, is_socket=True)


def _socket(thread: Thread, descriptor: int) -> Socket:
    return thread.described(descriptor, Socket, errno.ENOTSOCK)


def _give(thread: Thread, value: bytes, address: int, size_address: int) -> None:
    """As much as there is room for, and its whole size."""
    if address:
        thread.memory.write(address, value[: thread.memory.unpack("I", size_address)[0]])
        thread.memory.pack("I", size_address, len(value))


@answers("socket")
def new_socket(thread: Thread, family: Int, kind: Int, protocol: Int) -> int:
    if (family, protocol) == (socket.AF_NETLINK, socket.NETLINK_ROUTE):
        return _hold(thread, RouteSocket(thread.machine, thread.process.pid), kind)
    if family == socket.AF_INET and protocol not in (0, socket.IPPROTO_TCP, socket.IPPROTO_UDP):
        return -errno.EPROTONOSUPPORT
    return _hold(thread, _new(thread, family, kind & ~_FLAGS), kind)


@answers("socketpair")
def socketpair(thread: Thread, family: Int, kind: Int, protocol: Int, address: int) -> int:
    one, other = (_new(thread, family, kind & ~_FLAGS) for _ in range(2))
    if not (isinstance(one, UnixSocket) and isinstance(other, UnixSocket)):
        return -errno.EOPNOTSUPP
    one.join(other)
    thread.memory.pack("ii", address, _hold(thread, one, kind), _hold(thread, other, kind))
    return 0


@answers("bind")
def bind(thread: Thread, descriptor: Int, address: int, size: Int) -> int:
    _socket(thread, descriptor).bind(thread.memory.read(address, size))
    return 0


@answers("listen")
def listen(thread: Thread, descriptor: Int, backlog: Int) -> int:
    _socket(thread, descriptor).listen(backlog)
    return 0


@answers("accept4")
def accept4(thread: Thread, descriptor: Int, address: int, size: int, flags: Int) -> int:
    listener = _socket(thread, descriptor)
    accepted = blocking(thread, listener, POLLIN, listener.accept)
    _give(thread, accepted.origin(), address, size)
    return _hold(thread, accepted, flags)


@answers("accept")
def accept(thread: Thread, descriptor: Int, address: int, size: int) -> int:
    return accept4(thread, descriptor, address, size, 0)


@answers("connect")
def connect(thread: Thread, descriptor: Int, address: int, size: Int) -> int:
    own, to = _socket(thread, descriptor), thread.memory.read(address, size)
    try:
        own.connect(to)
    except BlockingIOError:
        deadline = thread.machine.deadline(own.timeout_ns(POLLOUT))
        if own.is_nonblocking or not thread.wait(lambda: own.poll() & POLLOUT, [own], deadline):
            raise
        own.connect(to)
    return 0


@answers("shutdown")
def shutdown(thread: Thread, descriptor: Int, how: Int) -> int:
    _socket(thread, descriptor).shutdown(how)
    return 0


@answers("getsockname")
def getsockname(thread: Thread, descriptor: Int, address: int, size: int) -> int:
    _give(thread, _socket(thread, descriptor).own_address(), address, size)
    return 0


@answers("getpeername")
def getpeername(thread: Thread, descriptor: Int, address: int, size: int) -> int:
    _give(thread, _socket(thread, descriptor).peer_address(), address, size)
    return 0


@answers("setsockopt")
def setsockopt(thread: Thread, descriptor: Int, level: Int, name: Int, at: int, size: Int) -> int:
    _socket(thread, descriptor).set_option((level, name), thread.memory.read(at, size))
    return 0


@answers("getsockopt")
def getsockopt(thread: Thread, descriptor: Int, level: Int, name: Int, at: int, size: int) -> int:
    own = _socket(thread, descriptor)
    is_family = (level, name) == (socket.SOL_SOCKET, socket.SO_DOMAIN)
    value = own.family if is_family else own.get_option((level, name))
    data = struct.pack("i", value) if isinstance(value, int) else value
    _give(thread, data[: thread.memory.unpack("I", size)[0]], at, size)
    return 0


# Sending and receiving


def _send(thread: Thread, own: Socket, message: Message, to: bytes, flags: int) -> int:
    def write(rest: bytes) -> int:
        return own.send(message if len(rest) == len(message.data) else Message(rest), to)

    may_wait, may_signal = not flags & socket.MSG_DONTWAIT, not flags & socket.MSG_NOSIGNAL
    return write_all(thread, own, message.data, write, may_wait, may_signal)


def _receive(thread: Thread, own: Socket, spans: list[Span], flags: int) -> tuple[Message, int]:
    """Gives the message and the call's result."""
    if flags & (socket.MSG_OOB | _ERROR_QUEUE):
        raise error(errno.EINVAL if flags & socket.MSG_OOB else errno.EAGAIN)
    size, peeks = sum(size for _, size in spans), bool(flags & socket.MSG_PEEK)
    may_wait = not flags & socket.MSG_DONTWAIT
    message = part = blocking(thread, own, POLLIN, partial(own.receive, size, peeks), may_wait)
    wants_all = flags & socket.MSG_WAITALL and own.kind == socket.SOCK_STREAM and not peeks
    while wants_all and part.data and len(message.data) < size and not own.is_nonblocking:
        part = blocking(thread, own, POLLIN, partial(own.receive, size - len(message.data)))
        message = message._replace(data=message.data + part.data, files=message.files + part.files)
    thread.memory.scatter(spans, message.data)
    return message, len(message.data) if flags & socket.MSG_TRUNC else min(size, len(message.data))


@answers("sendto")
def sendto(
    thread: Thread, descriptor: Int, address: int, size: int, flags: Int, to: int, to_size: Int
) -> int:
    own, read = _socket(thread, descriptor), thread.memory.read
    return _send(thread, own, Message(read(address, size)), read(to, to_size) if to else b"", flags)


@answers("recvfrom")
def recvfrom(
    thread: Thread, descriptor: Int, address: int, size: int, flags: Int, source: int, room: int
) -> int:
    message, count = _receive(thread, _socket(thread, descriptor), [(address, size)], flags)
    _give(thread, message.source, source, room)
    for file in message.files:
        file.release()
    return count


def _passed_files(thread: Thread, control: bytes) -> Iterator[Description]:
    while len(control) >= _CONTROL.size:
        size, level, kind = _CONTROL.unpack_from(control)
        if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
            for (descriptor,) in struct.iter_unpack("i", control[_CONTROL.size : size]):
                if (file := thread.table.get(descriptor)) is None or isinstance(file, RealFile):
                    reason = "passed an open file over a socket, where a world can pass only a"
                    raise Mistake(
                        UNKNOWN_CALL, f"{thread.process.program} {reason} pipe or a socket."
                    )
                yield file
        control = control[max(_CONTROL.size, size + -size % 8) :]


@answers("sendmsg")
def sendmsg(thread: Thread, descriptor: Int, header: int, flags: Int) -> int:
    own, memory = _socket(thread, descriptor), thread.memory
    to, to_size, vectors, count, control, control_size = memory.unpack(_HEADER, header)
    files = tuple(_passed_files(thread, memory.read(control, control_size)))
    message = Message(memory.gather(memory.spans(vectors, count)), files=files)
    return _send(thread, own, message, memory.read(to, to_size) if to else b"", flags)


@answers("recvmsg")
def recvmsg(thread: Thread, descriptor: Int, header: int, flags: Int) -> int:
    own, memory = _socket(thread, descriptor), thread.memory
    source, _, vectors, count, control, room = memory.unpack(_HEADER, header)
    message, result = _receive(thread, own, spans := memory.spans(vectors, count), flags)
    _give(thread, message.source, source, header + _NAME_SIZE_AT)
    held, closing = [], os.O_CLOEXEC if flags & _CLOSES_AT_EXEC else 0
    for file in message.files[: max(0, room - _CONTROL.size) // 4]:
        own_flags = closing | (os.O_NONBLOCK if file.is_nonblocking else 0)
        held.append(thread.hold(file, own_flags, isinstance(file, Socket)))
    for file in message.files:
        file.release()
    size = _CONTROL.size + 4 * len(held) if held else 0
    if held:
        memory.pack(f"Qii{len(held)}i", control, size, socket.SOL_SOCKET, socket.SCM_RIGHTS, *held)
    lost = socket.MSG_TRUNC if len(message.data) > sum(size for _, size in spans) else 0
    lost |= socket.MSG_CTRUNC if len(held) < len(message.files) else 0
    memory.pack("Q", header + _CONTROL_SIZE_AT, min(room, size + -size % 8))
    memory.pack("i", header + _FLAGS_AT, lost)
    return result


@answers("sendmmsg")
def sendmmsg(thread: Thread, descriptor: Int, headers: int, count: Int, flags: Int) -> int:
    for header in range(headers, headers + count * _MANY_HEADER_BYTES, _MANY_HEADER_BYTES):
        thread.memory.pack("I", header + _COUNT_AT, sendmsg(thread, descriptor, header, flags))
    return count


@answers("recvmmsg")
def recvmmsg(thread: Thread, descriptor: Int, headers: int, count: Int, flags: Int) -> int:
    """It gives one message at a time."""
    thread.memory.pack("I", headers + _COUNT_AT, recvmsg(thread, descriptor, headers, flags))
    return 1
