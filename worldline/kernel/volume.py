"""A process's folder as its disk has it: what is durable, and the changes that are not yet.

A power cut keeps some of those changes and loses the others. The rules are those of fsync(2), and
of Pillai and others, "All File Systems Are Not Created Equal" (OSDI 2014).
"""

from __future__ import annotations

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

SECTOR = 512  # A disk writes one whole, or not at all.
MAX_EXHAUSTED = 5  # Of pending changes. With more, only some of their subsets are tried.
MAX_OF_A_PATTERN = 8
FILE, FOLDER, LINK = "file", "folder", "link"
WHOLE, TORN, ZEROED = "", " (torn)", " (zeroed)"

Node = tuple[int, str]  # An inode, and which of the three kinds it is.
Tree = tuple[tuple[str, int, str, bytes], ...]  # Each path, its node and its content, in order.
Kept = dict[int, str]  # How each surviving change was written, by its position among the pending.


class Change(NamedTuple):
    name: str
    inode: int  # -1 for a change of names.
    offset: int  # For a truncation, the new size.
    data: bytes | None  # None for a truncation.
    names: Mapping[str, Node | None]

    def needs(self, earlier: Change) -> bool:
        """Whether it can be on the disk only if an earlier change is."""
        if self.inode != earlier.inode:
            return False
        if self.inode < 0:
            return any(
                path == other or path.startswith(other + "/")
                for path in self.names
                for other in earlier.names
            )
        if self.data is None or earlier.data is None:
            return True
        ours, theirs = self._sectors(), earlier._sectors()
        return ours.start < theirs.stop and theirs.start < ours.stop

    def _sectors(self) -> range:
        return range(self.offset // SECTOR, -(-(self.offset + len(self.data or b"")) // SECTOR))

    def can_tear(self) -> bool:
        return len(self._sectors()) > 1

    def write_to(self, content: bytearray, how: str = WHOLE) -> None:
        data = self.data
        if data is None:
            del content[self.offset :]
        elif how == TORN:
            sectors = self._sectors()
            data = data[: sectors[len(sectors) // 2] * SECTOR - self.offset]
        end = self.offset + len(data or b"")
        content += bytes(max(0, end - len(content)))
        if data and how != ZEROED:  # Zeroed: the new size got there, and the data did not.
            content[self.offset : end] = data


class Volume:
    def __init__(self) -> None:
        self._names: dict[str, Node] = {}
        self._contents: dict[int, bytearray] = {}
        self._pending: list[Change] = []
        self._flushed: set[str] = set()  # The changes that named a file which was then synced.
        self._counts: Counter[str] = Counter()

    # What a process does. `label` says it in words.

    def write(self, label: str, inode: int, offset: int, data: bytes | None) -> None:
        self._pending.append(Change(self._unique(label), inode, offset, data, {}))

    def rename(self, label: str, names: Iterable[tuple[str, Node | None]]) -> None:
        """Any change of names, as one step. None removes a name."""
        self._pending.append(Change(self._unique(label), -1, 0, None, dict(names)))

    def sync_file(self, inode: int) -> None:
        """It does not make the file's name durable."""
        self._flushed.update(
            change.name
            for change in self._pending
            if any(node and node[0] == inode for node in change.names.values())
        )
        self._settle([n for n, change in enumerate(self._pending) if change.inode == inode])

    def sync_folder(self, folder: str) -> None:
        inside = (
            n
            for n, change in enumerate(self._pending)
            if any(
                posixpath.dirname(path) == folder or f"{folder}/".startswith(path + "/")
                for path in change.names
            )
        )
        self._settle(self._with_needs(inside))

    def sync_all(self) -> None:
        self._settle(range(len(self._pending)))

    def _unique(self, label: str) -> str:
        self._counts[label] += 1
        return label + f" #{self._counts[label]}" * (self._counts[label] > 1)

    def _settle(self, positions: Iterable[int]) -> None:
        kept = dict.fromkeys(positions, WHOLE)
        self._apply(kept)
        self._pending = [change for n, change in enumerate(self._pending) if n not in kept]

    def _apply(self, kept: Kept) -> None:
        for position in sorted(kept):
            change = self._pending[position]
            if change.inode >= 0:
                content = self._contents.setdefault(change.inode, bytearray())
                change.write_to(content, kept[position])
            for path, node in change.names.items():
                self._names.pop(path, None)
                self._names.update({path: node} if node else {})

    # What a crash leaves

    def _with_needs(self, positions: Iterable[int]) -> list[int]:
        found = set(positions)
        later: dict[int, list[Change]] = defaultdict(list)  # By inode.
        for position in range(max(found, default=-1), -1, -1):
            change = self._pending[position]
            same = later[change.inode]
            if position in found or any(other.needs(change) for other in reversed(same)):
                found.add(position)
                same.append(change)
        return sorted(found)

    def _without(self, lost: int) -> list[int]:
        kept, gone = [*range(lost)], [self._pending[lost]]
        for position, change in enumerate(self._pending[lost + 1 :], lost + 1):
            gone.append(change) if any(map(change.needs, gone)) else kept.append(position)
        return kept

    def _usual(self) -> Kept:
        """Most file systems do save a file's name with its content."""
        flushed = (n for n, change in enumerate(self._pending) if change.name in self._flushed)
        return dict.fromkeys(self._with_needs(flushed), WHOLE)

    def _subsets(self) -> Iterator[Kept]:
        """The most telling come first."""
        pending, size = self._pending, len(self._pending)
        everything = range(size)
        latest = everything[::-1][:MAX_OF_A_PATTERN]
        yield dict.fromkeys((n for n in everything if pending[n].inode < 0), WHOLE)
        yield {}
        for position in latest:
            change, before = pending[position], dict.fromkeys(range(position), WHOLE)
            for how in [ZEROED] * bool(change.data) + [TORN] * change.can_tear():
                yield before | {position: how}
                yield dict.fromkeys(self._without(position), WHOLE) | {position: how}
        chosen: list[Iterable[int]] = [[n for n in everything if pending[n].inode >= 0]]
        chosen += [self._without(position) for position in latest]
        chosen += [self._with_needs([position]) for position in latest]
        chosen += [range(end) for end in range(size, 0, -max(1, size // MAX_OF_A_PATTERN))]
        for count in everything if self.is_exhausted() else ():
            chosen += map(self._with_needs, combinations(everything, count))
        yield from (dict.fromkeys(positions, WHOLE) for positions in chosen)

    def is_exhausted(self) -> bool:
        return len(self._pending) <= MAX_EXHAUSTED

    def is_clean(self) -> bool:
        return not self._pending

    def power_cuts(self) -> list[tuple[str, ...]]:
        """For each other folder that a power cut may leave, the changes that survive."""
        seen, found = {self.tree(self._usual())}, []
        for kept in self._subsets() if self._pending else ():
            if (tree := self.tree(kept)) not in seen:
                seen.add(tree)
                found.append(tuple(self._pending[n].name + how for n, how in sorted(kept.items())))
        return found

    def cut_power(self, survivors: Iterable[str] | None) -> None:
        kept = self._usual()
        if survivors is not None:
            names = set(survivors)
            kept = {
                position: how
                for position, change in enumerate(self._pending)
                for how in (WHOLE, ZEROED, TORN)
                if change.name + how in names
            }
            kept = dict.fromkeys(self._with_needs(kept), WHOLE) | kept
        self._apply(kept)
        self._pending = []
        live = {inode for inode, _ in self._names.values()}
        self._contents = {inode: data for inode, data in self._contents.items() if inode in live}

    def tree(self, kept: Kept | None = None) -> Tree:
        """By default, as a process sees it: with every change."""
        kept = dict.fromkeys(range(len(self._pending)), WHOLE) if kept is None else kept
        view = Volume()
        view._names, view._pending, view._contents = dict(self._names), self._pending, {}
        changed = {self._pending[position].inode for position in kept}
        for inode, content in self._contents.items():
            view._contents[inode] = content.copy() if inode in changed else content
        view._apply(kept)
        found, folders = [], {""}
        for path, (inode, kind) in sorted(view._names.items()):
            if posixpath.dirname(path) in folders:
                found.append((path, inode, kind, bytes(view._contents.get(inode, b""))))
                folders.update([path] if kind == FOLDER else [])
        return tuple(found)

    def unused_inode(self) -> int:
        nodes: list[Any] = [*self._names.values()]
        nodes += [node for change in self._pending for node in change.names.values() if node]
        written = (change.inode for change in self._pending)
        return 1 + max((*self._contents, *written, *(node[0] for node in nodes)), default=0)
