"""A process's folder: real files. `tracking.py` says what a crash does to them.

A sync is also an event, as a write to `ctx.disk`: a file's content under its name, or for a folder,
each name that has come or gone.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

from worldline.kernel.volume import FOLDER, LINK, Tree

PREFIX = "file:"
# Each world makes and removes folders, which takes milliseconds on a disk. A container's /dev/shm
# may be too small for a world's files.
_IS_ROOMY = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 1 << 30
SCRATCH = "/dev/shm" if _IS_ROOMY else tempfile.gettempdir()


class Folder:
    def __init__(self, tree: Tree) -> None:
        self._root = Path(tempfile.mkdtemp(prefix="worldline-", dir=SCRATCH))
        self.path = self._root / "files"
        self.path.mkdir()
        self._saved: list[tuple[Path, int, bytes | None]] = []
        self._synced: dict[int, bytes] = {}  # By inode, which follows a file through a rename.
        self._pins: list[int] = []  # Open, so that no inode is reused.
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
                self._note(path)

    def _note(self, file: Path) -> bytes:
        inode = file.stat().st_ino
        if inode not in self._synced:
            self._pins.append(os.open(file, os.O_RDONLY))
        content = self._synced[inode] = file.read_bytes()
        return content

    def _key(self, file: Path) -> str:
        return PREFIX + file.relative_to(self.path).as_posix()

    def sync(self, descriptor: int, disk: MutableMapping[Any, Any]) -> None:
        status = os.fstat(descriptor)
        paths = [self.path, *sorted(self.path.rglob("*"))]
        found = next((path for path in paths if os.path.samestat(path.lstat(), status)), None)
        if found is None:
            return
        if found.is_file():
            disk[self._key(found)] = self._note(found)
            return
        files = {self._key(path): path for path in paths if path.parent == found and path.is_file()}
        for key, file in files.items():
            content = self._synced.get(file.stat().st_ino, b"")
            if disk.get(key) != content:
                disk[key] = content
        for key in disk:
            inside = isinstance(key, str) and key.startswith(PREFIX)
            if (
                inside
                and key not in files
                and (self.path / key.removeprefix(PREFIX)).parent == found
            ):
                del disk[key]

    def put_away(self) -> bool:
        """Move its files into memory, where a fork copies them. False if one of them is open."""
        paths = [self._root, *sorted(self._root.rglob("*"))]
        inodes = {(status.st_dev, status.st_ino) for status in map(os.lstat, paths)}
        for name in os.listdir("/dev/fd"):
            with contextlib.suppress(OSError):
                status = os.fstat(int(name))
                if (status.st_dev, status.st_ino) in inodes:
                    return False
        if any(path.is_symlink() for path in paths) or Path.cwd().is_relative_to(self._root):
            return False
        self._saved = [(p, p.stat().st_mode, None if p.is_dir() else p.read_bytes()) for p in paths]
        self.close()
        return True

    def bring_back(self) -> None:
        self.close()  # A copy that died may have left it behind.
        for path, mode, content in self._saved:
            path.mkdir() if content is None else path.write_bytes(content)
            path.chmod(mode)

    def close(self) -> None:
        while self._pins:
            os.close(self._pins.pop())
        shutil.rmtree(self._root, ignore_errors=True)
