"""Telling the kernel what a process does to its folder, so that a crash can undo some of it.

Writes are seen as they are made. Other changes are found by looking at the folder, before each
output and each call that Python audits. One that no call accounts for was made from C, whose syncs
go unseen too, and so it counts as durable.
"""

from __future__ import annotations

import fcntl
import functools
import io
import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from worldline.kernel.volume import FILE, FOLDER, LINK, Node
from worldline.machine.ambient import outside, state
from worldline.machine.native import Attributes, Change, Redirect, original
from worldline.machine.threads import Thread, either
from worldline.model.assumptions import UNSEEN_WRITE

ANYTHING = "*"
_NAMING = frozenset("os.rename os.remove os.rmdir os.mkdir os.link os.symlink os.truncate".split())
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}


class Tracker:
    def __init__(self, process: Any) -> None:
        _listen()
        self._process, self._root = process, os.fspath(process.folder.path)
        tree, self._unused = process.boot
        self._names: dict[str, Node] = {path: (inode, kind) for path, inode, kind, _ in tree}
        self._contents = {inode: bytearray(content) for _, inode, _, content in tree}
        self._inodes: dict[tuple[int, int], int] = {}  # By the real device and inode.
        self._stamps: dict[int, tuple[int, int]] = {}  # Each one's size and time, when last seen.
        self._expected: set[str] = set()  # The names that the last call was given.
        self.ignored: set[str] = set()  # Names whose content no crash matters to.
        self.find_inodes()

    def find_inodes(self) -> None:
        """The files have just been made anew."""
        self._inodes = {_key(status): self._names[path][0] for path, status in self._walk("")}
        for path, (inode, _) in self._names.items():
            self._stamp(inode, path)

    def _walk(self, folder: str) -> Iterator[tuple[str, os.stat_result]]:
        for name in sorted(os.listdir(f"{self._root}/{folder}")):
            status = os.lstat(f"{self._root}/{folder}{name}")
            if stat.S_IFMT(status.st_mode) in _KINDS:
                yield folder + name, status
            if stat.S_ISDIR(status.st_mode):
                yield from self._walk(f"{folder}{name}/")

    def _stamp(self, inode: int, path: str) -> None:
        """It gets the world's time, which is far from the real time that any later write sets."""
        now, real = self._process.wall_clock(), f"{self._root}/{path}"
        os.utime(real, ns=(now, now), follow_symlinks=False)
        self._stamps[inode] = _stamp_of(os.lstat(real))

    def _tell(self, *arguments: Any) -> None:
        self._process.tell("file", *arguments)

    def _path_of(self, inode: int) -> str:
        return next(path for path, node in self._names.items() if node[0] == inode)

    def inode_at(self, file: int | str) -> int | None:
        try:
            return self._inodes.get(_key(os.stat(file)))
        except (OSError, ValueError):
            return None

    # Looking

    def expect(self, *files: Any) -> None:
        """A call is about to change these."""
        self.look()
        self._expected = {
            ANYTHING
            if isinstance(file, int)
            else os.path.basename(os.path.normpath(os.fsdecode(file)))
            for file in files
            if isinstance(file, int | str | bytes | os.PathLike)
        }

    def _is_expected(self, path: str) -> bool:
        return not self._expected.isdisjoint((ANYTHING, *path.split("/")))

    def look(self) -> None:
        if self._process.closed:
            return
        with outside():
            found = list(self._walk(""))
            known, self._inodes, names = self._inodes, {}, {}
            for path, status in found:
                if _key(status) not in known:
                    known[_key(status)], self._unused = self._unused, self._unused + 1
                inode = self._inodes[_key(status)] = known[_key(status)]
                names[path] = (inode, _KINDS[stat.S_IFMT(status.st_mode)])
            if names != self._names:
                self._on_names(names)
            for path, status in found:
                inode, kind = names[path]
                if kind != FOLDER and _stamp_of(status) != self._stamps.get(inode):
                    self._on_content(path, inode, kind)
        self._expected = set()

    def _on_names(self, names: dict[str, Node]) -> None:
        before, self._names = self._names, names
        came = [path for path in names if names[path] != before.get(path)]
        went = [path for path in before if path not in names]
        label = f"creation of {came[0]}" if came else f"removal of {went[0]}"
        label = f"rename of {went[0]} to {came[0]}" if came and went else label
        self._tell("rename", label, tuple((path, names.get(path)) for path in (*went, *came)))
        for path in (*went, *came):
            if not self._is_expected(path):
                self._tell("sync_folder", os.path.dirname(path))
        for inode in {node[0] for node in before.values()} - {node[0] for node in names.values()}:
            self._contents.pop(inode, None)

    def _on_content(self, path: str, inode: int, kind: str) -> None:
        real, old = f"{self._root}/{path}", self._contents.get(inode, bytearray())
        if os.path.basename(path) in self.ignored:
            return
        if kind == LINK:
            new = os.fsencode(os.readlink(real))
        else:
            with open(real, "rb") as file:
                new = file.read()
        if new == old:
            self._stamps[inode] = _stamp_of(os.lstat(real))
            return
        if len(new) < len(old):
            size = len(new) if old.startswith(new) else 0
            self._tell("write", f"truncation of {path}", inode, size, None)
            old = old[:size]
        if new != old:
            offset = len(old) if new.startswith(old) else 0
            self._tell("write", f"write to {path}", inode, offset, new[offset:])
        self._contents[inode] = bytearray(new)
        self._stamp(inode, path)
        if kind == LINK or not self._is_expected(path):
            self._tell("sync_file", inode)
            if kind != LINK:
                self._process.ctx._port.note(UNSEEN_WRITE)

    # What is seen as it happens. The caller has looked just before.

    def wrote(self, inode: int, offset: int, data: bytes) -> None:
        content, path = self._contents.setdefault(inode, bytearray()), self._path_of(inode)
        content += bytes(max(0, offset - len(content)))
        content[offset : offset + len(data)] = data
        self._stamp(inode, path)
        self._tell("write", f"write to {path}", inode, offset, data)

    def sync(self, file: int | str) -> None:
        self.look()
        if (inode := self.inode_at(file)) is None:
            if os.path.samestat(os.stat(file), os.stat(self._root)):
                self._tell("sync_folder", "")
        elif stat.S_ISDIR(os.stat(file).st_mode):
            self._tell("sync_folder", self._path_of(inode))
        else:
            self._tell("sync_file", inode)

    @contextmanager
    def changing(self, *files: Any) -> Iterator[None]:
        self.expect(*files)
        try:
            yield
        finally:
            self.look()


