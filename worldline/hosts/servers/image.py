"""The files that a server starts with in every world. They are kept in a real folder.

Both sides of its host read that, so a file which no world has changed is never sent between them.
"""

from __future__ import annotations

import os
from pathlib import Path

from worldline.machine.file_status import START_NS
from worldline.model.file_trees import FILE, FOLDER, Boot

VARIABLE = "WORLDLINE_IMAGE"  # It names the folder to the supervisor.
_UNCHANGED = "unchanged"  # In place of the kind of a file whose content is the image's.


class Image:
    def __init__(self, folder: str | Path) -> None:
        paths = sorted(os.fspath(path.relative_to(folder)) for path in Path(folder).rglob("*"))
        tree, statuses = [], []
        for inode, name in enumerate(paths, 1):
            is_folder = (path := Path(folder, name)).is_dir()
            content = b"" if is_folder else path.read_bytes()
            tree.append((name, inode, FOLDER if is_folder else FILE, content))
            statuses.append((inode, 0o700 if is_folder else 0o600, START_NS, START_NS, START_NS, 0))
        self.boot = Boot(tuple(tree), len(tree) + 1, tuple(statuses))
        self._contents = {inode: content for _, inode, kind, content in tree if kind == FILE}

    def left_out_of(self, boot: Boot) -> Boot:
        tree = []
        for path, inode, kind, content in boot.tree:
            is_same = self._contents.get(inode) == content
            tree.append((path, inode, _UNCHANGED, b"") if is_same else (path, inode, kind, content))
        return boot._replace(tree=tuple(tree))

    def put_into(self, boot: Boot) -> Boot:
        tree = []
        for path, inode, kind, content in boot.tree:
            if kind == _UNCHANGED:
                kind, content = FILE, self._contents[inode]
            tree.append((path, inode, kind, content))
        return boot._replace(tree=tuple(tree))
