"""Opening real files, and the calls on those that are open."""

from __future__ import annotations

import errno
import os
import re
import struct
from pathlib import Path

from worldline.hosts.native.calls.paths import AT_CWD, changing, real_path
from worldline.hosts.native.calls.table import Int, Long, answers
from worldline.hosts.native.descriptions import Description, Entropy
from worldline.hosts.native.machine import FILE_WRITE
from worldline.hosts.native.memory import Span
from worldline.hosts.native.pipes import Pipe
from worldline.hosts.native.real_files import DiskFile, RealFile, state_of
from worldline.hosts.native.stub import put_text
from worldline.hosts.native.tasks import Interrupted, Thread
from worldline.model.assumptions import OWN_FILES
from worldline.model.effects import Sync

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_RANDOM, _SINKS = ("/dev/random", "/dev/urandom"), ("/dev/null", "/dev/zero", "/dev/full")
_A_DESCRIPTOR = re.compile(r"/proc/\d+/fd/(\d+)")
_KEEPS_SIZE = 1
_UNKNOWN, _FOLDER, _FILE, _LINK = 0, 4, 8, 10
_ENTRY = struct.Struct("QqHB")  # The start of a `struct linux_dirent64`.


@answers("openat")
def open_at(thread: Thread, folder: Int, name: int, flags: Int, mode: Int) -> int | None:
    if not (path := thread.memory.text(name)):
        return -errno.ENOENT
    real, disk, tracee = real_path(thread, folder, path), thread.tree.disk, thread.tracee

    def opened() -> int:
        return tracee.call("openat", AT_CWD, put_text(tracee, real), flags, mode)

    if real in _RANDOM:
        return thread.table.install(opened(), Entropy(thread.machine.entropy))
    if (again := _reopened(thread, real)) is not None:
        blocking = os.O_NONBLOCK if again.is_nonblocking else 0
        return thread.hold(again, flags & os.O_CLOEXEC | blocking)
    if thread.tree.named_pipes and not flags & os.O_PATH and Path(real).is_fifo():
        return _open_named_pipe(thread, real, flags)
    if not flags & os.O_TRUNC and disk.is_private(real) and (file := disk.tracker.file_at(real)):
        if flags & _WRITES:
            thread.machine.note(OWN_FILES)
        descriptor = opened() if path.startswith("/") else tracee.call()
        return thread.table.install(descriptor, DiskFile(file, flags))
    is_new = flags & os.O_CREAT and not os.path.exists(real)
    if (flags & _WRITES or is_new) and os.path.realpath(real) not in _SINKS:
        if not is_new and flags & os.O_CREAT and flags & os.O_EXCL:
            return -errno.EEXIST
        if not flags & os.O_CREAT:
            os.stat(real)
        with changing(thread, folder, path, follows=True) as real:
            descriptor = opened()
    elif disk.is_private(real):
        descriptor = opened()
    else:
        real = disk.to_read(real, flags)
        descriptor = tracee.call() if path in (real, real[-len(path) :].lstrip("/")) else opened()
        return thread.table.install(descriptor, RealFile(flags))
    file = disk.tracker.file_at(thread.link_to(descriptor))
    return thread.table.install(descriptor, DiskFile(file, flags) if file else RealFile(flags))


def _open_named_pipe(thread: Thread, real: str, flags: int) -> int:
    """See fifo(7)."""
    inode, access = thread.tree.disk.untracked(os.stat(real)).st_ino, flags & os.O_ACCMODE
    pipe = thread.tree.named_pipes.setdefault(inode, Pipe())
    if access == os.O_WRONLY and flags & os.O_NONBLOCK and not pipe.has_reader:
        return -errno.ENXIO
    end = pipe.open(reads=access != os.O_WRONLY, writes=access != os.O_RDONLY)
    descriptor, opened = thread.hold(end, flags), (pipe.readers_ever, pipe.writers_ever)

    def has_met() -> bool:
        other = pipe.writers_ever > opened[1] if end.reads else pipe.readers_ever > opened[0]
        return other or (pipe.has_reader and pipe.has_writer)

    try:
        if not flags & os.O_NONBLOCK:
            thread.wait(has_met, [pipe])
    except Interrupted:
        thread.table.remove(descriptor)
        thread.tracee.call("close", descriptor)
        raise
    return descriptor


def _reopened(thread: Thread, real: str) -> Description | None:
    """The pipe or the output that a path such as /dev/stderr names."""
    match = _A_DESCRIPTOR.fullmatch(real) if real.startswith("/proc/") else None
    file = thread.table.get(int(match[1])) if match else None
    return None if isinstance(file, RealFile) else file


