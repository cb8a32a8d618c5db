"""The real files behind a process's disk: `wl.folder()`, its home and its temporary folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from worldline.machine.ambient import outside
from worldline.machine.confinement import descriptors
from worldline.model import scratch
from worldline.model.file_trees import FOLDER, LINK, TOPS, Tree


def remove_tree(path: str | os.PathLike[str]) -> None:
    """Remove whatever is there, whatever modes a world has left on it."""
    if os.path.islink(path) or not os.path.isdir(path):
        return Path(path).unlink(missing_ok=True)
    with contextlib.suppress(PermissionError):
        return shutil.rmtree(path)
    os.chmod(path, 0o700)
    for name in os.listdir(path):
        remove_tree(os.path.join(path, name))
    os.rmdir(path)


class _Entry(NamedTuple):
    path: str
    mode: int
    content: bytes | None  # None for a folder.


def _entries(path: str) -> Iterator[_Entry]:
    """A folder and all in it. Raises OSError at anything that an entry does not describe."""
    status = os.lstat(path)
    names = os.listxattr(path, follow_symlinks=False) if sys.platform == "linux" else []
    if any(name.startswith(("user.", "system.")) for name in names):
        raise OSError(f"{path} has extended attributes")
    if stat.S_ISDIR(status.st_mode):
        yield _Entry(path, status.st_mode, None)
        for name in sorted(os.listdir(path)):
            yield from _entries(f"{path}/{name}")
    elif stat.S_ISREG(status.st_mode) and status.st_nlink == 1:
        yield _Entry(path, status.st_mode, Path(path).read_bytes())
    else:
        raise OSError(f"{path} is neither a folder nor a file with one name")


class Folder:
    def __init__(self, tree: Tree, root: Path | None) -> None:
        """Write out `tree`: at `root`, if the process had a disk before, or else in a new place."""
        if root is not None:
            remove_tree(root)
            root.mkdir()
        self.root = root or scratch.new_folder()
        self.path = self.root / "files"
        self.places = [os.path.normpath(self.path / top) for top in TOPS]
        for place in self.places:
            os.mkdir(place)
        self._saved: list[_Entry] = []
        first_names: dict[int, Path] = {}
        for name, inode, kind, content in tree:
            path = self.path / name
            if kind == FOLDER:
                path.mkdir()
            elif kind == LINK:
                path.symlink_to(os.fsdecode(content))
            elif first_names.setdefault(inode, path) != path:
                path.hardlink_to(first_names[inode])
            else:
                path.write_bytes(content)

    def _read(self) -> list[_Entry]:
        """Empty if its files cannot be described."""
        with outside(), contextlib.suppress(OSError):
            return [*_entries(os.fspath(self.root))]
        return []

    def save(self) -> bool:
        """Copy its files into memory, for forks to restore. False if that would change any."""
        self._saved = self._read()
        statuses = (os.lstat(entry.path) for entry in self._saved)
        inodes = {(status.st_dev, status.st_ino) for status in statuses}
        for descriptor in descriptors():
            with contextlib.suppress(OSError):
                status = os.fstat(descriptor)
                if (status.st_dev, status.st_ino) in inodes:
                    return False
        return bool(self._saved) and not Path.cwd().is_relative_to(self.root)

    def restore(self) -> None:
        if self._read() == self._saved:
            return
        self.close()
        with outside():
            for path, _, content in self._saved:
                os.mkdir(path) if content is None else Path(path).write_bytes(content)
            for path, mode, _ in reversed(self._saved):
                os.chmod(path, mode)

    def close(self) -> None:
        with outside():
            remove_tree(self.root)
