"""The calls that take a path: to look at a file, or to make, move or remove a name."""

from __future__ import annotations

import errno
import os
import stat

from worldline.hosts.native.calls.paths import AT_CWD, changing, real_path
from worldline.hosts.native.calls.table import Int, Long, answers
from worldline.hosts.native.pipes import Pipe
from worldline.hosts.native.stub import put_text
from worldline.hosts.native.system_files import USER_ID
from worldline.hosts.native.tasks import Thread
from worldline.hosts.native.x86_64 import STAT
from worldline.machine.file_status import BLOCK

_NO_FOLLOW, _REMOVES_FOLDER, _FOLLOWS, _EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
_NOW, _UNCHANGED = (1 << 30) - 1, (1 << 30) - 2  # In place of a time's nanoseconds.
_EXT4, _BLOCKS = 0xEF53, 1 << 24


def status_of(thread: Thread, real: str, follows: bool) -> bytes:
    """A `struct stat`, with nothing in it that differs between runs."""
    found, disk = os.stat(real, follow_symlinks=follows), thread.tree.disk
    names = disk.tracker.count_names(found)
    if (file := disk.tracker.file_of(found)) is not None:
        found = file.result(found)
    elif found.st_ctime_ns >= disk.made_ns or not stat.S_ISREG(found.st_mode):
        found = disk.untracked(found)
    times = [
        part for ns in (found.st_mtime_ns,) * 2 + (found.st_ctime_ns,) for part in divmod(ns, 10**9)
    ]
    sizes = found.st_rdev, found.st_size, found.st_blksize, found.st_blocks
    owner = USER_ID, USER_ID  # Of every file, so that it is the same whoever runs Worldline.
    return STAT.pack(found.st_dev, found.st_ino, names, found.st_mode, *owner, *sizes, *times)


@answers("newfstatat")
def stat_at(thread: Thread, folder: Int, name: int, address: int, flags: Int) -> int:
    path = thread.memory.text(name) if name else ""
    if not (path or flags & _EMPTY_PATH):
        return -errno.ENOENT
    if not path:
        return fstat(thread, folder, address)
    real = real_path(thread, folder, path)
    thread.memory.write(address, status_of(thread, real, not flags & _NO_FOLLOW))
    return 0


@answers("stat")
def stat_path(thread: Thread, name: int, address: int) -> int:
    return stat_at(thread, AT_CWD, name, address, 0)


@answers("lstat")
def lstat(thread: Thread, name: int, address: int) -> int:
    return stat_at(thread, AT_CWD, name, address, _NO_FOLLOW)


@answers("fstat")
def fstat(thread: Thread, descriptor: Int, address: int) -> int:
    try:
        status = status_of(thread, real_path(thread, descriptor, ""), True)
    except FileNotFoundError:
        return -errno.EBADF
    thread.memory.write(address, status)
    return 0


@answers("statfs")
def statfs(thread: Thread, name: int, address: int) -> int:
    os.stat(real_path(thread, AT_CWD, thread.memory.text(name)))
    return fstatfs(thread, 0, address)


