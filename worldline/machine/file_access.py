"""Patches Python's calls that change a file, lock it or look at it.

Each call is made on the real file. Around it, the tracker learns what has changed.
"""

from __future__ import annotations

import fcntl
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from operator import attrgetter
from typing import Any

from worldline.machine import confinement, file_calls, file_locks, file_status, tracking
from worldline.machine.ambient import outside
from worldline.machine.confinement import Act, Attempt
from worldline.machine.file_locks import descriptor_of
from worldline.machine.native import Attributes, Change, Constructor, Redirect, original
from worldline.machine.threads import Thread, either
from worldline.machine.tracking import Cause, changing
from worldline.model.effects import Sync

Call = Callable[..., Any]
# Each handler takes the running thread, the real function, and then the function's own arguments.
Handler = Callable[..., Any]


def _patched(real: Call, handler: Handler, takes_signals: bool = True) -> Call:
    """A signal that has come during the call is handled as it returns."""

    def call(thread: Thread, /, *args: Any, **kwargs: Any) -> Any:
        result = handler(thread, real, *args, **kwargs)
        if takes_signals:
            thread.take_interruption()
        return result

    return either(real, call)


def _plain(thread: Thread, real: Call, /, *args: Any) -> Any:
    return real(*args)


# Changes


def _changing(
    thread: Thread, file: Any = None, cause: Cause = Cause.CALL
) -> AbstractContextManager[None]:
    """SIGTERM may come just before a change. `file` counts only if it is open."""
    thread.process.signals.offer_sigterm(thread)
    return changing(descriptor_of(file) if isinstance(file, int | io.FileIO) else "", cause)


def _change(thread: Thread, real: Call, /, *args: Any, **kwargs: Any) -> Any:
    """A call whose audit event names what it changes."""
    with _changing(thread):
        return real(*args, **kwargs)


def _change_status(thread: Thread, real: Call, /, *args: Any, **kwargs: Any) -> None:
    with _changing(thread, args[0] if args else None, Cause.STATUS):
        real(*args, **kwargs)


def _change_open(position: int, keyword: str = "") -> Handler:
    """A call that takes a descriptor, which may have been open before the world."""

    def change(thread: Thread, real: Call, /, *args: Any, **kwargs: Any) -> Any:
        file = args[position] if position < len(args) else kwargs.get(keyword, "")
        with _changing(thread, file):
            return real(*args, **kwargs)

    return change


def _truncate(thread: Thread, real: Call, /, path: Any, length: int) -> None:
    """On ext4 it changes the file's time even if not its size. On tmpfs it does not."""
    with _changing(thread, path):
        real(path, length)
        with outside(), suppress(OSError):
            os.utime(path)


def _make(act: Act) -> Handler:
    """A call that raises no audit event, or one that leaves out `dir_fd`."""

    def make(thread: Thread, real: Call, /, path: Any, *args: Any, **kwargs: Any) -> Any:
        flags = args[0] if args else kwargs.get("flags", 0)
        if act is Act.WRITE and not flags & file_calls.CHANGING_FLAGS:
            return real(path, *args, **kwargs)
        with _changing(thread):
            if not file_calls.are_trapped():
                confinement.check(Attempt(act, os.fspath(path), kwargs.get("dir_fd")))
            return real(path, *args, **kwargs)

    return make


def _open_buffered(thread: Thread, real: Call, /, *args: Any, **kwargs: Any) -> Any:
    file = real(*args, **kwargs)
    if file.writable():
        thread.process.open_files[id(file)] = file
    return file


def flush_open_files(thread: Thread) -> None:
    """Python closes the files that are still open when it exits cleanly."""
    for file in [*thread.process.open_files.values()]:
        with suppress(OSError, ValueError):
            file.flush()


def _open(thread: Thread, real: Call, /, *args: Any, **kwargs: Any) -> None:
    mode = args[2] if len(args) > 2 else kwargs.get("mode", "r")
    with nullcontext() if mode in ("r", "rb") else _changing(thread):
        real(*args, **kwargs)


def _write(thread: Thread, real: Call, file: Any, data: Any, /, *rest: int) -> Any:
    """The commonest change. It is reported as it is, since to read the file back would be slow."""
    number, tracker = descriptor_of(file), tracking.current()
    if tracker is None or (own := tracker.file_at(number)) is None:
        with changing(number):
            return real(file, data, *rest)
    tracker.scan()
    if count := real(file, data, *rest):
        flags = _real_fcntl(number, fcntl.F_GETFL)
        if not rest:
            offset = os.lseek(number, 0, os.SEEK_CUR) - count
        else:  # On Linux, even `pwrite` appends to a file that was opened to append.
            offset = _real_fstat(number).st_size - count if flags & os.O_APPEND else rest[0]
        written = b"".join(data) if real.__name__.endswith("v") else bytes(memoryview(data))
        tracker.wrote(own, number, offset, written[:count])
        if flags & os.O_DSYNC:
            tracker.sync(number)
    return count


def _utime(thread: Thread, real: Call, /, path: Any, times: Any = None, **kwargs: Any) -> None:
    if times is None:
        kwargs.setdefault("ns", (thread.process.wall_clock(),) * 2)
    _change_status(thread, real, path, times, **kwargs)


