"""Temporary folders that are removed however Worldline ends, even by SIGKILL."""

from __future__ import annotations

import atexit
import functools
import itertools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

# Each world makes and removes folders, which takes milliseconds on a disk. A container's /dev/shm
# may be too small for a world's files.
_IN_MEMORY = "/dev/shm"
_IS_ROOMY = os.access(_IN_MEMORY, os.W_OK) and shutil.disk_usage(_IN_MEMORY).free > 1 << 30
try:
    _ON_DISK = tempfile.gettempdir()
except FileNotFoundError:  # The disk is full, and a verdict can still be given.
    _ON_DISK = _IN_MEMORY
BASE = _IN_MEMORY if _IS_ROOMY else _ON_DISK
_numbers = itertools.count()

# Its read ends when every process that holds the other end of the pipe has gone.
_WATCHER = """
trap '' HUP INT TERM
exec 3<&0
(read -r line <&3; chmod -R u+rwX -- "$1"; rm -rf -- "$1") &
"""


def root() -> Path:
    """A private folder, in memory where there is room. A forked child shares its parent's."""
    return _watched_folder(BASE)


def disk_root() -> Path:
    """A private folder for files that may be large."""
    return _watched_folder(_ON_DISK)


def new_folder() -> Path:
    """One in `root` whose name no process will use again. Inside a world, `tempfile`'s repeat."""
    folder = root() / f"{os.getpid()}-{time.monotonic_ns()}-{next(_numbers)}"
    folder.mkdir()
    return folder


def nest_in(folder: str) -> None:
    """Put this interpreter's `root` inside that of the one which started it."""
    global BASE
    BASE = folder


def find_or_place(name: str) -> Path:
    """What has this name in `root`, or in the root of an interpreter that this one is nested in."""
    private = itertools.takewhile(lambda each: not each.stat().st_mode & 0o077, root().parents)
    return next((each / name for each in private if (each / name).exists()), root() / name)


@functools.cache
def _watched_folder(base: str) -> Path:
    folder = os.path.realpath(tempfile.mkdtemp(prefix="worldline-", dir=base))
    reader, _ = os.pipe()  # The other end stays open for as long as this process lives.
    subprocess.run(
        ["/bin/sh", "-c", _WATCHER, "sh", folder],
        stdin=reader,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
        start_new_session=True,
        check=True,
    )
    os.close(reader)
    atexit.register(_remove_at_exit, folder, os.getpid())
    return Path(folder)


def _remove_at_exit(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
