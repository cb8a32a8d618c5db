"""Connects a C library that opens its own sockets and waits with poll(2) to the world, on Linux.

Its calls to the C library are pointed here. One that starts threads or an event queue of its own
is left alone, and `guard.py` refuses it.
"""

from __future__ import annotations

import _ctypes
import _imp
import _ssl
import ctypes
import errno
import fcntl
import os
import socket
import struct
import sys
from collections.abc import Callable
from ctypes import c_int, c_long, c_size_t, c_ssize_t, c_uint, c_void_p, memmove, string_at
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

from worldline.kernel.tcp.endpoint import error
from worldline.machine import elf, polling
from worldline.machine.ambient import state
from worldline.machine.clock import EPOCH_SECONDS
from worldline.machine.native import Change, Redirect, keep_forever, original
from worldline.machine.sockets import FIRST_DESCRIPTOR, Socket
from worldline.machine.threads import Thread
from worldline.model.sources import is_engine_file

_libc = ctypes.CDLL(None, use_errno=True)
_RUNS_BY_ITSELF = ("pthread_create", "epoll_create", "epoll_create1")
_POLLED = struct.Struct("ihh")
_REAL: Any = object()  # A replacement returns this to have the real function called.
_replacements: dict[str, int] = {}  # The address of each replacement, by the function's name.
_tls_clocks: dict[str, int] = {}  # The same for `ssl`'s libssl, which puts the time in tickets.


def _replaces(
    names: str, result: Any, *arguments: Any, table: dict[str, int] = _replacements
) -> Callable[[Any], None]:
    def register(virtual: Callable[..., Any]) -> None:
        for name in names.split():
            if hasattr(_libc, name):
                signature = ctypes.CFUNCTYPE(result, *arguments, use_errno=True)
                keep_forever(callback := signature(_guarded(signature((name, _libc)), virtual)))
                table[name] = ctypes.cast(callback, c_void_p).value or 0

    return register


def _guarded(real: Any, virtual: Callable[..., Any]) -> Callable[..., Any]:
    """No exception can pass through C, so each becomes an errno."""

    def call(*args: Any) -> Any:
        if (thread := state.thread) is None:
            return real(*args)
        was_in_c, thread.in_sqlite = thread.in_sqlite, True  # No signal handler may run here.
        try:
            result = virtual(thread, *args)
            return real(*args) if result is _REAL else result or 0
        except OSError as failure:
            ctypes.set_errno(failure.errno or errno.EAGAIN)
        except BaseException as failure:
            if not thread.scheduler.unwinding:
                thread.scheduler.errors.append(failure)
            ctypes.set_errno(errno.EIO)
        finally:
            thread.in_sqlite = was_in_c
        return -1

    return call


def _on_socket(names: str, result: Any, *arguments: Any) -> Callable[[Any], None]:
    def register(virtual: Callable[..., Any]) -> None:
        @_replaces(names, result, c_int, *arguments)
        def call(thread: Thread, number: int, *args: Any) -> Any:
            if number < FIRST_DESCRIPTOR:
                return _REAL
            if number not in thread.process.sockets:
                raise error(errno.EBADF)
            return virtual(thread.process.sockets[number], *args)

    return register


def _copy_out(data: bytes, out: int, size: int) -> None:
    room = c_uint.from_address(size)
    memmove(out, data, min(len(data), room.value))
    room.value = len(data)


def _packed(address: Any) -> bytes:
    port, host = address[1].to_bytes(2), socket.inet_aton(address[0])
    return struct.pack("H2s4s8x", socket.AF_INET, port, host)


@_replaces("getaddrinfo", c_int, ctypes.c_char_p, c_void_p, c_void_p, c_void_p)
def _getaddrinfo(thread: Thread, host: bytes | None, *rest: int) -> int:
    """Pass the real function a numeric address, so that it makes no DNS query."""
    try:
        address = thread.process.stack.resolver.ip(host)
    except socket.gaierror:
        return socket.EAI_NONAME
    return int(_libc.getaddrinfo(address.encode(), *map(c_void_p, rest)))


