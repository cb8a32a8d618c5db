"""Finds the real file that a call's path names, and refuses a change to one outside the world."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from worldline.hosts.native import system_files
from worldline.hosts.native.disk import is_beneath
from worldline.hosts.native.tasks import Thread
from worldline.kernel.tcp.endpoint import error
from worldline.machine.tracking import Cause
from worldline.model.assumptions import OWN_FILES, SHARED_FILES
from worldline.model.errors import PYTHON_HOST_ONLY, REAL_FILE, InputError, Mistake

AT_CWD = -100
_OF_A_PROCESS = re.compile(r"/proc/(self|thread-self|\d+)(/.*)?")
_REAL_PARTS = re.compile(r"|/(exe|cwd|maps|cmdline|environ|fd|fd/.*)")  # The same in every run.
_STREAMS = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}
_DEVICES = ("/dev", "/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_UNSEEN = ("/proc/", "/sys/", "/dev/", "/etc/localtime", "/etc/machine-id")


def real_path(thread: Thread, folder: int, path: str) -> str:
    """`folder` is the descriptor from which a relative path starts. Links are not followed."""
    real = _translated(thread, folder, path)
    thread.tree.disk.note_use(real)
    return real


def _translated(thread: Thread, folder: int, path: str) -> str:
    if not path.startswith("/"):
        start = thread.link_to(folder) if folder != AT_CWD else f"/proc/{thread.tracee.pid}/cwd"
        try:
            return os.path.join(os.readlink(start), path) if path else start
        except FileNotFoundError:
            raise error(errno.EBADF) from None
    if "//" in path or "/." in path:
        path = _plain(path)
    if path.startswith(("/proc/", "/sys/", "/dev/", "/etc/")):
        return _system_path(thread, path)
    return thread.tree.disk.real(path)


def _plain(path: str) -> str:
    """Without empty parts or `.`. What `..` means depends on links, so it stays."""
    return re.sub(r"/(\.?/)+", "/", path)


def _system_path(thread: Thread, path: str) -> str:
    disk, process = thread.tree.disk, thread.process
    if path.startswith(PYTHON_HOST_ONLY):
        raise InputError(
            f"{thread.machine.name} runs under the supervisor, and wl.{os.path.basename(path)}() "
            "works only under the Python host. Use $WORLDLINE_FOLDER, or talk over a socket."
        )
    if path in _STREAMS or path.startswith("/dev/fd"):
        path = f"/proc/self/fd/{_STREAMS[path]}" if path in _STREAMS else f"/proc/self{path[4:]}"
    if own := _OF_A_PROCESS.fullmatch(path):
        if own[1].isdigit():
            if int(own[1]) not in thread.tree.processes:
                raise error(errno.ENOENT)
            process = thread.tree.processes[int(own[1])]
        if _REAL_PARTS.fullmatch(own[2] or ""):
            return f"/proc/{process.real_pid}{own[2] or ''}"
        path = f"/proc/self{own[2]}"
    text = system_files.content(path, thread.machine, process)
    if text is not None:
        return disk.system_file(path, text)
    if path.startswith(_UNSEEN) and not (path in _DEVICES or is_beneath(path, "/dev/shm")):
        raise error(errno.ENOENT)
    return disk.real(path)


def resolved(real: str, follows: bool) -> str:
    """With every link followed, but perhaps not the last."""
    if follows:
        return os.path.realpath(real)
    folder, name = os.path.split(real.rstrip("/") or "/")
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))


def check_writable(thread: Thread, real: str) -> None:
    """`real` has been resolved. A call that would fail anyway just fails."""
    disk, machine = thread.tree.disk, thread.machine
    if disk.is_private(real):
        machine.note(OWN_FILES)
    elif disk.is_shared(real):
        disk.has_used_shared = True
        machine.note(SHARED_FILES)
    elif not os.path.isdir(os.path.dirname(real)):
        raise error(errno.ENOENT)
    else:
        raise Mistake(
            REAL_FILE,
            f"{thread.process.program} in {machine.name} tried to change {real}, which is a real "
            "file. Give it a path under $WORLDLINE_FOLDER.",
        )


@contextmanager
def changing(thread: Thread, folder: int, path: str, follows: bool = False) -> Iterator[str]:
    """Check a change to a path, and then tell the disk of it. Gives the real path."""
    real, tracker = resolved(real_path(thread, folder, path), follows), thread.tree.disk.tracker
    check_writable(thread, real)
    thread.offer_preemption("a change to a file")
    tracker.suspect(real)
    try:
        yield real
    finally:
        tracker.settle(Cause.CALL)
