"""The real files of a disk at one moment, which can be put back in place.

Frozen processes have some of them open or mapped, so those must keep their inodes. Each gets a
second name, a pin, from which its first can be made again.
"""

from __future__ import annotations

import ctypes
import errno
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from worldline.hosts.native.disk import CLOCK_SLACK_NS, Disk
from worldline.kernel.tcp.endpoint import error
from worldline.machine.file_status import Key, key_of
from worldline.machine.files import remove_tree

_PUNCH_HOLE = 0x3
_fallocate = ctypes.CDLL(None).fallocate
_fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_long, ctypes.c_long)

Extents = list[tuple[int, bytes]]  # Each run of data, after its offset. The rest is holes.


@dataclass(slots=True)
class _Saved:
    status: os.stat_result
    key: Key
    content: Extents
    # Its `st_ctime` for as long as nothing changes it. None if that could fail to show a change.
    stamp: int | None


class SavedFiles:
    def __init__(self, disk: Disk, links: Iterable[str], earlier: SavedFiles | None) -> None:
        """`links` lead to all that the processes have open. What `earlier` has is shared."""
        self._disk, self._pins, self.size_bytes = disk, f"{disk.root}/pins", 0
        os.makedirs(self._pins, exist_ok=True)
        mapped = [f"/proc/self/fd/{descriptor}" for descriptor in disk.mapped.values()]
        held = {key_of(os.stat(link)): link for link in (*links, *mapped) if disk.is_own(link)}
        self._held = {*held}
        self._named: dict[str, _Saved] = {}
        for path, status in self._walk(disk.root):
            known = earlier._named.get(path) if earlier else None
            self._named[path] = self._save(path, status, known)
        for saved in self._named.values():
            held.pop(saved.key, None)
        self._nameless = [
            (open(link, "r+b", buffering=0), self._save(link, os.stat(link), None))  # noqa: SIM115
            for link in held.values()
        ]
        self._find_pins()

    def _walk(self, path: str) -> Iterator[tuple[str, os.stat_result]]:
        """A folder comes before what it holds."""
        yield path, (status := os.lstat(path))
        for name in os.listdir(path) if stat.S_ISDIR(status.st_mode) else ():
            if (inner := f"{path}/{name}") != self._pins:
                yield from self._walk(inner)

    def _save(self, path: str, status: os.stat_result, known: _Saved | None) -> _Saved:
        key, content = key_of(status), []
        if known is not None and (known.key, known.stamp) == (key, status.st_ctime_ns):
            content = known.content
        elif stat.S_ISREG(status.st_mode):
            content = _extents(path, status.st_size)
            self.size_bytes += sum(len(data) for _, data in content)
        elif stat.S_ISLNK(status.st_mode):
            content = [(0, os.readlink(os.fsencode(path)))]
        is_named = not path.startswith("/proc/")
        if is_named and stat.S_ISREG(status.st_mode) and (key in self._held or status.st_nlink > 1):
            with suppress(FileExistsError):
                os.link(path, self._pin(key))
        is_recent = status.st_ctime_ns > time.time_ns() - CLOCK_SLACK_NS
        stamp = None if is_recent or key in self._disk.mapped else status.st_ctime_ns
        return _Saved(status, key, content, stamp)

    def _pin(self, key: Key) -> str:
        return f"{self._pins}/{key[0]}-{key[1]}"

    def _find_pins(self) -> None:
        names = (name.partition("-") for name in os.listdir(self._pins))
        self._disk.tracker.pinned = {(int(device), int(inode)) for device, _, inode in names}

    def put_back(self) -> None:
        """Raises OSError if a folder that a process has open is gone."""
        self._find_pins()
        changed: list[tuple[str, _Saved]] = []
        moved: dict[Key, Key] = {}
        for path, saved in self._named.items():
            try:
                found = os.lstat(path)
            except FileNotFoundError:
                found = None
            if found and found.st_ctime_ns == saved.stamp and found.st_ino == saved.key[1]:
                continue
            changed.append((path, saved))
            if (key := self._put_name_back(path, saved, found)) != saved.key:
                if saved.key in self._held:
                    raise error(errno.ESTALE)
                moved[saved.key], saved.key = key, key
        nameless = [(f"/proc/self/fd/{file.fileno()}", saved) for file, saved in self._nameless]
        for path, saved in (*nameless, *reversed(changed)):
            _put_content_back(path, saved)
        self._disk.follow_inodes(moved)

    def _put_name_back(self, path: str, saved: _Saved, found: os.stat_result | None) -> Key:
        """Give the real inode that the path then has."""
        mode = saved.status.st_mode
        if found and stat.S_IFMT(found.st_mode) == stat.S_IFMT(mode):
            if stat.S_ISDIR(mode):
                self._remove_new_names(path)
                return key_of(found)
            if key_of(found) == saved.key and not stat.S_ISLNK(mode):
                return saved.key
        remove_tree(path)
        if stat.S_ISDIR(mode):
            os.mkdir(path)
        elif stat.S_ISLNK(mode):
            os.symlink(os.fsdecode(saved.content[0][1]), path)
        elif saved.key in self._disk.tracker.pinned:
            os.link(self._pin(saved.key), path)
        else:
            os.mknod(path, mode)
        return key_of(os.lstat(path))

    def _remove_new_names(self, folder: str) -> None:
        os.chmod(folder, 0o700)
        for name in os.listdir(folder):
            if (path := f"{folder}/{name}") not in self._named and path != self._pins:
                remove_tree(path)


def _extents(path: str, size: int) -> Extents:
    found, end = [], 0
    with open(path, "rb") as file:
        while end < size:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:  # Only a hole is left.
                break
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            found.append((start, data := os.pread(file.fileno(), end - start, start)))
            end = start + (len(data) or size)
    return found


def _put_content_back(path: str, saved: _Saved) -> None:
    """To empty a file first would take pages from the private mappings of it."""
    status, is_link = saved.status, stat.S_ISLNK(saved.status.st_mode)
    if stat.S_ISREG(status.st_mode):
        os.chmod(path, 0o600)
        with open(path, "r+b", buffering=0) as file:
            file.truncate(status.st_size)
            end = 0
            for start, data in (*saved.content, (status.st_size, b"")):
                if start > end and _fallocate(file.fileno(), _PUNCH_HOLE, end, start - end):
                    raise error(errno.EOPNOTSUPP)
                if os.pwrite(file.fileno(), data, start) < len(data):
                    raise error(errno.ENOSPC)
                end = start + len(data)
    if not is_link:
        os.chmod(path, stat.S_IMODE(status.st_mode))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=not is_link)
    saved.stamp = None
