"""`ssl.SSLSocket` over a virtual socket. OpenSSL reads and writes buffers in memory."""

from __future__ import annotations

import ssl
import weakref
from collections.abc import Callable
from typing import Any

from worldline.machine.native import Attributes, Change
from worldline.machine.sockets import Socket, behind

_READ_BYTES, _RECORD_BYTES = 1 << 16, 1 << 14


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

    def _carry(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        while True:
            try:
                return operation(*arguments)
            except ssl.SSLWantReadError:
                pass
            finally:
                if self._out.pending:
                    self._inner._connection().write(self._out.read(), encrypted=True, whole=True)
            try:
                data = self._inner.recv(_READ_BYTES)
            except BlockingIOError:
                raise ssl.SSLWantReadError(
                    ssl.SSL_ERROR_WANT_READ, "The operation did not complete (read)"
                ) from None
            self._in.write(data) if data else self._in.write_eof()

    def do_handshake(self) -> None:
        self._carry(self._native.do_handshake)

    def read(self, *arguments: Any) -> Any:
        return self._carry(self._native.read, *arguments)

    def write(self, data: Any) -> Any:
        try:
            self._inner.wait_for_room()
        except BlockingIOError:
            raise ssl.SSLWantWriteError(
                ssl.SSL_ERROR_WANT_WRITE, "The operation did not complete (write)"
            ) from None
        fits = max(self._inner.endpoint.room(), _RECORD_BYTES)
        return self._carry(self._native.write, memoryview(data).cast("B")[:fits])

    def pending(self) -> int:
        return int(self._native.pending() or self._in.pending)

    def shutdown(self) -> Any:
        self._carry(self._native.shutdown)
        return self._native.owner


def changes() -> list[Change]:
    real: Any = ssl.SSLContext._wrap_socket  # type: ignore[attr-defined]

    def wrap(context: Any, sock: Any, *arguments: Any, **options: Any) -> Any:
        if (inner := behind(sock)) is None:
            return real(context, sock, *arguments, **options)
        return Session(context, inner, *arguments, **options)

    return [Attributes(ssl.SSLContext, _wrap_socket=wrap)]
