"""A process's disk: the files that are durable, and the changes that are still pending.

The rules for what a sync covers are those of fsync(2). `power_cuts.py` says which of the pending
changes a power cut may keep.
"""

from __future__ import annotations

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from worldline.model.effects import RenameFiles, WriteFile
from worldline.model.file_trees import FOLDER, TOPS, Boot, Node, Status

SECTOR = 512  # In bytes. A disk writes a whole sector, or none of it.
PAGE = 4_096


class Part(NamedTuple):
    """How much of a change has reached the disk."""

    sectors: int  # A bit for each sector of a write, from its first. -1 is all of them.
    size: int | None = None  # The file's size in the end, if the kept changes imply another.


WHOLE = Part(-1)
ZEROED = Part(0)  # The new size has reached the disk, and the data has not.
Kept = dict[int, Part]  # By the number of each pending change that survives.


def write_at(content: bytearray, offset: int, data: bytes) -> None:
    """Write into a file's content as pwrite(2) does: a gap before `offset` reads as zeros."""
    content += bytes(max(0, offset - len(content)))
    content[offset : offset + len(data)] = data


def resize(content: bytearray, size: int) -> None:
    del content[size:]
    write_at(content, size, b"")


def end_of(write: WriteFile) -> int:
    return write.offset + len(write.data or b"")


