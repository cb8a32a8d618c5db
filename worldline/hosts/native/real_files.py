"""Open files that Linux itself reads and writes."""

from __future__ import annotations

import fcntl
import os
import re
import struct
from typing import NamedTuple

from worldline.hosts.native.descriptions import Description
from worldline.machine.file_status import File

FLOCK, PROCESS_LOCK = "FLOCK", "POSIX"  # The third kind is an open file description's.
LOCKED_RANGE = struct.Struct("hh4xqqi4x")  # `struct flock`
_LOCK = re.compile(r"^lock:\s+\d+: (\w+) +ADVISORY +(\w+) .* (\d+) (\w+)$", re.M)


class RealFile(Description):
    """The supervisor holds its locks. A snapshot keeps the real one open, and would keep those."""

    def __init__(self, flags: int) -> None:
        super().__init__()
        self.flags = flags
        self.listing: list[tuple[bytes, int]] = []  # If it is a folder: each name, and its type.
        self.lock_holder: int | None = None  # The supervisor's own descriptor for the file.

    def open_for_locks(self, link: str) -> int:
        if self.lock_holder is None:
            self.lock_holder = os.open(link, self.flags & os.O_ACCMODE)
        return self.lock_holder

    def close(self) -> None:
        if self.lock_holder is not None:
            os.close(self.lock_holder)
        self.lock_holder = None


class DiskFile(RealFile):
    """One on the command's disk, of whose changes the supervisor takes note."""

    def __init__(self, file: File, flags: int) -> None:
        super().__init__(flags)
        self.file = file


class Lock(NamedTuple):
    kind: str
    is_exclusive: bool
    start: int
    size: int  # 0 is all that follows.

    def packed(self) -> bytes:
        how = fcntl.F_WRLCK if self.is_exclusive else fcntl.F_RDLCK
        return LOCKED_RANGE.pack(how, os.SEEK_SET, self.start, self.size, 0)


class OpenState(NamedTuple):
    position: int
    flags: int
    locks: list[Lock]


def state_of(pid: int, descriptor: int) -> OpenState:
    """See proc_pid_fdinfo(5)."""
    with open(f"/proc/{pid}/fdinfo/{descriptor}", "rb", buffering=0) as info:
        text = info.read().decode()
    _, position, _, flags, _ = text.split(maxsplit=4)
    locks = [
        Lock(kind, how == "WRITE", int(first), 0 if last == "EOF" else int(last) - int(first) + 1)
        for kind, how, first, last in _LOCK.findall(text)
    ]
    return OpenState(int(position), int(flags, 8), locks)
