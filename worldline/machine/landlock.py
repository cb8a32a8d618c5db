"""Has Linux refuse changes to files outside some folders. See landlock(7).

Landlock does not cover a file's mode, owner, times or attributes, nor a file that is already open.
"""

from __future__ import annotations

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # The same on every processor.
_ASK_VERSION, _PATH_BENEATH, _NO_NEW_PRIVILEGES = 1, 1, 38
_WRITE_FILE, _REFER, _TRUNCATE = 1 << 1, 1 << 13, 1 << 14
_REMOVE_AND_MAKE = sum(1 << bit for bit in range(4, 13))
_SCOPE_SIGNAL = 1 << 1
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")

_libc = ctypes.CDLL(None, use_errno=True)


def _call(number: int, *arguments: int | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = _libc.syscall(ctypes.c_long(number), *words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _version() -> int:
    try:
        return _call(_CREATE_RULESET, 0, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    except OSError:
        return 0


def forgo_privileges() -> None:
    """Set no_new_privs, which Linux requires before a process may restrict itself."""
    _libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def restrict_writes(folders: Iterable[str]) -> bool:
    """Let this thread and its children change only what is under `folders`. It cannot be undone.

    From version 6 (Linux 6.12), they can also signal only one another.
    False if the kernel cannot. Version 1 will not do, since it refuses every move between folders.
    """
    if (version := _version()) < 2:
        return False
    on_files = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    on_folders = on_files | _REMOVE_AND_MAKE | _REFER
    handled = struct.pack("=QQQ", on_folders, 0, _SCOPE_SIGNAL if version >= 6 else 0)
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    try:
        for path in (*folders, *DEVICES, "/dev/stdout", "/dev/stderr"):
            with suppress(OSError):  # It is missing, or it is a pipe, which needs no rule.
                _allow(ruleset, path, on_folders, on_files)
        forgo_privileges()
        _call(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)
    return True


def _allow(ruleset: int, path: str, on_folders: int, on_files: int) -> None:
    descriptor = os.open(path, os.O_PATH)
    try:
        rights = on_folders if stat.S_ISDIR(os.fstat(descriptor).st_mode) else on_files
        _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)
