"""A socket that holds only addresses. Libraries set options on one, and hand it to the loop."""

from __future__ import annotations

import socket
from typing import Any

from worldline.machine.loop import unsupported

Address = tuple[str, int]
NO_DESCRIPTOR = 1 << 30  # It looks open, and is above any real one.


class VirtualSocket:
    def __init__(
        self, family: int = -1, type: int = -1, proto: int = -1, fileno: Any = None
    ) -> None:
        self.family = socket.AF_INET if family == -1 else family
        self.type = socket.SOCK_STREAM if type == -1 else type
        self.proto = max(proto, 0)
        self.local: Address = ("0.0.0.0", 0)
        self.peer: Address | None = None
        self.stream: Any = None  # Set by loop.sock_connect.
        self._options: dict[tuple[int, int], Any] = {}
        if fileno is not None or self.family not in (socket.AF_INET, socket.AF_INET6):
            raise unsupported("a socket that is not TCP or UDP")

    def setsockopt(self, level: int, option: int, value: Any, *_: Any) -> None:
        self._options[level, option] = value

    def getsockopt(self, level: int, option: int, *_: Any) -> Any:
        return self._options.get((level, option), 0)

    def bind(self, address: Address) -> None:
        self.local = address[:2]

    def getsockname(self) -> Address:
        return self.local

    def getpeername(self) -> Address:
        if self.peer is None:
            raise OSError("not connected")
        return self.peer

    def fileno(self) -> int:
        return -1 if self.stream is not None and self.stream.is_closing() else NO_DESCRIPTOR

    def gettimeout(self) -> float:
        return 0.0

    def _nothing(self, *_: Any) -> None:
        pass

    setblocking = settimeout = listen = set_inheritable = _nothing

    def close(self) -> None:
        if self.stream is not None and self.stream.get_protocol() is None:
            self.stream.close()

    def __enter__(self) -> VirtualSocket:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or (
            not hasattr(socket.SocketType, name) and name not in ("accept", "makefile")
        ):
            raise AttributeError(name)
        raise unsupported(f"socket.{name}", "Use asyncio's streams or transports")