@_replaces("socket", c_int, c_int, c_int, c_int)
def _socket(thread: Thread, family: int, kind: int, proto: int) -> Any:
    if family not in (socket.AF_INET, socket.AF_INET6):
        return _REAL
    made = Socket(thread.process.sockets, family, kind & 0xF, proto)
    made.timeout = 0.0 if kind & os.O_NONBLOCK else None
    return made.number


@_on_socket("connect", c_int, c_void_p, c_uint)
def _connect(sock: Socket, address: int, size: int) -> None:
    raw = string_at(address, size)
    host = raw[4:8] if sock.family == socket.AF_INET else raw[8:24]
    try:
        sock.connect((socket.inet_ntop(sock.family, host), int.from_bytes(raw[2:4])))
    except socket.gaierror:
        raise error(errno.ENETUNREACH) from None


@_on_socket("send", c_ssize_t, c_void_p, c_size_t, c_int)
def _send(sock: Socket, data: int, size: int, flags: int) -> int:
    return sock.send(string_at(data, size), flags)


@_on_socket("recv", c_ssize_t, c_void_p, c_size_t, c_int)
def _recv(sock: Socket, out: int, size: int, flags: int) -> int:
    memmove(out, data := sock.recv(size, flags), len(data))
    return len(data)


@_on_socket("write", c_ssize_t, c_void_p, c_size_t)
def _write(sock: Socket, data: int, size: int) -> int:
    return sock.send(string_at(data, size))


@_on_socket("read", c_ssize_t, c_void_p, c_size_t)
def _read(sock: Socket, out: int, size: int) -> int:
    memmove(out, data := sock.recv(size), len(data))
    return len(data)


@_on_socket("setsockopt", c_int, c_int, c_int, c_void_p, c_uint)
def _setsockopt(sock: Socket, level: int, option: int, value: int, size: int) -> None:
    sock.setsockopt(level, option, string_at(value, size))


@_on_socket("getsockopt", c_int, c_int, c_int, c_void_p, c_void_p)
def _getsockopt(sock: Socket, level: int, option: int, out: int, size: int) -> None:
    _copy_out(sock.getsockopt(level, option, c_uint.from_address(size).value), out, size)


@_on_socket("getsockname", c_int, c_void_p, c_void_p)
def _getsockname(sock: Socket, out: int, size: int) -> None:
    _copy_out(_packed(sock.getsockname()), out, size)


@_on_socket("getpeername", c_int, c_void_p, c_void_p)
def _getpeername(sock: Socket, out: int, size: int) -> None:
    _copy_out(_packed(sock.getpeername()), out, size)


@_on_socket("fcntl fcntl64", c_int, c_int, c_long)
def _fcntl(sock: Socket, command: int, value: int) -> int:
    if command == fcntl.F_SETFL:
        sock.setblocking(not value & os.O_NONBLOCK)
    return os.O_NONBLOCK if command == fcntl.F_GETFL and not sock.getblocking() else 0


_on_socket("shutdown", c_int, c_int)(Socket.shutdown)
_on_socket("close", c_int)(Socket.release)


@_replaces("poll", c_int, c_void_p, c_size_t, c_int)
def _poll(thread: Thread, array: int, count: int, milliseconds: int) -> int:
    asked = list(_POLLED.iter_unpack(string_at(array, count * _POLLED.size))) if count else []
    wanted = {number: events for number, events, _ in asked if number >= 0}
    found = dict(polling.poll(thread, wanted, None if milliseconds < 0 else milliseconds / 1000))
    answer = b"".join(
        _POLLED.pack(number, events, found.get(number, 0)) for number, events, _ in asked
    )
    memmove(array, answer, len(answer))
    return len(found)


@_replaces("clock_gettime", c_int, c_int, c_void_p)
def _clock_gettime(thread: Thread, clock: int, out: int) -> None:
    now = thread.process.nanoseconds("monotonic" if clock else "time")
    memmove(out, struct.pack("qq", *divmod(now, 10**9)), 16)


