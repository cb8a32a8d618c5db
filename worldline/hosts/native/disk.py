"""A command's private files, and which real path each of its paths stands for.

A program sees its disk under the same names in every run. All else is the real machine's, and it
may only read that.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from worldline.hosts.native.machine import Machine
from worldline.hosts.native.system_files import HOME
from worldline.hosts.native.vdso import ClockPage
from worldline.machine.file_status import Key, key_of, shared_result
from worldline.machine.files import Folder
from worldline.machine.tracking import Tracker
from worldline.model.file_trees import Boot

FOLDER, TEMPORARY = "/worldline/files", "/worldline/tmp"
_VOLATILE = ("/dev/shm", "/run", "/var/run", "/var/tmp")  # These are empty at each start.
MAX_MAPPED_FILES = 256  # A life that maps more has no snapshots.
_OTHER_DEVICE = 0x16
CLOCK_SLACK_NS = 20_000_000  # Files are stamped by a coarse clock.


def is_beneath(path: str, folder: str) -> bool:
    return path.startswith(folder) and path[len(folder) : len(folder) + 1] in ("", "/")


def is_system_file(path: str) -> bool:
    """Such a file is no input of a scenario's."""
    return path.startswith(
        ("/bin/", "/dev/", "/lib", "/proc/", "/usr/bin/", "/usr/lib", "/usr/share/")
    )


class Disk:
    def __init__(
        self, machine: Machine, boot: Boot, root: Path, shared: Sequence[str], given: Iterable[str]
    ) -> None:
        """`shared` are the scenario's folders. `given` is all that the command is told."""
        self.folder, self._shared = Folder(boot.tree, root), tuple(f"{f}/" for f in shared)
        self.tracker = Tracker(machine, self.folder.path, boot)
        self.root = os.fspath(root)
        self._system_files, self._volatile = f"{root}/system", f"{root}/volatile"
        self.has_used_shared = False  # If so, what it does depends on more than its inputs.
        self.mapped: dict[Key, int] = {}  # A descriptor for each file that has been shared memory.
        files, home, temporary = self.folder.places
        self._mounts = [(FOLDER, files), (HOME, home), (TEMPORARY, temporary), ("/tmp", temporary)]
        self._mounts += [(name, self._volatile) for name in _VOLATILE]
        self._mounts.append((os.path.dirname(FOLDER), self.root))
        for path in (self._system_files, self._volatile):
            os.mkdir(path)
        self.clock_page = machine.clock_page = ClockPage(root / "clock")
        self._given = "\n".join([*given, *shared, self.root, ""])
        self.opened: list[str] = []  # The real machine's files that it has read.
        self.made_ns = os.stat(root).st_ctime_ns - CLOCK_SLACK_NS
        self._inodes: dict[Key, int] = {}

    def untracked(self, real: os.stat_result) -> os.stat_result:
        """The status of a folder, a pipe or a new file that is not on the disk, less its chance."""
        inode = self._inodes.setdefault(key_of(real), len(self._inodes) + 1)
        return shared_result(real, inode, _OTHER_DEVICE)

    def follow_inodes(self, moved: dict[Key, Key]) -> None:
        """Some real files have been replaced by copies."""
        self._inodes |= {moved[k]: self._inodes.pop(k) for k in moved.keys() & self._inodes}
        self.tracker.follow_inodes(moved)

    def keep_mapped(self, link: str) -> None:
        """Keep a way to reach a file that a process maps, since it may then remove the name."""
        key = key_of(found := os.stat(link))
        os.chmod(link, found.st_mode)  # A write through a mapping may not change its `st_ctime`.
        if key not in self.mapped and len(self.mapped) <= MAX_MAPPED_FILES:
            self.mapped[key] = os.open(link, os.O_PATH)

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
        return bool(first) and self.may_see(top) and os.path.lexists(top)

    def may_see(self, top: str) -> bool:
        return any(top + end in self._given for end in "/:\n")

    def to_read(self, real: str, flags: int) -> str:
        """A file of the real machine's is being opened. Give the path to open."""
        self.opened.append(real)
        return real

    def shown(self, real: str) -> str:
        for name, place in self._mounts:
            if is_beneath(real, place):
                return name + real[len(place) :]
        return real

    def is_private(self, real: str) -> bool:
        return is_beneath(real, self.root)

    def is_own(self, link: str) -> bool:
        """Whether an open file is on this disk, or in memory."""
        return self.is_private(real := os.readlink(link)) or real.startswith("/memfd:")

    def is_shared(self, real: str) -> bool:
        return f"{real}/".startswith(self._shared)

    def note_use(self, real: str) -> None:
        self.has_used_shared |= self.is_shared(os.path.normpath(real) if ".." in real else real)


class OpenDisk(Disk):
    """That of a program which is told of files in other ways, as a server is by SQL."""

    def may_see(self, top: str) -> bool:
        return super().may_see(top) or is_beneath(top, "/tmp") or is_beneath(top, "/var/tmp")