def _umask(thread: Thread, mask: int, /) -> int:
    before: int = thread.process.umask
    thread.process.umask = mask & 0o777
    return before


def _fsync(thread: Thread, real: Call, /, fd: Any) -> None:
    _real_fstat(descriptor_of(fd))  # It raises if that is not open.
    if tracker := tracking.current():
        tracker.sync(descriptor_of(fd), is_event=True)


def _sync_all(thread: Thread) -> None:
    if tracker := tracking.current():
        tracker.scan()
        thread.process.tell(Sync(None))


def _close(thread: Thread, real: Call, file: Any, /) -> None:
    if isinstance(file, int) or (not file.closed and file.closefd):
        thread.process.file_locks.close(descriptor_of(file), lambda: real(file))
    else:
        real(file)


# What a file looks like


def _stat(thread: Thread, real: Call, /, *args: Any, **kwargs: Any) -> os.stat_result:
    if tracker := tracking.current():
        tracker.scan()
    found: os.stat_result = real(*args, **kwargs)
    if tracker and (own := tracker.file_of(found)):
        return own.result(found)
    if not confinement.has_shared_device(found):
        return found
    file = args[0] if args else kwargs.get("path", kwargs.get("fd", ""))
    with outside():
        is_shared = confinement.is_shared(
            confinement.changed_path(Attempt(Act.WRITE, file, kwargs.get("dir_fd"))) or ""
        )
    return file_status.shared_result(found) if is_shared else found


def _listdir(thread: Thread, real: Call, /, *args: Any, **kwargs: Any) -> list[Any]:
    return sorted(real(*args, **kwargs))


class _Entries(Iterator[Any]):
    """What `scandir` gives, in order of name."""

    def __init__(self, thread: Thread, real: Call, /, *args: Any, **kwargs: Any) -> None:
        self._left = iter(sorted(real(*args, **kwargs), key=attrgetter("name")))

    def __next__(self) -> Any:
        return next(self._left)

    def __enter__(self) -> _Entries:
        return self

    def close(self, *exception: Any) -> None:
        self._left = iter(())

    __exit__ = close


class _Abilities:
    """A redirected function has another hash, so sets such as `os.supports_fd` must learn it."""

    def apply(self) -> None:
        for name in ("dir_fd", "effective_ids", "fd", "follow_symlinks"):
            functions = getattr(os, f"supports_{name}")
            functions.update([*functions])

    def undo(self) -> None:
        pass


_real_fstat, _real_fcntl = original(os.fstat), original(fcntl.fcntl)
# `polling.py` redirects these two, since a descriptor may be a socket's.
close = _patched(original(os.close), _close)
fstat = _patched(_real_fstat, _stat)

_FUNCTIONS: dict[str, Handler] = {
    "rename replace remove unlink rmdir mkdir link symlink": _change,
    "chmod fchmod lchmod chown fchown lchown": _change_status,
    "open": _make(Act.WRITE),
    "mkfifo mknod": _make(Act.MAKE),
    "write pwrite writev pwritev": _write,
    "truncate ftruncate": _truncate,
    "posix_fallocate": _change_open(0),
    "sendfile": _change_open(0, "out_fd"),
    "copy_file_range splice": _change_open(1, "dst"),
    "utime": _utime,
    "fsync fdatasync": _fsync,
    "stat lstat": _stat,
    "listdir": _listdir,
    "scandir": _Entries,
}


def changes() -> list[Change]:
    def methods(cls: Any, **handlers: Handler) -> Change:
        patched = {name: _patched(vars(cls)[name], each) for name, each in handlers.items()}
        return Attributes(cls, **patched)

    found = [
        Redirect(function, _patched(original(function), handler))
        for names, handler in _FUNCTIONS.items()
        for function in (getattr(os, name) for name in names.split() if hasattr(os, name))
    ]
    replaced: dict[Any, Call] = {
        os.sync: _sync_all,
        os.umask: _umask,
        fcntl.flock: file_locks.flock,
    }
    if sys.platform == "linux":
        replaced |= {fcntl.lockf: file_locks.lockf, fcntl.fcntl: file_locks.control}
    inode = either(os.DirEntry.inode, lambda _, entry: entry.stat(follow_symlinks=False).st_ino)
    return [
        *found,
        *(Redirect(real, either(original(real), virtual)) for real, virtual in replaced.items()),
        Redirect(io.open, _patched(original(io.open), _open_buffered)),
        Constructor(io.FileIO, _patched(io.FileIO.__init__, _open)),
        methods(io.FileIO, truncate=_change_open(0), close=_close),
        # A buffer whose own write raised would write the same bytes again.
        Attributes(io.FileIO, write=_patched(io.FileIO.write, _write, takes_signals=False)),
        methods(io.BufferedWriter, write=_plain, flush=_plain),
        methods(io.BufferedRandom, write=_plain, flush=_plain),
        methods(os.DirEntry, stat=_stat),
        Attributes(os.DirEntry, inode=inode),
        _Abilities(),
    ]
