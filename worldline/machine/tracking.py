"""Follows a process's changes to its files. It stamps them, and reports them to the kernel's disk.

`confinement.py` names each path that is about to change, so only those are looked at again. A
change that no call of Python's explains was made from C. Its syncs cannot be seen either, so it
counts as durable.
"""

from __future__ import annotations

import os
import stat
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from itertools import islice
from pathlib import Path
from typing import Any, Protocol

from worldline.api.context import Context
from worldline.kernel.disk import resize, write_at
from worldline.machine import audit, confinement, file_calls
from worldline.machine.ambient import outside, state
from worldline.machine.confinement import Act, Attempt
from worldline.machine.file_status import (
    START_NS,
    File,
    Key,
    key_of,
    own_umask,
    stamp_of,
    stamp_shared,
)
from worldline.machine.sync_events import SyncEvents
from worldline.model.assumptions import UNSEEN_WRITE
from worldline.model.effects import Effect, Note, RenameFiles, Sync, WriteFile
from worldline.model.file_trees import FILE, FOLDER, LINK, TOPS, Boot

_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}
_WRITES_THROUGH = (0, 2)  # `mmap.ACCESS_DEFAULT` and `mmap.ACCESS_WRITE`.
_MAX_MAPPED_BYTES = 1 << 20  # A larger file that is mapped is read again only if its time changes.
_MAX_ZEROS_AT_END = 1 << 20  # A database reserves room for its log, which need not be copied.
_OPEN_FILES_IN_SCAN = 32  # With more files open, they take turns.


class Cause(Enum):
    UNSEEN = auto()
    CALL = auto()
    COMMIT = auto()  # SQLite removes a journal.
    STATUS = auto()  # `chmod` or `utime`, which count as a change even if they set what was there.


class Owner(Protocol):
    closed: bool
    may_crash: bool
    ctx: Context

    def wall_clock(self) -> int: ...
    def tell(self, effect: Effect) -> None: ...