@answers("open")
def open_path(thread: Thread, name: int, flags: Int, mode: Int) -> int | None:
    return open_at(thread, AT_CWD, name, flags, mode)


@answers("creat")
def create(thread: Thread, name: int, mode: Int) -> int | None:
    return open_at(thread, AT_CWD, name, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, mode)


def position(thread: Thread, descriptor: int) -> int:
    return state_of(thread.tracee.pid, descriptor).position


def write(thread: Thread, descriptor: int, open_file: DiskFile, spans: list[Span], at: int) -> int:
    """Let Linux make the thread's call, and tell the disk. `at` is -1 for the file's position."""
    thread.offer_preemption(FILE_WRITE)
    tracker, link, data = thread.tree.disk.tracker, thread.link_to(descriptor), b""
    count = thread.tracee.call()
    if thread.machine.may_crash:
        data = thread.memory.gather(spans)[:count]
        if open_file.flags & os.O_APPEND:
            at = os.stat(link).st_size - count
        elif at < 0:
            at = position(thread, descriptor) - count
    tracker.wrote(open_file.file, link, at, data)
    if open_file.flags & os.O_DSYNC:
        tracker.sync(link)
    return count


@answers("fsync", "fdatasync")
def fsync(thread: Thread, descriptor: Int) -> int:
    if not thread.is_a_file(descriptor):
        return -errno.EINVAL
    thread.tree.disk.tracker.sync(thread.link_to(descriptor))
    return 0


@answers("sync", "syncfs")
def sync(thread: Thread) -> int:
    thread.tree.disk.tracker.scan()
    if thread.machine.may_crash:
        thread.machine.tell(Sync(None))
    return 0


@answers("sync_file_range", "msync")
def start_writing(thread: Thread) -> int:
    """The first promises nothing. What is written through a mapping counts as durable at once."""
    thread.tree.disk.tracker.scan()
    return 0


@answers("fallocate")
def allocate(thread: Thread, descriptor: Int, mode: Int, start: Long, size: Long) -> int | None:
    """The disk is never full, so no real room is set aside."""
    if mode not in (0, _KEEPS_SIZE) or not isinstance(thread.table.get(descriptor), DiskFile):
        return resize(thread, descriptor)
    if mode != _KEEPS_SIZE and start + size > os.stat(thread.link_to(descriptor)).st_size:
        with changing(thread, descriptor, "", follows=True):
            thread.tracee.call("ftruncate", descriptor, start + size)
    return 0


@answers("ftruncate")
def resize(thread: Thread, descriptor: Int) -> int | None:
    if not isinstance(thread.table.get(descriptor), DiskFile):
        return None
    with changing(thread, descriptor, "", follows=True):
        return thread.tracee.call()


@answers("getdents64")
def list_folder(thread: Thread, descriptor: Int, address: int, room: Int) -> int:
    """The names are sorted, since their real order depends on the file system and its past."""
    thread.check_open(descriptor)
    folder, at = thread.described(descriptor, RealFile, errno.ENOTDIR), position(thread, descriptor)
    if not at:
        folder.listing = [(b".", _FOLDER), (b"..", _FOLDER), *_names_in(thread, descriptor)]
    data = bytearray()
    while at < len(folder.listing):
        name, kind = folder.listing[at]
        if len(data) + (size := (_ENTRY.size + len(name) + 8) // 8 * 8) > room:
            break
        at += 1
        data += (_ENTRY.pack(at, at, size, kind) + name).ljust(size, b"\0")
    if not data:
        return -errno.EINVAL if at < len(folder.listing) else 0
    thread.memory.write(address, bytes(data))
    thread.tracee.call("lseek", descriptor, at, os.SEEK_SET)
    return len(data)


def _names_in(thread: Thread, descriptor: int) -> list[tuple[bytes, int]]:
    if os.readlink(link := thread.link_to(descriptor)) == "/proc":
        return [(b"%d" % pid, _FOLDER) for pid in sorted(thread.tree.processes)]
    with os.scandir(os.fsencode(link)) as entries:
        return sorted((entry.name, _type_of(entry)) for entry in entries)


def _type_of(entry: os.DirEntry[bytes]) -> int:
    if entry.is_symlink():
        return _LINK
    return _FOLDER if entry.is_dir() else _FILE if entry.is_file() else _UNKNOWN
