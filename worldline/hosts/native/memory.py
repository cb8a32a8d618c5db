"""Reads and writes the memory of a stopped process."""

from __future__ import annotations

import errno
import os
import struct
from typing import Any

from worldline.kernel.tcp.endpoint import error

_PAGE = 4096
_VECTOR = struct.Struct("QQ")
MAX_VECTORS = 1024  # IOV_MAX

Span = tuple[int, int]  # An address and a size.


class Memory:
    """One address space. A bad address raises EFAULT, as in the kernel."""

    def __init__(self, pid: int, has_stub: bool = False) -> None:
        self._descriptor = os.open(f"/proc/{pid}/mem", os.O_RDWR)
        self.has_stub = has_stub  # Whether the supervisor has mapped its own pages.

    def move_to(self, pid: int) -> None:
        """Stand for the memory of a copy of the process."""
        old, self._descriptor = self._descriptor, os.open(f"/proc/{pid}/mem", os.O_RDWR)
        os.close(old)

    def __del__(self) -> None:
        if hasattr(self, "_descriptor"):
            os.close(self._descriptor)

    def read(self, address: int, size: int) -> bytes:
        if len(data := self._read_some(address, size)) < size:
            raise error(errno.EFAULT)
        return data

    def _read_some(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self._descriptor, size, address) if size else b""
        except (OSError, OverflowError):
            raise error(errno.EFAULT) from None

    def write(self, address: int, data: bytes) -> None:
        try:
            if not data or os.pwrite(self._descriptor, data, address) == len(data):
                return
        except (OSError, OverflowError):
            pass
        raise error(errno.EFAULT)

    def unpack(self, layout: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(address, struct.calcsize(layout)))

    def pack(self, layout: str, address: int, *values: int | bytes) -> None:
        """A null address is a result that the caller does not want."""
        if address:
            self.write(address, struct.pack(layout, *values))

    def text(self, address: int) -> str:
        data = self._read_some(address, 256)
        if b"\0" not in data and b"\0" not in (data := self._read_some(address, _PAGE)):
            raise error(errno.ENAMETOOLONG)
        return os.fsdecode(data[: data.index(b"\0")])

    def spans(self, address: int, count: int) -> list[Span]:
        """An array of `struct iovec`."""
        if not 0 <= count <= MAX_VECTORS:
            raise error(errno.EINVAL)
        return [*_VECTOR.iter_unpack(self.read(address, count * _VECTOR.size))]

    def gather(self, spans: list[Span]) -> bytes:
        return b"".join([self.read(address, size) for address, size in spans])

    def scatter(self, spans: list[Span], data: bytes) -> None:
        done = 0
        for address, size in spans:
            self.write(address, data[done : done + size])
            done += size