def _key(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _stamp_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def current() -> Tracker | None:
    thread = state.thread
    return None if thread is None or thread.process.closed else thread.process.tracker


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _NAMING or (event == "open" and arguments[2] & _WRITING):
        if (tracker := current()) is not None:
            has_two = event in ("os.rename", "os.link", "os.symlink")
            tracker.expect(*arguments[: 1 + has_two])


@functools.cache
def _listen() -> None:
    sys.addaudithook(_on_audit)


def _number(file: Any) -> int:
    return file if isinstance(file, int) else int(file.fileno())


def _writing(real: Callable[..., Any]) -> Callable[..., Any]:
    def write(thread: Thread, file: Any, data: Any, *offset: int) -> Any:
        if (tracker := current()) is None:
            return real(file, data, *offset)
        tracker.look()
        count, number = real(file, data, *offset), _number(file)
        if count and (inode := tracker.inode_at(number)) is not None:
            start = offset[0] if offset else os.lseek(number, 0, os.SEEK_CUR) - count
            tracker.wrote(inode, start, bytes(memoryview(data).cast("B")[:count]))
            if fcntl.fcntl(number, fcntl.F_GETFL) & os.O_DSYNC:
                tracker.sync(number)
        return count

    return either(real, write)


def _changing(real: Callable[..., Any]) -> Callable[..., Any]:
    def call(thread: Thread, *args: Any, **kwargs: Any) -> Any:
        if (tracker := current()) is None:
            return real(*args, **kwargs)
        with tracker.changing(ANYTHING):
            return real(*args, **kwargs)

    return either(real, call)


def _fsync(thread: Thread, file: Any) -> None:
    process = thread.process
    if process.folder is not None and not process.closed:
        if process.tracker is not None:
            process.tracker.sync(_number(file))
        process.folder.sync(_number(file), process.ctx.disk)


def _sync_all(thread: Thread) -> None:
    if (tracker := current()) is not None:
        tracker.look()
        thread.process.tell("file", "sync_all")


def changes() -> list[Change]:
    def each(names: str) -> list[Any]:
        return [getattr(os, name) for name in names.split() if hasattr(os, name)]

    file: Any = io.FileIO
    return [
        *(Redirect(real, _writing(original(real))) for real in each("write pwrite")),
        *(Redirect(real, _changing(original(real))) for real in each("writev pwritev sendfile")),
        *(Redirect(real, either(original(real), _fsync)) for real in each("fsync fdatasync")),
        Redirect(os.sync, either(original(os.sync), _sync_all)),
        Attributes(file, write=_writing(file.write), truncate=_changing(file.truncate)),
    ]