def sectors_of(write: WriteFile) -> range:
    return range(write.offset // SECTOR, -(-end_of(write) // SECTOR)) if write.data else range(0)


def spans_of(write: WriteFile, sectors: int) -> Iterator[tuple[int, int]]:
    """Where each run of these sectors of a write starts and ends in the file."""
    first = write.offset // SECTOR
    for run in re.finditer("1+", f"{sectors:b}"[::-1]):
        start, end = ((first + each) * SECTOR for each in run.span())
        yield max(start, write.offset), min(end, end_of(write))


def apply_write(content: bytearray, write: WriteFile, part: Part = WHOLE) -> None:
    if write.data is None:
        resize(content, write.offset)
    elif part.sectors < 0:
        write_at(content, write.offset, write.data)
    elif not part.sectors:
        write_at(content, end_of(write), b"")
    else:
        for start, end in spans_of(write, part.sectors):
            write_at(content, start, write.data[start - write.offset : end - write.offset])


def with_needs(numbers: Iterable[int], needs: Callable[[int], Iterable[int]]) -> set[int]:
    """These changes, and all that they need in turn."""
    found, left = set[int](), list(numbers)
    while left:
        if (number := left.pop()) not in found:
            found.add(number)
            left += needs(number)
    return found


class Change(NamedTuple):
    name: str  # Its label, made unique.
    effect: WriteFile | RenameFiles
    needs: tuple[int, ...] = ()  # The earlier changes of names that must reach the disk first.


class Files:
    """What is on a disk."""

    def __init__(self) -> None:
        self.names: dict[str, Node] = {}
        self.contents: dict[int, bytes | bytearray] = {}  # It is `bytes` until it is written.
        self.statuses: dict[int, tuple[int, Status]] = {}  # Each with the change that left it.

    def apply(self, changes: Mapping[int, Change], kept: Kept) -> None:
        sizes = {}
        for number, part in sorted(kept.items()):
            effect = changes[number].effect
            if isinstance(effect, WriteFile):
                apply_write(self._to_write(effect.inode), effect, part)
                if part.size is not None:
                    sizes[effect.inode] = part.size
            else:
                for path, node in effect.names:
                    self.names.pop(path, None)
                    if node:
                        self.names[path] = node
            for status in effect.statuses:
                latest = self.statuses.get(status[0], (number, status))
                self.statuses[status[0]] = max(latest, (number, status))
        for inode, size in sizes.items():
            resize(self._to_write(inode), size)

    def _to_write(self, inode: int) -> bytearray:
        if not isinstance(content := self.contents.get(inode, b""), bytearray):
            content = self.contents[inode] = bytearray(content)
        return content

    def after(self, changes: Mapping[int, Change], kept: Kept) -> Files:
        """A copy, with these changes applied."""
        other, effects = Files(), (changes[number].effect for number in kept)
        other.names, other.statuses = self.names.copy(), self.statuses.copy()
        written = {effect.inode for effect in effects if isinstance(effect, WriteFile)}
        other.contents = self.contents | {i: bytearray(self.content(i)) for i in written}
        other.apply(changes, kept)
        return other

    def content(self, inode: int) -> bytes:
        return bytes(self.contents.get(inode, b""))

    def reachable(self) -> dict[str, Node]:
        """The names whose folders are there, in order."""
        found, folders = {}, {*TOPS}
        for path, node in sorted(self.names.items()):
            if path.rpartition("/")[0] in folders:
                found[path] = node
                if node[1] == FOLDER:
                    folders.add(path)
        return found


class Disk:
    def __init__(self) -> None:
        self.durable = Files()
        self.pending: dict[int, Change] = {}  # By number, in order.
        self.flushed: set[int] = set()  # The changes that named a file which was then synced.
        self._labels: Counter[str] = Counter()
        self._made = self._last_inode = 0
        # These find changes without a search. They may list some that are no longer pending.
        self._writes: dict[int, list[int]] = defaultdict(list)  # By inode.
        self._namings: dict[int, list[int]] = defaultdict(list)  # By inode.
        self._in_folder: dict[str, list[int]] = defaultdict(list)
        self._last_at: dict[str, int] = {}  # By path.

    def load(self, boot: Boot) -> None:
        """Start with these files, all durable."""
        self.durable.names = {path: (inode, kind) for path, inode, kind, _ in boot.tree}
        self.durable.contents = {inode: content for _, inode, _, content in boot.tree}
        self.durable.statuses = {status[0]: (0, status) for status in boot.statuses}
        self._last_inode = boot.unused_inode - 1

    def change(self, effect: WriteFile | RenameFiles) -> None:
        self._made += 1
        self._labels[effect.label] += 1
        count = self._labels[effect.label]
        name = f"{effect.label} #{count}" if count > 1 else effect.label
        if isinstance(effect, WriteFile):
            self._writes[effect.inode].append(self._made)
            self._last_inode = max(self._last_inode, effect.inode)
            self.pending[self._made] = Change(name, effect)
            return
        needs = {number for path, _ in effect.names for number in self._take_changes_at(path)}
        self.pending[self._made] = Change(name, effect, tuple(needs))
        for path, node in effect.names:
            self._last_at[path] = self._made
            self._in_folder[posixpath.dirname(path)].append(self._made)
            if node:
                self._namings[node[0]].append(self._made)
                self._last_inode = max(self._last_inode, node[0])

    def _take_changes_at(self, path: str) -> list[int]:
        """The changes of the names in a folder, and the last of its own and of each above it."""
        found = self._in_folder.pop(path, [])
        while path:
            found.append(self._last_at.get(path, 0))
            path = path.rpartition("/")[0]
        return [number for number in found if number in self.pending]

    def needs(self, number: int) -> list[int]:
        return [each for each in self.pending[number].needs if each in self.pending]

    def sync(self, what: int | str | None) -> None:
        """Make durable a file by its inode, a folder by its path, or with None everything."""
        if what is None:
            numbers = set(self.pending)
        elif isinstance(what, int):  # That covers its content, but not its name.
            self.flushed.update(self._namings.pop(what, ()))
            numbers = self.pending.keys() & self._writes.pop(what, ())
        else:
            numbers = with_needs(self._take_changes_at(what), self.needs)
        self.durable.apply(self.pending, dict.fromkeys(numbers, WHOLE))
        for number in numbers:
            del self.pending[number]

    def short_writes(self) -> dict[str, int]:
        """The name and the end of each part of the last write that a kill could leave.

        Linux's `generic_perform_write` looks for a fatal signal before each page.
        """
        name, write, _ = self.pending.get(self._made) or ("", None, ())
        if not (isinstance(write, WriteFile) and any(write.data or b"")):  # Zeros may be a resize.
            return {}
        ends = range(write.offset // PAGE * PAGE + PAGE, end_of(write), PAGE)
        return {f"{name} (bytes {write.offset}-{end - 1})": end for end in ends}

    def cut_write_short(self, name: str) -> None:
        if end := self.short_writes().get(name):
            change = self.pending[self._made]
            write = change.effect
            assert isinstance(write, WriteFile) and write.data
            short = replace(write, data=write.data[: end - write.offset])
            self.pending[self._made] = change._replace(effect=short)

    def cut_power(self, kept: Kept) -> None:
        self.durable.apply(self.pending, kept)
        self.pending = {}
        self.durable.names = self.durable.reachable()

    def boot(self) -> Boot:
        """The files as a process sees them, with all that is pending."""
        files = self.durable.after(self.pending, dict.fromkeys(self.pending, WHOLE))
        statuses = tuple(status for _, (_, status) in sorted(files.statuses.items()))
        tree = ((path, *node, files.content(node[0])) for path, node in files.reachable().items())
        return Boot(tuple(tree), self._last_inode + 1, statuses)
