"""What `stat` gives inside a process: the world's times, and numbers that are the same in each run.

A file that a process changes is stamped with the world's time at once. So a real time on a file
shows that something has changed it since.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from worldline.machine.ambient import state
from worldline.machine.native import original
from worldline.model.file_trees import Status

BLOCK = 4_096  # In bytes, as on ext4.
_DEVICE, _FIRST_INODE = 0x801, 1_000
START_NS = 1_700_000_000 * 10**9  # The time on a file that was there before the world.
_DAY_NS = 86_400 * 10**9
_real_umask = original(os.umask)

Key = tuple[int, int]  # A real device and inode.


@dataclass(eq=False, slots=True)
class File:
    """A file, a folder or a link on a process's disk."""

    inode: int
    kind: str
    mode: int
    accessed_ns: int
    modified_ns: int
    changed_ns: int
    padded_size: int = 0
    paths: list[str] = field(default_factory=list)  # Empty once it has been removed.
    content: bytearray = field(default_factory=bytearray)  # Kept only if the process may crash.
    stamp: tuple[int, ...] = ()  # Of the real file, when it was last seen.

    def status(self) -> Status:
        times = self.accessed_ns, self.modified_ns, self.changed_ns
        return self.inode, self.mode, *times, self.padded_size

    def is_as_stamped(self, real: os.stat_result) -> bool:
        is_set = real.st_atime_ns != self.accessed_ns and not _is_real(real.st_atime_ns, real)
        return not is_set and stamp_of(real) == self.stamp

    def update(self, real: os.stat_result, now: int) -> None:
        """Take the mode of the real file, and those of its times that were set by `utime`."""
        self.mode, self.changed_ns = stat.S_IMODE(real.st_mode), now
        self.modified_ns = now if _is_real(real.st_mtime_ns, real) else real.st_mtime_ns
        if not _is_real(real.st_atime_ns, real):  # A read leaves it alone, as under `noatime`.
            self.accessed_ns = real.st_atime_ns

    def put_times_on(self, real: str | int) -> None:
        follows = isinstance(real, int) or real.startswith("/proc/")  # Each names an open file.
        os.utime(real, ns=(self.accessed_ns, self.modified_ns), follow_symlinks=follows)
        self.stamp = stamp_of(os.stat(real, follow_symlinks=follows))

    def result(self, real: os.stat_result) -> os.stat_result:
        return _result(real, _FIRST_INODE + self.inode, _DEVICE, *self.status()[2:5])


@contextmanager
def own_umask() -> Iterator[None]:
    """Make new files under the running process's umask."""
    outer = None if state.thread is None else _real_umask(state.thread.process.umask)
    try:
        yield
    finally:
        if outer is not None:
            _real_umask(outer)


def key_of(real: os.stat_result) -> Key:
    return real.st_dev, real.st_ino


def stamp_of(real: os.stat_result) -> tuple[int, ...]:
    return real.st_size, real.st_mtime_ns, real.st_mode


def _is_real(time_ns: int, real: os.stat_result) -> bool:
    """Whether one of a file's times came from the real clock, as its `st_ctime` always does."""
    return abs(time_ns - real.st_ctime_ns) < _DAY_NS


def stamp_shared(path: str, time_ns: int) -> None:
    """Replace the real time on a file in a folder of the scenario's, if it has one."""
    with suppress(OSError):
        real = os.lstat(path)
        if _is_real(real.st_mtime_ns, real):
            os.utime(path, ns=(time_ns, time_ns), follow_symlinks=False)


def shared_result(real: os.stat_result, inode: int = 0, device: int = 0) -> os.stat_result:
    """A file in a folder of the scenario's has one time, which is all that its sharers can set."""
    time_ns = START_NS if _is_real(real.st_mtime_ns, real) else real.st_mtime_ns
    return _result(real, inode or real.st_ino, device or real.st_dev, time_ns, time_ns, time_ns)


def _result(real: os.stat_result, inode: int, device: int, *times_ns: int) -> os.stat_result:
    size = BLOCK if stat.S_ISDIR(real.st_mode) else real.st_size
    named: dict[str, float] = {"st_blksize": BLOCK, "st_rdev": 0}
    named["st_blocks"] = -(-size // BLOCK) * (BLOCK // 512)
    for name, time_ns in zip(("st_atime", "st_mtime", "st_ctime"), times_ns, strict=True):
        named[name], named[f"{name}_ns"] = time_ns / 1e9, time_ns
    listed = (real.st_mode, inode, device, real.st_nlink, real.st_uid, real.st_gid, size)
    return os.stat_result((*listed, *(time_ns // 10**9 for time_ns in times_ns)), named)
