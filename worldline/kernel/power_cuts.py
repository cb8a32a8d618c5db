"""What a power cut may leave of a disk's pending changes, and how a schedule names that.

Each sector holds any one of the versions that it has had since it was synced. So does each file's
size, whatever its sectors hold. A change of names is whole, and needs the earlier changes of the
same names. See Pillai and others, "All File Systems Are Not Created Equal" (OSDI 2014).
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property
from itertools import chain, islice, product
from math import prod
from random import Random

from worldline.kernel.disk import (
    SECTOR,
    WHOLE,
    ZEROED,
    Disk,
    Kept,
    Part,
    apply_write,
    end_of,
    sectors_of,
    spans_of,
    with_needs,
)
from worldline.model.effects import RenameFiles, WriteFile
from worldline.model.file_trees import LOST

MAX_EXHAUSTED = 256  # With more combinations than this, only some are tried.
MAX_OF_A_PATTERN = 8
MIN_TRIED = 12
MAX_WORK = 20_000  # Combinations times the names and changes in each, beyond `MIN_TRIED` of them.
_NAME = re.compile(r"(.*) \((zeroed|torn|bytes [-\d, ]+)(?:; size (\d{1,9}))?\)", re.DOTALL)


def _whole(numbers: Iterable[int]) -> Kept:
    return dict.fromkeys(numbers, WHOLE)


def _torn(write: WriteFile) -> Part:
    return Part((1 << len(sectors_of(write)) // 2) - 1)


def _part(write: WriteFile, sectors: Iterable[int]) -> Part:
    bits = bytearray(b"0" * (len(own := sectors_of(write)) + 1))
    for sector in sectors:
        bits[own.start - sector - 1] = ord("1")
    return Part(int(bits, 2))


class _File:
    """One file's pending writes, truncations and changes of its mode or times."""

    def __init__(self, durable: bytes | bytearray, writes: dict[int, WriteFile]) -> None:
        self.writes = writes
        self.altered: dict[int, list[int]] = {}  # The sectors to which each write gives new bytes.
        # Each change that its inode may be as of, with the size then. An append grows by sectors.
        self.sizes = [(0, len(durable))]
        content = bytearray(durable)
        for number, write in writes.items():
            self.altered[number] = [s for s in sectors_of(write) if _alters(write, s, content)]
            before = len(content)
            apply_write(content, write)
            if len(content) > before or not write.data:
                steps = (s * SECTOR for s in sectors_of(write)[1:] if s * SECTOR > before)
                self.sizes += [(number, size) for size in (*steps, len(content))]

    def usual_needs(self) -> Iterator[tuple[int, set[int]]]:
        """The earlier changes that each one usually follows to the disk."""
        writers, truncation = dict[int, int](), set[int]()
        for number, write in self.writes.items():
            sectors = sectors_of(write)
            if write.data is None:
                yield number, truncation | {*writers.values()}
                writers, truncation = {}, {number}
            else:
                yield number, truncation | {writers[s] for s in sectors if s in writers}
                writers |= dict.fromkeys(sectors, number)

    def telling_parts(self, number: int) -> list[Part]:
        """The ways to keep some of a write that are likeliest to cause bugs."""
        write, altered = self.writes[number], self.altered[number]
        half = len(altered) // 2
        subsets = (altered[:half], altered[1:], altered[:-1], altered[:half] + altered[half + 1 :])
        zeroed = [ZEROED] if write.data else []
        return [*zeroed, *(_part(write, each) for each in subsets if each)]

    def count_outcomes(self) -> int:
        """It stops counting above `MAX_EXHAUSTED`."""
        count = 0
        for last, size in self.sizes:
            count += prod(len(each) + 1 for each in self._writers(last, size).values())
            if count > MAX_EXHAUSTED:
                break
        return count

    def outcomes(self) -> Iterator[Kept]:
        for last, size in self.sizes:
            writers = self._writers(last, size)
            for counts in product(*(range(len(each) + 1) for each in writers.values())):
                yield self._kept(last, size, writers, counts)

    def any_outcome(self, random: Random) -> Kept:
        last, size = random.choice([self.sizes[-1], random.choice(self.sizes)])
        writers = self._writers(last, size)
        counts = [random.randint(0, len(each)) for each in writers.values()]
        return self._kept(last, size, writers, counts)

    def _writers(self, last: int, size: int) -> dict[int, list[int]]:
        """The writes that may show in each sector, if the inode is as of change `last`."""
        found: dict[int, list[int]] = {}
        for number, write in self.writes.items():
            if write.data is None and number > last:  # What follows it goes to other blocks.
                size = min(size, write.offset // SECTOR * SECTOR)
            elif write.data is None:
                found = {s: each for s, each in found.items() if s * SECTOR < write.offset}
            for sector in self.altered[number]:
                if max(sector * SECTOR, write.offset) < size:
                    found.setdefault(sector, []).append(number)
        return found

    def _kept(
        self, last: int, size: int, writers: dict[int, list[int]], counts: Iterable[int]
    ) -> Kept:
        """Keep the first `counts` writes of each sector."""
        sectors = defaultdict(list)
        for (sector, numbers), count in zip(writers.items(), counts, strict=True):
            for number in numbers[:count]:
                sectors[number].append(sector)
        kept = _whole(n for n, write in self.writes.items() if n <= last and not write.data)
        for number, some in sectors.items():
            is_whole = len(some) == len(self.altered[number])
            kept[number] = WHOLE if is_whole else _part(self.writes[number], some)
        if last and self._size(kept) < size:
            kept.setdefault(last, ZEROED)
        if self._size(kept) != size:
            kept[max(kept)] = kept[max(kept)]._replace(size=size)
        return kept

    def _size(self, kept: Kept) -> int:
        size = self.sizes[0][1]
        for number, part in sorted(kept.items()):
            write = self.writes[number]
            spans = spans_of(write, part.sectors) if part.sectors > 0 else [(0, end_of(write))]
            size = write.offset if write.data is None else max(size, *(end for _, end in spans))
        return size


def _alters(write: WriteFile, sector: int, content: bytes | bytearray) -> bool:
    start = max(sector * SECTOR, write.offset)
    new = (write.data or b"")[start - write.offset : (sector + 1) * SECTOR - write.offset]
    return new != content[start : start + len(new)].ljust(len(new), b"\0")


class PowerCuts:
    def __init__(self, disk: Disk) -> None:
        self._disk, self._pending = disk, disk.pending
        self._needs = {number: set(disk.needs(number)) for number in disk.pending}
        self._renames: dict[int, RenameFiles] = {}
        writes: dict[int, dict[int, WriteFile]] = defaultdict(dict)
        for number, (_, effect, _) in disk.pending.items():
            if isinstance(effect, RenameFiles):
                self._renames[number] = effect
            else:
                writes[effect.inode][number] = effect
        contents = disk.durable.contents
        self._files = {i: _File(contents.get(i, b""), each) for i, each in writes.items()}
        for file in self._files.values():
            self._needs.update(file.usual_needs())
        self.commits = [number for number, effect in self._renames.items() if effect.is_commit]

    def are_exhausted(self) -> bool:
        return self._all is not None

    def choices(self, undoes_commits: bool, follows_change: bool = False) -> list[tuple[str, ...]]:
        """The `keeps` of each outcome other than the usual one, the telling ones first.

        If the cut `follows_change`, a sample keeps some of that: an earlier cut has the rest.
        """
        if self._all is not None:
            tried = chain(self._telling(), self._all)
        else:
            count = max(MIN_TRIED, MAX_WORK // (len(self._pending) + len(self._disk.durable.names)))
            last = max(self._pending)
            telling = (kept for kept in self._telling() if last in kept or not follows_change)
            tried = chain(islice(telling, count), self._drawn(min(count // 4, 16)))
        sure = {} if undoes_commits else self._with_needs(self.commits)
        found = {self._outcome(usual := self.kept_by(None)): usual}
        for kept in tried:
            found.setdefault(self._outcome(kept | sure), kept | sure)
        return [self._names(kept) for kept in found.values() if kept is not usual]

    def _outcome(self, kept: Kept) -> Hashable:
        """What a process could find. Times count only where they were set for their own sake."""
        files = self._disk.durable.after(self._pending, kept)
        names = files.reachable()
        found: list[Hashable] = [*names.items()]
        for inode, _ in names.values():
            if file := self._files.get(inode):
                found.append(hash(files.content(inode)))
                if any(write.data == b"" for write in file.writes.values()):
                    _, mode, accessed, modified, _, padded_size = files.statuses[inode][1]
                    found.append((mode, accessed, modified, padded_size))
        return tuple(found)

    # Combinations

    def _with_needs(self, numbers: Iterable[int]) -> Kept:
        return _whole(with_needs(numbers, self._needs.__getitem__))

    def _without(self, lost: Iterable[int]) -> Kept:
        gone = set(lost)
        for number, needs in self._needs.items():
            if not gone.isdisjoint(needs):
                gone.add(number)
        return _whole(self._pending.keys() - gone)

    def _telling(self) -> Iterator[Kept]:
        numbers, renames = list(self._pending), _whole(self._renames)
        files = {number: file for file in self._files.values() for number in file.writes}
        latest = numbers[::-1][:MAX_OF_A_PATTERN]
        yield renames
        yield {}
        yield renames | {n: ZEROED if file.writes[n].data else WHOLE for n, file in files.items()}
        yield _whole(files)
        yield _whole(numbers)
        for number in latest:
            others, before = self._without([number]), _whole(n for n in numbers if n < number)
            yield others
            yield self._with_needs([number])
            for part in files[number].telling_parts(number) if number in files else ():
                yield before | {number: part}
                yield others | {number: part}
        for end in range(len(numbers), 0, -max(1, len(numbers) // MAX_OF_A_PATTERN)):
            yield _whole(numbers[:end])
            yield self._without([numbers[end - 1]])

    def _drawn(self, count: int) -> Iterator[Kept]:
        random = Random(max(self._pending))
        for _ in range(count):
            kept = self._with_needs(n for n in self._renames if random.random() < 0.75)
            for file in self._files.values():
                kept |= file.any_outcome(random)
            yield kept

    @cached_property
    def _all(self) -> list[Kept] | None:
        """Every combination, or None if there are too many."""
        found: list[Kept] = [{}]
        if len(self._pending) > MAX_EXHAUSTED:
            return None
        for number in self._renames:
            found += [
                kept | {number: WHOLE} for kept in found if self._needs[number] <= kept.keys()
            ]
            if len(found) > MAX_EXHAUSTED:
                return None
        for file in self._files.values():
            if len(found) * file.count_outcomes() > MAX_EXHAUSTED:
                return None
            found = [others | own for others, own in product(found, file.outcomes())]
        return found

    # Their names in a schedule

    def kept_by(self, keeps: Iterable[str] | None) -> Kept:
        """What a cut with these `keeps` leaves. It also keeps what they need, unless that is lost.

        By default, a name is saved with its synced file, as on most file systems.
        """
        if keeps is None:
            return self._with_needs([*self.commits, *self._disk.flushed & self._pending.keys()])
        numbers = {change.name: number for number, change in self._pending.items()}
        kept, lost = Kept(), set[int]()
        for name in keeps:
            if name in numbers:
                kept[numbers[name]] = WHOLE
            elif name.removesuffix(LOST) in numbers:
                lost.add(numbers[name.removesuffix(LOST)])
            elif (match := _NAME.fullmatch(name)) and match[1] in numbers:
                if isinstance(write := self._pending[numbers[match[1]]].effect, WriteFile):
                    size = None if match[3] is None else int(match[3])
                    kept[numbers[match[1]]] = _read_part(write, match[2])._replace(size=size)
        asked = [*kept, *(number for number in self.commits if number not in lost)]
        lost -= self._renames.keys()  # A change of names cannot do without what it needs.
        return _whole(with_needs(asked, lambda number: self._needs[number] - lost)) | kept

    def _names(self, kept: Kept) -> tuple[str, ...]:
        implied = [*self.commits, *(each for number in kept for each in self._needs[number])]
        names = {number: LOST for number in implied if number not in kept}
        for number, part in kept.items():
            write = self._pending[number].effect
            names[number] = _suffix(write, part) if isinstance(write, WriteFile) else ""
        return tuple(
            self._pending[number].name + suffix for number, suffix in sorted(names.items())
        )


def _suffix(write: WriteFile, part: Part) -> str:
    if part == WHOLE:
        return ""
    sectors = part.sectors & (1 << len(sectors_of(write))) - 1
    spans = ", ".join(f"{start}-{end - 1}" for start, end in spans_of(write, sectors))
    words = (
        "zeroed" if not sectors else "torn" if Part(sectors) == _torn(write) else f"bytes {spans}"
    )
    return f" ({words})" if part.size is None else f" ({words}; size {part.size})"


def _read_part(write: WriteFile, words: str) -> Part:
    if words == "torn":
        return _torn(write)
    own, spans = sectors_of(write), re.findall(r"(\d+)-(\d+)", words)
    runs = (
        range(max(own.start, int(first) // SECTOR), min(own.stop, int(last) // SECTOR + 1))
        for first, last in spans
    )
    return _part(write, chain.from_iterable(runs))
