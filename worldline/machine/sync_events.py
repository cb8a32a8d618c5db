"""Records each `fsync` in the trace, as writes to `ctx.disk`.

A file's sync sets the key "file:" and its name. A folder's sync sets the key of each file that has
come, and deletes that of each that has gone. A schedule can crash a process just after one of these
events. They do not decide what a crash leaves: `kernel/disk.py` does.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable

from worldline.api.context import Context

PREFIX = "file:"


class SyncEvents:
    def __init__(self, ctx: Context, files: Iterable[str]) -> None:
        self._ctx = ctx
        # By folder, whether there is a file at each path that has changed since it was recorded.
        self._changed: dict[str, dict[str, bool]] = defaultdict(dict)
        keys = (key for key in ctx.disk if isinstance(key, str) and key.startswith(PREFIX))
        recorded, paths = {key.removeprefix(PREFIX) for key in keys}, set(files)
        for path in recorded ^ paths:
            self.name(path, path in paths)

    def name(self, path: str, is_file: bool) -> None:
        self._changed[os.path.dirname(path)][path] = is_file

    def sync_file(self, path: str) -> None:
        self._changed[os.path.dirname(path)].pop(path, None)
        self._ctx.disk[PREFIX + path] = True

    def sync_folder(self, folder: str) -> None:
        changed = sorted(self._changed.pop(folder, {}).items())
        for path in (path for path, is_file in changed if is_file):
            self._ctx.disk[PREFIX + path] = True
        for path in (path for path, is_file in changed if not is_file):
            self._ctx.disk.pop(PREFIX + path, None)
