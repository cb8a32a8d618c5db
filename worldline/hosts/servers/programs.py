"""Finds the programs that a server needs, and runs them as a user that it will accept."""

from __future__ import annotations

import glob
import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from worldline.model.errors import InputError


def find(names: Sequence[str], debian: str, conda: str, elsewhere: str = "") -> str:
    """The first of `names` on PATH, or else the newest match of the pattern `elsewhere`."""
    if sys.platform != "linux":
        raise InputError("real servers run in a world only on Linux. Use a container there.")
    versions = sorted(glob.glob(elsewhere), key=lambda p: [*map(int, re.findall(r"\d+", p))])
    for path in (*map(shutil.which, names), *versions[::-1]):
        if path is not None:
            return path
    raise InputError(
        f"there is no {' or '.join(names)} on PATH. Install it: `sudo apt install {debian}`, or "
        f"`conda install -c conda-forge {conda}`."
    )


def compiler() -> str:
    return find(("cc", "gcc", "clang"), "gcc libc6-dev", "c-compiler")


def build_shim(folder: Path) -> Path:
    source, library = Path(__file__).with_name("shim.c"), folder / "shim.so"
    words = [compiler(), "-shared", "-fPIC", "-w", "-o", library, source, "-ldl"]
    run(words, "the server's clock could not be compiled")
    library.chmod(0o755)
    return library


def unprivileged() -> dict[str, Any]:
    """Arguments for `Popen`. PostgreSQL will not run as root, and no server should."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def hand_over(path: str | Path) -> None:
    if owner := unprivileged():
        os.chown(path, owner["user"], owner["group"])


def run(words: Sequence[Any], failure: str, **options: Any) -> str:
    """Run a program to its end, and return what it printed."""
    try:
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", **options)
    except PermissionError:
        raise unreadable(words[0]) from None
    if done.returncode:
        raise InputError(f"{failure}: {' '.join(done.stderr.split())[:600]}")
    return str(done.stdout)


def unreadable(program: str) -> InputError:
    return InputError(
        f"{program} cannot be run by the user `nobody`, as which root starts a server. Install it "
        "in a folder that all users can read."
    )
