"""What a power cut may keep, beside a plain model of a page cache.

In that model, any sector and the file's size may be written back after any change. That a sector is
whole and that nothing else is ordered is from Pillai and others, "All File Systems Are Not Created
Equal" (OSDI 2014), and from https://www.sqlite.org/atomiccommit.html#hardware_assumptions.
"""

from itertools import product
from random import Random

import pytest

from worldline.kernel import power_cuts
from worldline.kernel.disk import SECTOR, Disk
from worldline.kernel.power_cuts import PowerCuts
from worldline.model.effects import RenameFiles, WriteFile
from worldline.model.file_trees import FILE, FOLDER


def disk_with(old, writes):
    disk = Disk()
    disk.change(RenameFiles("creation", (("f", (1, FILE)),)))
    disk.change(WriteFile("old", 1, 0, old))
    disk.sync(None)
    for offset, data in writes:
        disk.change(WriteFile("truncation" if data is None else "write", 1, offset, data))
    return disk


def left(old, writes, keeps):
    disk = disk_with(old, writes)
    disk.cut_power(PowerCuts(disk).kept_by(keeps))
    return disk.boot().tree[0][3]


def explored(old, writes):
    choices = PowerCuts(disk_with(old, writes)).choices(True)
    return [left(old, writes, keeps) for keeps in (None, *choices)]


def written_back(old, writes):
    versions = [old]
    for offset, data in writes:
        last = versions[-1].ljust(offset, b"\0")
        versions.append(last[:offset] + data + last[offset + len(data) :])
    starts = range(0, len(versions[-1]), SECTOR)
    sectors = [{v[n : n + SECTOR].ljust(SECTOR, b"\0") for v in versions} for n in starts]
    sizes = {*map(len, versions), *(n for n in starts if n > len(old))}
    return {b"".join(chosen)[:size] for chosen in product(*sectors) for size in sizes}


def random_writes(random):
    old, writes = b"o" * random.choice([1, 512, 700, 1300]), []
    size = len(old)
    for letter in b"abc"[: random.randint(1, 3)]:
        offset = random.choice([size, random.randrange(size)])
        writes.append((offset, bytes([letter]) * random.choice([3, 512, 600])))
        size = max(size, offset + len(writes[-1][1]))
    return old, writes


def disagreements():
    exhausted = 0
    for seed in range(60):
        old, writes = random_writes(Random(seed))
        found, possible = explored(old, writes), written_back(old, writes)
        is_exhausted = PowerCuts(disk_with(old, writes)).are_exhausted()
        exhausted += is_exhausted
        if sorted(found) != sorted(possible if is_exhausted else possible.intersection(found)):
            yield seed
    assert exhausted > 50


def test_each_outcome_of_the_page_cache_is_tried_once_and_no_other():
    assert not [*disagreements()]


def test_that_catches_a_disk_that_never_tears_an_overwrite(monkeypatch):
    monkeypatch.setattr(power_cuts, "_part", lambda write, sectors: power_cuts.WHOLE)
    assert [*disagreements()]


def test_a_large_write_is_a_sample_that_has_holes_and_only_possible_sectors():
    old, writes = b"o" * SECTOR * 12, [(0, b"n" * SECTOR * 12)]
    assert not PowerCuts(disk_with(old, writes)).are_exhausted()
    found = explored(old, writes)
    assert {*found} <= written_back(old, writes)
    shapes = {content[::SECTOR].decode() for content in found}
    assert {"nnnnnnoooooo", "onnnnnnnnnnn", "nnnnnnnnnnno", "nnnnnnonnnnn"} < shapes


def test_sectors_that_a_write_leaves_as_they_were_are_not_varied():
    old = b"o" * SECTOR * 100
    assert len(explored(old, [(0, b"n" + old[2:] + b"n")])) == 4


@pytest.mark.parametrize(
    ("keeps", "content"),
    [
        ([], b"old"),
        (["write (torn)"], b"old" + b"a" * 509),
        (["write (zeroed)"], b"old" + bytes(600)),
        (["write #2"], b"old" + b"a" * 600 + b"b"),
        (["write #2 (zeroed)"], b"old" + b"a" * 600 + b"\0"),
        (["write (lost)", "write #2 (zeroed)"], b"old" + bytes(601)),
        (["write (bytes 512-602)"], b"old" + bytes(509) + b"a" * 91),
        (["write (torn; size 603)"], b"old" + b"a" * 509 + bytes(91)),
        (["no such change"], b"old"),
    ],
)
def test_what_a_schedule_keeps(keeps, content):
    assert left(b"old", [(3, b"a" * 600), (603, b"b")], keeps) == content


def test_a_folder_that_is_made_again_has_none_of_the_old_ones_files():
    disk = Disk()
    disk.change(RenameFiles("old", (("d", (1, FOLDER)), ("d/f", (2, FILE)))))
    disk.sync(None)
    for label, name in (
        ("unlink", ("d/f", None)),
        ("rmdir", ("d", None)),
        ("new", ("d", (3, FOLDER))),
    ):
        disk.change(RenameFiles(label, (name,)))
    disk.cut_power(PowerCuts(disk).kept_by(["new"]))
    assert disk.boot().tree == (("d", 3, FOLDER, b""),)