@_replaces("gettimeofday", c_int, c_void_p, c_void_p)
def _gettimeofday(thread: Thread, out: int, zone: int) -> None:
    memmove(out, struct.pack("qq", *divmod(thread.process.nanoseconds("time") // 1000, 10**6)), 16)


@_replaces("time", c_long, c_void_p)
def _time(thread: Thread, out: int | None) -> int:
    now = int(thread.process.nanoseconds("time") // 10**9)
    if out:
        c_long.from_address(out).value = now
    return now


@_replaces("time", c_long, c_void_p, table=_tls_clocks)
def _time_for_tls(thread: Thread, out: int | None) -> int:
    """Unlike a read of the program's own, it takes no time and is no site."""
    now: int = EPOCH_SECONDS + thread.scheduler.clock.elapsed_ns() // 10**9
    if out:
        c_long.from_address(out).value = now
    return now


@_replaces("gettimeofday", c_int, c_void_p, c_void_p, table=_tls_clocks)
def _gettimeofday_for_tls(thread: Thread, out: int, zone: int) -> None:
    now = EPOCH_SECONDS * 10**6 + thread.scheduler.clock.elapsed_ns() // 1000
    memmove(out, struct.pack("qq", *divmod(now, 10**6)), 16)


@_replaces("getpid", c_int)
def _getpid(thread: Thread) -> int:
    """A driver that saw its real pid change in a fork would abandon its connections."""
    return int(thread.process.pid)


def _addresses_in_python_itself() -> dict[str, int]:
    """A function in each library that Python's own modules use. Those are patched in Python."""
    tls = ctypes.CDLL(getattr(_ssl, "__file__", None))
    homes = {"poll": _libc, "Py_Initialize": ctypes.pythonapi, "SSL_new": tls, "BIO_new": tls}
    found = {name: getattr(home, name) for name, home in homes.items() if hasattr(home, name)}
    return {name: ctypes.cast(function, c_void_p).value or 0 for name, function in found.items()}


class _Slots:
    def __init__(self) -> None:
        self._loads, self._seen = 0, set[Any]()
        self._slots: list[tuple[Any, int, int]] = []  # Each slot, its real value and ours.
        self._spared = _addresses_in_python_itself()

    def apply(self) -> None:
        if self._loads != (loads := elf.loads()):
            self._loads = loads
            for library in elf.libraries():
                if library not in self._seen:
                    self._seen.add(library)
                    self._add(library)
        for slot, _, ours in self._slots:
            slot.value = ours

    def _add(self, library: elf.Library) -> None:
        spared = [name for name, address in self._spared.items() if library.holds(address)]
        if spared == ["SSL_new"]:  # Certificates are checked in libcrypto, by the real date.
            self._redirect(library.slots((b"SSL_new",), _tls_clocks), _tls_clocks)
        if spared or is_engine_file(library.path):
            return
        found = library.slots((b"poll", b"getpid"), {*_replacements, *_RUNS_BY_ITSELF})
        if not found.keys().isdisjoint(_RUNS_BY_ITSELF):
            return
        if "poll" not in found:
            is_extension = library.path.endswith(tuple(EXTENSION_SUFFIXES[:-1]))
            found = {"getpid": found.get("getpid", []) if is_extension else []}
        self._redirect(found, _replacements)

    def _redirect(self, found: dict[str, list[int]], table: dict[str, int]) -> None:
        for name, addresses in found.items():
            for address in addresses:
                elf.make_writable(address)
                slot = c_size_t.from_address(address)
                self._slots.append((slot, slot.value, table[name]))

    def undo(self) -> None:
        for slot, real, _ in self._slots:
            slot.value = real


def changes() -> list[Change]:
    if sys.platform != "linux" or ctypes.sizeof(c_void_p) != 8:
        return []
    slots = _Slots()

    def loading(real: Any) -> Callable[..., Any]:
        def load(*args: Any) -> Any:
            loaded = real(*args)
            slots.apply()
            return loaded

        return load

    loaders = (_imp.create_dynamic, _ctypes.dlopen)
    return [slots, *(Redirect(loader, loading(original(loader))) for loader in loaders)]
