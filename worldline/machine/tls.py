"""TLS inside a process. OpenSSL reads and writes buffers in memory, even for an `SSLSocket`.

What comes out of such a buffer is noted with its plaintext, so that a connection knows it for
ciphertext, and a framer can read it.
"""

from __future__ import annotations

import ssl
import weakref
from collections.abc import Callable
from typing import Any

from worldline.kernel.tcp.system import RECOGNISED_BYTES
from worldline.machine.ambient import state
from worldline.machine.native import Attributes, Change
from worldline.machine.sockets import Socket, behind
from worldline.machine.threads import Thread, either

_READ_BYTES, _RECORD_BYTES = 1 << 16, 1 << 14


_real_read = ssl.MemoryBIO.read


def _write(native: Any, outgoing: Any, data: Any) -> Any:
    count = native.write(data)
    if (thread := state.thread) is not None:
        unsent = thread.process.unsent_plaintexts.setdefault(id(outgoing), bytearray())
        unsent += memoryview(data).cast("B")[:count]
    return count


def _read(thread: Thread, outgoing: Any, *size: int) -> bytes:
    if data := _real_read(outgoing, *size):
        plaintext = thread.process.unsent_plaintexts.pop(id(outgoing), b"")
        thread.process.plaintexts[data[:RECOGNISED_BYTES]] = bytes(plaintext)
    return data


class Session:
    """Stands in for the `_ssl._SSLSocket` of an `SSLSocket`."""

    def __init__(self, context: Any, inner: Socket, *arguments: Any, **options: Any) -> None:
        incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        native = context._wrap_bio(incoming, outgoing, *arguments, **options)
        vars(self).update(_inner=weakref.proxy(inner), _in=incoming, _out=outgoing, _native=native)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._native, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._native, name, value)

    def _drive(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        while True:
            try:
                return operation(*arguments)
            except ssl.SSLWantReadError:
                pass
            finally:
                if self._out.pending:
                    self._inner.connection().write(self._out.read(), whole=True)
            try:
                self._inner.wait_for_data()
                data = self._inner.recv(_READ_BYTES)
            except BlockingIOError:
                raise ssl.SSLWantReadError(
                    ssl.SSL_ERROR_WANT_READ, "The operation did not complete (read)"
                ) from None
            self._in.write(data) if data else self._in.write_eof()

    def do_handshake(self) -> None:
        self._drive(self._native.do_handshake)

    def read(self, *arguments: Any) -> Any:
        return self._drive(self._native.read, *arguments)

    def write(self, data: Any) -> Any:
        try:
            self._inner.wait_for_room()
        except BlockingIOError:
            raise ssl.SSLWantWriteError(
                ssl.SSL_ERROR_WANT_WRITE, "The operation did not complete (write)"
            ) from None
        fits = max(self._inner.connection_to_write().room(), _RECORD_BYTES)
        return self._drive(_write, self._native, self._out, memoryview(data).cast("B")[:fits])

    def pending(self) -> int:
        return int(self._native.pending() or self._in.pending)

    def shutdown(self) -> Any:
        self._drive(self._native.shutdown)
        return self._native.owner


def changes() -> list[Change]:
    real: Any = ssl.SSLContext._wrap_socket  # type: ignore[attr-defined]
    real_wrap_bio = ssl.SSLContext.wrap_bio

    def wrap(context: Any, sock: Any, *arguments: Any, **options: Any) -> Any:
        if (inner := behind(sock)) is None:
            return real(context, sock, *arguments, **options)
        return Session(context, inner, *arguments, **options)

    def wrap_bio(context: Any, incoming: Any, outgoing: Any, *args: Any, **options: Any) -> Any:
        made: Any = real_wrap_bio(context, incoming, outgoing, *args, **options)
        made._outgoing = outgoing
        return made

    def write(made: Any, data: Any) -> Any:
        return _write(made._sslobj, getattr(made, "_outgoing", None), data)

    return [
        Attributes(ssl.SSLContext, _wrap_socket=wrap, wrap_bio=wrap_bio),
        Attributes(ssl.SSLObject, write=write),
        Attributes(ssl.MemoryBIO, read=either(_real_read, _read)),
    ]