class Tracker:
    def __init__(self, process: Owner, root: Path, boot: Boot) -> None:
        """The files of `boot` have just been written out under `root`."""
        audit.listen(["mmap.__new__"], _on_mmap)
        self._process, self._root, self._unused = process, os.fspath(root), boot.unused_inode
        self._places = {os.path.normpath(root / top): top for top in TOPS}
        self._device = os.stat(root).st_dev
        self._at: dict[str, File] = {}  # By path.
        self._inside: dict[str, dict[str, None]] = defaultdict(dict)  # The paths in each folder.
        self._by_key: dict[Key, File] = {}
        self._suspects: dict[str, None] = {}  # The paths that may have changed.
        self._shared: list[str] = []  # The same in the scenario's folders, as real paths.
        self._open: dict[int, Key] = {}  # The descriptors through which C could write.
        self._mapped: dict[File, None] = {}  # A write through `mmap` may leave no real time.
        self._untold: deque[Effect] = deque()
        self.pinned: set[Key] = set()  # A snapshot has given each a real name of its own.
        self.is_called_from_c = False
        self.ignored: set[str] = set()  # Names of files whose content a crash may lose.

        statuses, files = {status[0]: status[1:] for status in boot.statuses}, dict[int, File]()
        tops = [(top, -number, FOLDER, b"") for number, top in enumerate(TOPS)]
        for path, inode, kind, content in (*tops, *boot.tree):
            status = statuses.get(inode, (0o755, START_NS, START_NS, START_NS, 0))
            kept = bytearray(content if process.may_crash else b"")
            self._name(path, files.setdefault(inode, File(inode, kind, *status, content=kept)))
        self._events = SyncEvents(process.ctx, (p for p, _, kind, _ in boot.tree if kind == FILE))
        self.find_inodes()

    def find_inodes(self) -> None:
        """Learn the real inodes and set their modes and times, after the files are written out."""
        self._by_key, self._open = {}, {}
        for path, file in sorted(self._at.items(), reverse=True):  # A folder after what it holds.
            with outside(), suppress(OSError):
                status = os.lstat(real := self._real(path))
                self._by_key[key_of(status)] = file
                if file.padded_size > status.st_size:
                    os.truncate(real, file.padded_size)
                if file.kind != LINK and file.mode != stat.S_IMODE(status.st_mode):
                    os.chmod(real, file.mode)
                if not file.is_as_stamped(os.lstat(real)):
                    file.put_times_on(real)

    def follow_inodes(self, moved: dict[Key, Key]) -> None:
        """Some real files have been replaced by copies."""
        self._by_key |= {moved[k]: self._by_key.pop(k) for k in moved.keys() & self._by_key}

    def count_names(self, real: os.stat_result) -> int:
        return real.st_nlink - (key_of(real) in self.pinned)

    def _real(self, path: str) -> str:
        return os.path.normpath(f"{self._root}/{path}")

    def file_of(self, real: os.stat_result) -> File | None:
        """None if it is not on this disk. One that has no name is taken to be."""
        file = self._by_key.get(key_of(real))
        if self.count_names(real):  # A removed file's real inode may have been used again.
            return file if file and file.paths else None
        if file is None and real.st_dev == self._device and stat.S_ISREG(real.st_mode):
            file = self._new_file(real)
        return file

    def file_at(self, real: str | int) -> File | None:
        with outside(), suppress(OSError):
            return self.file_of(os.stat(real))
        return None

    def _new_file(self, real: os.stat_result) -> File:
        now, kind = self._process.wall_clock(), _KINDS[stat.S_IFMT(real.st_mode)]
        file = File(self._unused, kind, stat.S_IMODE(real.st_mode), now, now, now)
        self._by_key[key_of(real)], self._unused = file, self._unused + 1
        return file

    # What may change

    def suspect(self, real: str) -> None:
        """Note that this real path on its disk may change."""
        for place, top in self._places.items():
            if f"{real}/".startswith(f"{place}/"):
                self._suspects[f"{top}{real.removeprefix(place)}".lstrip("/")] = None

    def suspect_open(self, descriptor: int) -> bool:
        """The same, by descriptor. False if the file is not on its disk."""
        if file := self.file_at(descriptor):
            self._suspects |= dict.fromkeys(file.paths[:1])
        return file is not None

    def suspect_shared(self, real: str) -> None:
        """The same, in a folder of the scenario's. Only its time is followed."""
        with outside():
            stamp_shared(real, START_NS)
        self._shared.append(real)

    def watch(self, descriptor: int, is_mapped: bool = False) -> None:
        """Look at this file in each scan, since it can be written unseen."""
        with outside():
            real = os.fstat(descriptor)
        self._open[descriptor] = key_of(real)
        if is_mapped and (file := self.file_of(real)):
            if real.st_size <= _MAX_MAPPED_BYTES and len(self._mapped) < _OPEN_FILES_IN_SCAN:
                self._mapped[file] = None
            else:
                self._tell(Note(UNSEEN_WRITE))

    def scan(self) -> None:
        """Find what has been changed unseen."""
        if self._process.closed:
            return
        if file_calls.are_missed():
            self._suspects |= dict.fromkeys(TOPS)
        elif self._open or self._mapped:
            with outside():
                self._suspects |= dict.fromkeys(self._unseen())
        self.settle(Cause.UNSEEN)
        self._tell()

    def _unseen(self) -> Iterator[str]:
        for descriptor in [*islice(self._open, _OPEN_FILES_IN_SCAN)]:
            key, real = self._open.pop(descriptor), None
            with suppress(OSError):
                if key_of(found := os.fstat(descriptor)) == key:
                    self._open[descriptor], real = key, found
            if (file := self._by_key.get(key)) and not (real and file.is_as_stamped(real)):
                yield from file.paths[:1]
        for file in self._mapped:
            yield from file.paths[:1]

    # What has changed

    def settle(self, cause: Cause) -> None:
        """Look at each suspected path again."""
        if self._process.closed or not (self._suspects or self._shared):
            return
        effects: list[Effect] = []
        with outside():
            while self._shared:
                stamp_shared(self._shared.pop(), self._process.wall_clock())
            suspects, self._suspects = self._suspects, {}
            found = self._look_at(suspects)
            names = {path: real and self._file_at(path, real) for path, real in found.items()}
            if names := {p: file for p, file in names.items() if file is not self._at.get(p)}:
                effects += self._on_names(names, cause)
            for path, real in found.items():
                if real is not None:  # What a new file holds already was there before its name.
                    at = len(effects) if self._at[path].stamp else 0
                    effects[at:at] = self._on_file(self._at[path], path, real, cause)
        self._tell(*effects)

    def _look_at(self, paths: Iterable[str]) -> dict[str, os.stat_result | None]:
        """What is at these paths now, and in those that are folders which have come or gone."""
        found: dict[str, os.stat_result | None] = {}
        left = list(paths)
        while left:
            if (path := left.pop()) in found:
                continue
            try:
                real = os.lstat(self._real(path))
            except (FileNotFoundError, NotADirectoryError):
                real = None
            except OSError:  # The call that was to change it has failed too.
                continue
            real = real if real and stat.S_IFMT(real.st_mode) in _KINDS else None
            known = self._at.get(path)
            if not (real and known and self.file_of(real) is known) or file_calls.are_missed():
                left += self._inside.get(path, ())
                if real and stat.S_ISDIR(real.st_mode):
                    left += (os.path.join(path, name) for name in os.listdir(self._real(path)))
            if real or path not in TOPS:
                found[path] = real
        return dict(sorted(found.items(), key=lambda pair: pair[0].split("/")))

    def _file_at(self, path: str, real: os.stat_result) -> File:
        if path in TOPS:  # It may have been removed and made again.
            self._by_key[key_of(real)] = self._at[path]
        file = self._by_key.get(key_of(real))
        return file if file and (file.paths or not file.stamp) else self._new_file(real)

    def _name(self, path: str, file: File | None) -> None:
        folder = self._inside[os.path.dirname(path)] if path not in TOPS else {}
        if (old := self._at.pop(path, None)) is not None:
            old.paths.remove(path)
            del folder[path]
        if file is not None:
            self._at[path], folder[path] = file, None
            file.paths.append(path)

    def _on_names(self, names: dict[str, File | None], cause: Cause) -> Iterator[Effect]:
        came = [path for path, file in names.items() if file]
        went = [path for path, file in names.items() if not file]
        label = f"creation of {came[0]}" if came else f"removal of {went[0]}"
        label = f"rename of {went[0]} to {came[0]}" if came and went else label
        before = [self._at[path] for path in names if path in self._at]
        for path, file in names.items():
            self._name(path, file)
            self._events.name(path, file is not None and file.kind == FILE)
        for file in before:
            if not file.paths:
                file.content = bytearray()
        # Of a folder that has moved, only the top has changed.
        outer = [path for path in names if os.path.dirname(path) not in names]
        folders = sorted({*map(os.path.dirname, outer)})
        for file in filter(None, (*before, *map(names.get, outer))):
            file.changed_ns = self._process.wall_clock()
        for folder in folders:
            if file := self._at.get(folder):
                file.modified_ns = file.changed_ns = self._process.wall_clock()
                with suppress(OSError):
                    file.put_times_on(self._real(folder))
        nodes = tuple((path, (f.inode, f.kind) if f else None) for path, f in names.items())
        changed = filter(None, (*names.values(), *map(self._at.get, folders)))
        yield RenameFiles(label, nodes, tuple(map(File.status, changed)), cause is Cause.COMMIT)
        if cause is Cause.UNSEEN:
            yield from map(Sync, folders)
            yield Note(UNSEEN_WRITE)

    def _on_file(
        self, file: File, path: str, real: os.stat_result, cause: Cause
    ) -> Iterator[Effect]:
        """Take in a change of content, mode or times."""
        before, is_new, is_same = file.status(), not file.stamp, file.is_as_stamped(real)
        # A new file has content if it was written under no name, as by O_TMPFILE.
        is_seen = cause is not Cause.UNSEEN and not (is_new and real.st_size and file.kind == FILE)
        is_followed = self._process.may_crash and os.path.basename(path) not in self.ignored
        is_written = stamp_of(real)[:2] != file.stamp[:2] or file in self._mapped
        writes = []
        if is_followed and is_written and file.kind != FOLDER:
            writes = self._writes(file, path, real.st_size, is_seen)
        if is_same and not writes and (cause is not Cause.STATUS or file.kind == LINK):
            return
        file.update(real, self._process.wall_clock())
        file.put_times_on(self._real(path))
        if is_followed and not (writes or is_new) and before[1:4] != file.status()[1:4]:
            what = "mode" if before[1] != file.mode else "times"
            writes = [(f"change of {what} of {path or '.'}", 0, b"")]
        for label, offset, data in writes:
            yield WriteFile(label, file.inode, offset, data, (file.status(),))
        if writes and (file.kind == LINK or not is_seen):
            yield Sync(file.inode)
        if writes and not is_seen:
            yield Note(UNSEEN_WRITE)

    def _writes(
        self, file: File, path: str, size: int, is_seen: bool
    ) -> list[tuple[str, int, bytes | None]]:
        """The label, offset and data of each step that gives a file the content it has now."""
        old, found = file.content, list[tuple[str, int, bytes | None]]()
        was_padded_to, file.padded_size = file.padded_size, 0
        if is_seen and size < len(old):
            resize(old, size)
            return [(f"truncation of {path}", size, None)]
        new = _content_of(self._real(path), file) if size else b""
        if size - (end := max(len(old), len(new.rstrip(b"\0")))) > _MAX_ZEROS_AT_END:
            new, file.padded_size = new[:end], size
        if new == old and file.padded_size != was_padded_to:
            return [(f"change of size of {path}", 0, b"")]
        if len(new) < len(old):
            resize(old, len(new) if old.startswith(new) else 0)
            found.append((f"truncation of {path}", len(old), None))
        if new != old:
            offset = len(old) if new.startswith(old) else 0
            found.append((f"write to {path}", offset, new[offset:]))
            file.content = bytearray(new)
        return found

    def _tell(self, *effects: Effect) -> None:
        """A crash or a pause may stop the thread at any of these, so they wait while C runs."""
        self._untold += effects if self._process.may_crash else ()
        while self._untold and not self.is_called_from_c:
            self._process.tell(self._untold.popleft())

    # Changes that are seen as they happen. The caller has just scanned.

    def wrote(self, file: File, real: str | int, offset: int, data: bytes) -> None:
        file.modified_ns = file.changed_ns = self._process.wall_clock()
        with outside():
            file.put_times_on(real)
        if file.paths and self._process.may_crash:
            write_at(file.content, offset, data)
            label = f"write to {file.paths[0]}"
            self._tell(WriteFile(label, file.inode, offset, data, (file.status(),)))

    def sync(self, real: str | int, is_event: bool = False) -> None:
        """With `is_event`, it is also recorded in the trace."""
        self.scan()
        if (file := self.file_at(real)) is None or not file.paths:
            return
        self._tell(Sync(file.inode))
        if file.kind == FOLDER:
            self._tell(Sync(file.paths[0]))
        if is_event and file.kind == FOLDER:
            self._events.sync_folder(file.paths[0])
        elif is_event:
            self._events.sync_file(min(file.paths))


def _content_of(real: str, file: File) -> bytes:
    if file.kind == LINK:
        return os.fsencode(os.readlink(real))
    try:
        return Path(real).read_bytes()
    except PermissionError:
        mode = os.stat(real).st_mode
        os.chmod(real, mode | stat.S_IRUSR)
        content = Path(real).read_bytes()
        os.chmod(real, mode)
        return content


def _on_mmap(event: str, arguments: tuple[Any, ...]) -> None:
    number, _, access, _ = arguments
    if (tracker := current()) and number >= 0 and access in _WRITES_THROUGH:
        with suppress(OSError):
            tracker.watch(number, is_mapped=True)


def current() -> Tracker | None:
    thread = state.thread
    return None if thread is None or thread.process.closed else thread.process.tracker


@contextmanager
def changing(file: str | int = "", cause: Cause = Cause.CALL) -> Iterator[None]:
    """Run a call that is seen. `file` is one that it changes, if no audit event or trap says so."""
    if tracker := current():
        tracker.scan()
    if not (tracker and isinstance(file, int) and tracker.suspect_open(file)):
        confinement.check(Attempt(Act.WRITE, file))
    try:
        with own_umask():
            yield
    finally:
        if tracker := current():
            tracker.settle(cause)
