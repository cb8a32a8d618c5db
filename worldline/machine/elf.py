"""The shared libraries that are loaded, and the slots through which they call other libraries.

The layouts are those of elf(5) and dl_iterate_phdr(3), for 64-bit Linux.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
from collections.abc import Collection
from typing import Any, NamedTuple

_LOAD, _DYNAMIC = 1, 2
_STRINGS, _STRINGS_SIZE, _SYMBOLS = 5, 10, 6
_RELOCATIONS = ((23, 2), (7, 8))  # Each table's tag and that of its size: calls, then data.
_BINDINGS = (6, 7, 1025, 1026)  # GLOB_DAT and JUMP_SLOT, on x86-64 and on AArch64.
_INFO = struct.Struct("QQQHQ")  # Base, name, program headers, their number, and loads so far.
_Visitor = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
_libc = ctypes.PyDLL(None)


class Library(NamedTuple):
    path: str
    base: int
    headers: bytes

    def _segments(self, kind: int) -> list[tuple[int, int]]:
        rows = struct.iter_unpack("IIQQQQQQ", self.headers)
        return [(self.base + row[3], row[6]) for row in rows if row[0] == kind]

    def holds(self, address: int) -> bool:
        return any(start <= address < start + size for start, size in self._segments(_LOAD))

    def slots(self, hints: Collection[bytes], wanted: Collection[str]) -> dict[str, list[int]]:
        """Where it keeps each wanted function's address. Empty if it names none of `hints`."""
        tags: dict[int, int] = {}
        for start, size in self._segments(_DYNAMIC):
            tags.update(struct.iter_unpack("qQ", ctypes.string_at(start, size)))

        def table(tag: int) -> int:
            # glibc has already added the base to each address, and other C libraries have not.
            return tags[tag] + self.base if tags[tag] < self.base else tags[tag]

        strings = ctypes.string_at(table(_STRINGS), tags[_STRINGS_SIZE]) if tags else b""
        found: dict[str, list[int]] = {}
        for tag, size_tag in _RELOCATIONS if any(hint + b"\0" in strings for hint in hints) else ():
            rows = ctypes.string_at(table(tag), tags[size_tag]) if tag in tags else b""
            for offset, kind, symbol, _ in struct.iter_unpack("QIIq", rows):
                if kind in _BINDINGS:
                    start = ctypes.c_uint32.from_address(table(_SYMBOLS) + 24 * symbol).value
                    name = strings[start : strings.index(0, start)].decode()
                    if name in wanted:
                        found.setdefault(name, []).append(self.base + offset)
        return found


def _visit(each: Any) -> None:
    def visitor(info: int, size: int, data: int) -> int:
        return int(each(*_INFO.unpack(ctypes.string_at(info, _INFO.size))) or 0)

    _libc.dl_iterate_phdr(_Visitor(visitor), None)


def loads() -> int:
    """How many libraries have ever been loaded."""
    found: list[int] = []
    _visit(lambda *info: not found.append(info[-1]))  # type: ignore[func-returns-value]
    return found[0]


def libraries() -> list[Library]:
    found: list[Library] = []

    def each(base: int, name: int, headers: int, count: int, _: int) -> None:
        path = os.fsdecode(ctypes.string_at(name))
        found.append(Library(path, base, ctypes.string_at(headers, 56 * count)))

    _visit(each)
    return found


def make_writable(address: int) -> None:
    page = ctypes.c_void_p(address - address % mmap.PAGESIZE)
    _libc.mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), mmap.PROT_READ | mmap.PROT_WRITE)
