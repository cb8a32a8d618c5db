"""Shared memory. All of it is in private files, so a snapshot can put it back, and none is left."""

from __future__ import annotations

import errno
import mmap
import os
from dataclasses import dataclass, field

from worldline.hosts.native.calls.paths import AT_CWD
from worldline.hosts.native.calls.table import Int, answers
from worldline.hosts.native.real_files import DiskFile
from worldline.hosts.native.stub import put_text
from worldline.hosts.native.system_files import USER_ID
from worldline.hosts.native.tasks import Process, Thread
from worldline.kernel.tcp.endpoint import error

_CREATES, _MUST_BE_NEW, _ONLY_READS = 0o1000, 0o2000, 0o10000
_REMOVE, _DESCRIBE = 0, 2
_ZEROS = "/dev/zero"
_MAP_FIXED, _MAP_HUGE_PAGES = 0x10, 0x40000


@answers("mmap")
def map_shared(
    thread: Thread, at: int, size: int, access: Int, flags: Int, descriptor: Int
) -> int | None:
    """Only a shared mapping comes here."""
    disk, link = thread.tree.disk, thread.link_to(descriptor)
    if flags & _MAP_HUGE_PAGES:
        return -errno.ENOMEM
    if flags & mmap.MAP_ANONYMOUS or (thread.is_a_file(descriptor) and os.readlink(link) == _ZEROS):
        return _map_new_file(thread, at, size, access, flags & ~mmap.MAP_ANONYMOUS)
    if disk.is_own(link):
        disk.keep_mapped(link)
    is_on_disk = isinstance(thread.table.get(descriptor), DiskFile)
    if is_on_disk and access & mmap.PROT_WRITE and thread.machine.may_crash:
        disk.tracker.watch(os.open(link, os.O_RDONLY), is_mapped=True)
    return None


def _map_new_file(thread: Thread, at: int, size: int, access: int, flags: int) -> int:
    tracee = thread.tracee
    descriptor = tracee.call("memfd_create", put_text(tracee, "shared"), 0)
    try:
        os.truncate(thread.link_to(descriptor), size)
        thread.tree.disk.keep_mapped(thread.link_to(descriptor))
        return tracee.call("mmap", at, size, access, flags, descriptor, 0)
    finally:
        tracee.call("close", descriptor)


@answers("madvise")
def advise(thread: Thread, at: int, size: int, advice: Int) -> int:
    """Only advice to leave memory out of a fork comes here. A snapshot is a fork, and needs all."""
    return 0 if advice == mmap.MADV_DONTFORK else -errno.EINVAL


# System V's segments


@dataclass
class _Segment:
    key: int  # 0 if it is private, or has been removed.
    size: int
    path: str
    attached: dict[tuple[Process, int], None] = field(default_factory=dict)  # With the address.


def _segment(thread: Thread, number: int) -> _Segment:
    if number not in thread.tree.segments:
        raise error(errno.EINVAL)
    found: _Segment = thread.tree.segments[number]
    return found


@answers("shmget")
def shmget(thread: Thread, key: Int, size: int, flags: Int) -> int:
    segments = thread.tree.segments
    for number in (number for number, segment in segments.items() if key and segment.key == key):
        return -errno.EEXIST if flags & _CREATES and flags & _MUST_BE_NEW else number
    if key and not flags & _CREATES:
        return -errno.ENOENT
    number = len(segments) + 1
    path = thread.tree.disk.system_file(f"/segment/{number}", "")
    os.truncate(path, size)
    thread.tree.disk.keep_mapped(path)
    segments[number] = _Segment(key, size, path)
    return number


@answers("shmat")
def shmat(thread: Thread, number: Int, wanted: int, flags: Int) -> int:
    segment, tracee = _segment(thread, number), thread.tracee
    descriptor = tracee.call("openat", AT_CWD, put_text(tracee, segment.path), os.O_RDWR)
    access = mmap.PROT_READ | (0 if flags & _ONLY_READS else mmap.PROT_WRITE)
    kind = mmap.MAP_SHARED | (_MAP_FIXED if wanted else 0)
    address = tracee.call("mmap", wanted, segment.size, access, kind, descriptor, 0)
    tracee.call("close", descriptor)
    segment.attached[thread.process, address] = None
    return address


@answers("shmdt")
def shmdt(thread: Thread, address: int) -> int:
    """A child has the segments that its parent had attached."""
    for segment in thread.tree.segments.values():
        if any(at == address for _, at in segment.attached):
            segment.attached.pop((thread.process, address), None)
            return thread.tracee.call("munmap", address, segment.size)
    return -errno.EINVAL


@answers("shmctl")
def shmctl(thread: Thread, number: Int, command: Int, address: int) -> int:
    segment = _segment(thread, number)
    if command == _REMOVE:
        segment.key = 0
    elif command & 0xFF == _DESCRIBE:
        users = sum(process.status is None for process, _ in segment.attached)
        owner = (segment.key, *[USER_ID] * 4, 0o600)
        thread.memory.pack("i5I24xQ32xQ16x", address, *owner, segment.size, users)
    else:
        return -errno.EINVAL
    return 0
