"""The real files behind a process's disk: `wl.folder()`, its home and its temporary folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from pathlib import Path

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


def _is_plain(path: Path) -> bool:
    """Whether it is a folder, or a file with one name, and can be read."""
    status = path.lstat()
    is_file = stat.S_ISREG(status.st_mode) and status.st_nlink == 1
    return (is_file or stat.S_ISDIR(status.st_mode)) and os.access(path, os.R_OK)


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
        self._saved: list[tuple[Path, int, bytes | None]] = []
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

    def move_to_memory(self) -> bool:
        """Move its files into memory, where a fork copies them. False if that would change any."""
        paths = [self.root, *sorted(self.root.rglob("*"))]
        inodes = {(status.st_dev, status.st_ino) for status in map(os.lstat, paths)}
        for descriptor in descriptors():
            with contextlib.suppress(OSError):
                status = os.fstat(descriptor)
                if (status.st_dev, status.st_ino) in inodes:
                    return False
        if not all(map(_is_plain, paths)) or Path.cwd().is_relative_to(self.root):
            return False
        self._saved = [(p, p.stat().st_mode, None if p.is_dir() else p.read_bytes()) for p in paths]
        self.close()
        return True

    def restore_from_memory(self) -> None:
        self.close()  # A fork that died may have left its files behind.
        with outside():
            for path, _, content in self._saved:
                path.mkdir() if content is None else path.write_bytes(content)
            for path, mode, _ in reversed(self._saved):
                path.chmod(mode)

    def close(self) -> None:
        with outside():
            remove_tree(self.root)
