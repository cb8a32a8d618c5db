"""A vDSO of the supervisor's own, so that most reads of a clock do not stop the thread.

The first read of each clock in a step is a system call. Its handler then lends that clock: it puts
the time in a page that all the processes share, and the code here counts further reads there.
"""

from __future__ import annotations

import mmap
import struct
from pathlib import Path

from worldline.hosts.native.x86_64 import ELF_MACHINE, LENT_CLOCKS, clock_functions
from worldline.machine.clock import READ_NS

READS, MAX_READS, FIRST_CLOCK = 0, 1, 2  # The words of the page. A clock that is not lent is 0.
_NO_CLOCKS = memoryview(bytes(8 * LENT_CLOCKS)).cast("q")

_HEADER, _SEGMENT = struct.Struct("16sHHIQQQIHHHHHH"), struct.Struct("IIQQQQQQ")
_SYMBOL, _VERSION = struct.Struct("IBBHQQ"), struct.Struct("HHHHIIIII")
_SHARED_OBJECT, _LOADED, _DYNAMIC, _READ_AND_RUN, _GLOBAL_FUNCTION = 3, 1, 2, 5, 0x12
_HASHES, _NAMES, _SYMBOLS, _VERSIONS_USED, _VERSIONS = 4, 5, 6, 0x6FFFFFF0, 0x6FFFFFFC
_LINUX, _HASH_OF_LINUX = b"LINUX_2.6", 0x3AE75F6  # The version that programs ask for.
_PART_BYTES = 256
_CODE = 7 * _PART_BYTES


class ClockPage:
    def __init__(self, path: Path) -> None:
        self.path = str(path)
        with path.open("w+b") as file:
            file.truncate(mmap.PAGESIZE)
            self.words = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    def lend(self, clock: int, origin_ns: int) -> None:
        """`origin_ns` is what it would read had no read in this tick taken time."""
        if 0 <= clock < LENT_CLOCKS:
            self.words[FIRST_CLOCK + clock] = origin_ns

    def take_back(self) -> None:
        self.words[FIRST_CLOCK : FIRST_CLOCK + LENT_CLOCKS] = _NO_CLOCKS


def image(address: int, page: int) -> bytes:
    """An ELF file, to be put at `address`, with as much as a C library or Go reads. See vdso(7)."""
    code, functions = clock_functions(address + _CODE, page, READ_NS)
    names, symbols = b"\0" + _LINUX + b"\0", bytes(_SYMBOL.size)
    for name, offset in functions.items():
        symbols += _SYMBOL.pack(len(names), _GLOBAL_FUNCTION, 0, 1, _CODE + offset, 1)
        names += f"__vdso_{name}\0".encode()
    count = len(functions)
    tables = {
        # It has one bucket, whose chain goes from the last symbol to the first.
        _HASHES: struct.pack(f"{count + 4}I", 1, count + 1, count, 0, *range(count)),
        _NAMES: names,
        _SYMBOLS: symbols,
        _VERSIONS_USED: struct.pack(f"{count + 1}H", 0, *[2] * count),
        _VERSIONS: _VERSION.pack(1, 0, 2, 1, _HASH_OF_LINUX, 20, 0, 1, 0),
    }
    dynamic = b"".join(struct.pack("qQ", tag, n * _PART_BYTES) for n, tag in enumerate(tables, 2))
    sizes = _HEADER.size, _SEGMENT.size, 2, 0, 0, 0
    header = _HEADER.pack(
        b"\x7fELF\2\1\1", _SHARED_OBJECT, ELF_MACHINE, 1, 0, sizes[0], 0, 0, *sizes
    )
    header += _SEGMENT.pack(_LOADED, _READ_AND_RUN, 0, 0, 0, *[mmap.PAGESIZE] * 3)
    header += _SEGMENT.pack(_DYNAMIC, _READ_AND_RUN, *[_PART_BYTES] * 5, 8)
    parts = (header, dynamic, *tables.values())
    return b"".join(part.ljust(_PART_BYTES, b"\0") for part in parts) + code