@answers("fstatfs")
def fstatfs(thread: Thread, descriptor: Int, address: int) -> int:
    counts = (_BLOCKS, _BLOCKS // 2, _BLOCKS // 2, _BLOCKS, _BLOCKS // 2)
    thread.memory.pack("7q8x3q32x", address, _EXT4, BLOCK, *counts, 255, BLOCK, 0x20)
    return 0


def with_real_path(thread: Thread, position: int, folder: int = AT_CWD) -> int | None:
    """Let Linux make a call that changes no file, with the real path as this argument."""
    arguments = thread.tracee.arguments
    path = thread.memory.text(arguments[position])
    if (real := real_path(thread, folder, path)) == path or not path.startswith("/"):
        return None
    return thread.tracee.call(None, *arguments[:position], put_text(thread.tracee, real))


@answers("access", "chdir")
def by_first_argument(thread: Thread) -> int | None:
    return with_real_path(thread, 0)


@answers("faccessat")
def by_second_argument(thread: Thread, folder: Int) -> int | None:
    return with_real_path(thread, 1, folder)


@answers("fchdir")
def fchdir(thread: Thread) -> None:
    return None


@answers("getcwd")
def getcwd(thread: Thread, address: int, room: int) -> int:
    path = os.fsencode(thread.tree.disk.shown(os.readlink(real_path(thread, AT_CWD, "")))) + b"\0"
    if len(path) > room:
        return -errno.ERANGE
    thread.memory.write(address, path)
    return len(path)


@answers("readlinkat")
def readlink_at(thread: Thread, folder: Int, name: int, address: int, room: Int) -> int:
    if (path := thread.memory.text(name)) == "/proc/self":
        target = str(thread.process.pid)
    else:
        target = thread.tree.disk.shown(os.readlink(real_path(thread, folder, path)))
    thread.memory.write(address, data := os.fsencode(target)[:room])
    return len(data)


@answers("readlink")
def readlink(thread: Thread, name: int, address: int, room: Int) -> int:
    return readlink_at(thread, AT_CWD, name, address, room)


# Changes. The thread makes each itself, so that its umask and its lack of privileges apply.


def _must_exist(thread: Thread, folder: int, path: str) -> None:
    """So that a try at removing what is not there is no change to a real file."""
    os.lstat(real_path(thread, folder, path))


@answers("mkdirat")
def mkdir_at(thread: Thread, folder: Int, name: int, mode: Int) -> int:
    if os.path.lexists(real_path(thread, folder, path := thread.memory.text(name))):
        return -errno.EEXIST
    with changing(thread, folder, path) as real:
        return thread.tracee.call("mkdir", put_text(thread.tracee, real), mode)


@answers("mkdir")
def mkdir(thread: Thread, name: int, mode: Int) -> int:
    return mkdir_at(thread, AT_CWD, name, mode)


@answers("mknodat")
def mknod_at(thread: Thread, folder: Int, name: int, mode: Int) -> int:
    """No user may make a device."""
    if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
        return -errno.EPERM
    with changing(thread, folder, thread.memory.text(name)) as real:
        thread.tracee.call("mknod", put_text(thread.tracee, real), mode, 0)
    if stat.S_ISFIFO(mode):
        thread.tree.named_pipes[thread.tree.disk.untracked(os.stat(real)).st_ino] = Pipe()
    return 0


@answers("mknod")
def mknod(thread: Thread, name: int, mode: Int) -> int:
    return mknod_at(thread, AT_CWD, name, mode)


@answers("unlinkat")
def unlink_at(thread: Thread, folder: Int, name: int, flags: Int) -> int:
    _must_exist(thread, folder, path := thread.memory.text(name))
    with changing(thread, folder, path) as real:
        return thread.tracee.call("unlinkat", AT_CWD, put_text(thread.tracee, real), flags)


@answers("unlink")
def unlink(thread: Thread, name: int) -> int:
    return unlink_at(thread, AT_CWD, name, 0)


@answers("rmdir")
def rmdir(thread: Thread, name: int) -> int:
    return unlink_at(thread, AT_CWD, name, _REMOVES_FOLDER)


def _with_two_names(
    thread: Thread, call: str, old: tuple[int, int], new: tuple[int, int], flags: int
) -> int:
    tracee, text, follows = thread.tracee, thread.memory.text, call == "linkat" and flags & _FOLLOWS
    _must_exist(thread, old[0], text(old[1]))
    with (
        changing(thread, old[0], text(old[1]), bool(follows)) as source,
        changing(thread, new[0], text(new[1])) as target,
    ):
        thread.tree.disk.tracker.suspect(source)  # Again, in case another thread has run since.
        first, second = put_text(tracee, source), put_text(tracee, target, slot=1)
        return tracee.call(call, AT_CWD, first, AT_CWD, second, flags)


@answers("renameat2")
def rename_with(thread: Thread, folder: Int, old: int, to: Int, new: int, flags: Int) -> int:
    return _with_two_names(thread, "renameat2", (folder, old), (to, new), flags)


@answers("renameat")
def rename_at(thread: Thread, folder: Int, old: int, to: Int, new: int) -> int:
    return rename_with(thread, folder, old, to, new, 0)


@answers("rename")
def rename(thread: Thread, old: int, new: int) -> int:
    return rename_with(thread, AT_CWD, old, AT_CWD, new, 0)


@answers("linkat")
def link_at(thread: Thread, folder: Int, old: int, to: Int, new: int, flags: Int) -> int:
    return _with_two_names(thread, "linkat", (folder, old), (to, new), flags)


@answers("link")
def link(thread: Thread, old: int, new: int) -> int:
    return link_at(thread, AT_CWD, old, AT_CWD, new, 0)


@answers("symlinkat")
def symlink_at(thread: Thread, target: int, folder: Int, name: int) -> int:
    with changing(thread, folder, thread.memory.text(name)) as real:
        os.symlink(thread.tree.disk.real(thread.memory.text(target)), real)
    return 0


@answers("symlink")
def symlink(thread: Thread, target: int, name: int) -> int:
    return symlink_at(thread, target, AT_CWD, name)


@answers("fchmodat")
def chmod_at(thread: Thread, folder: Int, name: int, mode: Int) -> int:
    _must_exist(thread, folder, path := thread.memory.text(name) if name else "")
    if path or thread.is_a_file(folder):
        with changing(thread, folder, path, follows=True) as real:
            os.chmod(real if path else thread.link_to(folder), stat.S_IMODE(mode))
    return 0


@answers("chmod")
def chmod(thread: Thread, name: int, mode: Int) -> int:
    return chmod_at(thread, AT_CWD, name, mode)


@answers("fchmod")
def fchmod(thread: Thread, descriptor: Int, mode: Int) -> int:
    return chmod_at(thread, descriptor, 0, mode)


@answers("chown", "lchown", "fchown")
def chown(thread: Thread, file: int, user: Int, group: Int) -> int:
    """There is one user, who may give a file to nobody else."""
    return 0 if {user, group} <= {USER_ID, -1} else -errno.EPERM


@answers("fchownat")
def chown_at(thread: Thread, folder: Int, name: int, user: Int, group: Int) -> int:
    return chown(thread, name, user, group)


@answers("truncate")
def truncate(thread: Thread, name: int, size: Long) -> int:
    _must_exist(thread, AT_CWD, path := thread.memory.text(name))
    with changing(thread, AT_CWD, path, follows=True) as real:
        return thread.tracee.call(None, put_text(thread.tracee, real))


@answers("utimensat")
def utimensat(thread: Thread, folder: Int, name: int, address: int, flags: Int) -> int:
    given = thread.memory.unpack("4q", address) if address else (0, _NOW, 0, _NOW)
    path, follows = thread.memory.text(name) if name else "", not flags & _NO_FOLLOW
    old = os.stat(reached := real_path(thread, folder, path), follow_symlinks=follows)
    now = thread.machine.wall_clock()
    accessed, modified = (
        {_NOW: now, _UNCHANGED: kept}.get(fraction, seconds * 10**9 + fraction)
        for seconds, fraction, kept in (
            (*given[:2], old.st_atime_ns),
            (*given[2:], old.st_mtime_ns),
        )
    )
    if path or thread.is_a_file(folder):
        with changing(thread, folder, path, follows):
            os.utime(reached, ns=(accessed, modified), follow_symlinks=follows)
            if (file := thread.tree.disk.tracker.file_of(old)) and not file.paths:
                file.accessed_ns, file.modified_ns, file.changed_ns = accessed, modified, now
    return 0
