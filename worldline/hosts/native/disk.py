"""A command's private files, and which real path each of its paths stands for.

A program sees its disk under the same names in every run. All else is the real machine's, and it
may only read that.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from worldline.hosts.native.descriptions import Description
from worldline.hosts.native.machine import Machine
from worldline.hosts.native.system_files import HOME
from worldline.machine.file_status import File, Key, key_of, shared_result
from worldline.machine.files import Folder
from worldline.machine.tracking import Tracker
from worldline.model.file_trees import Boot

FOLDER, TEMPORARY = "/worldline/files", "/worldline/tmp"
_VOLATILE = ("/dev/shm", "/run", "/var/run", "/var/tmp")  # These are empty at each start.
_OTHER_DEVICE = 0x16
_CLOCK_SLACK_NS = 20_000_000  # Files are stamped by a coarse clock.


def is_beneath(path: str, folder: str) -> bool:
    return path.startswith(folder) and path[len(folder) : len(folder) + 1] in ("", "/")


class DiskFile(Description):
    """A real file on the disk. Linux reads and writes it, and the supervisor takes note."""

    def __init__(self, file: File, flags: int) -> None:
        super().__init__()
        self.file, self.flags = file, flags


class Disk:
    def __init__(
        self, machine: Machine, boot: Boot, root: Path, shared: Sequence[str], given: Iterable[str]
    ) -> None:
        """`shared` are the scenario's folders. `given` is all that the command is told."""
        self.folder, self.shared = Folder(boot.tree, root), shared
        self.tracker = Tracker(machine, self.folder.path, boot)
        self.root = os.fspath(root)
        self._system_files, self._volatile = f"{root}/system", f"{root}/volatile"
        files, home, temporary = self.folder.places
        self._mounts = [(FOLDER, files), (HOME, home), (TEMPORARY, temporary), ("/tmp", temporary)]
        self._mounts += [(name, self._volatile) for name in _VOLATILE]
        self._mounts.append((os.path.dirname(FOLDER), self.root))
        for path in (self._system_files, self._volatile):
            os.mkdir(path)
        self._given = "\n".join([*given, *shared, self.root, ""])
        self.opened: list[str] = []  # The real machine's files that it has read.
        self.real_user, self.made_ns = os.geteuid(), os.stat(root).st_ctime_ns - _CLOCK_SLACK_NS
        self._inodes: dict[Key, int] = {}

    def untracked(self, real: os.stat_result) -> os.stat_result:
        """The status of a folder, a pipe or a new file that is not on the disk, less its chance."""
        inode = self._inodes.setdefault(key_of(real), len(self._inodes) + 1)
        return shared_result(real, inode, _OTHER_DEVICE)

    def system_file(self, path: str, text: str) -> str:
        """Write out one of the machine's own files, and give its real path."""
        real = Path(self._system_files, path.replace("/", "_"))
        if not real.exists() or real.read_text() != text:
            real.unlink(missing_ok=True)
            real.write_text(text)
        return os.fspath(real)

    def real(self, path: str) -> str:
        """A relative path needs no change, since the working folder is a real one."""
        for name, real in self._mounts:
            if is_beneath(path, name):
                return path if self._is_given(name, path) else real + path[len(name) :]
        return path

    def _is_given(self, name: str, path: str) -> bool:
        """A program and its libraries may lie in the real /tmp, which it does not otherwise see."""
        first = path[len(name) :].lstrip("/").partition("/")[0]
        top = f"{name}/{first}"
        is_named = bool(first) and any(top + end in self._given for end in "/:\n")
        return is_named and os.path.lexists(top)

    def shown(self, real: str) -> str:
        for name, place in self._mounts:
            if is_beneath(real, place):
                return name + real[len(place) :]
        return real

    def is_private(self, real: str) -> bool:
        return is_beneath(real, self.root)

    def is_shared(self, real: str) -> bool:
        return any(is_beneath(real, folder) for folder in self.shared)
