"""Build the command that starts a worker, isolated as well as this machine allows."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from worldline.model.errors import InputError

BUBBLEWRAP, PROCESS = "bubblewrap", "process"
LEVELS = (BUBBLEWRAP, PROCESS)
CLI_CODE = "from worldline.cli.main import main; main()"
_PACKAGE = Path(__file__).parents[1]
_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache", "/etc/ssl/certs")

Start = tuple[list[str], dict[str, str]]


def python(code: str) -> list[str]:
    """Return a command that runs code with this Python and Worldline, not the current folder's."""
    path = [p for p in sys.path if "-packages" in p] + [str(_PACKAGE.parent)]
    return [sys.executable, "-P", "-B", "-c", f"import sys; sys.path += {path!r}; {code}"]


def python_path(top: Path) -> tuple[list[str], list[str]]:
    """PYTHONPATH's folders: those in a repository, from its top; and those beside it.

    The first kind must come from a commit, not from the working copy. One that holds the repository
    is left out, since it would show the working copy too.
    """
    entries = [Path(entry).resolve() for entry in _python_path()]
    inside = [str(path.relative_to(top)) for path in entries if path.is_relative_to(top)]
    outside = (p for p in entries if not (p.is_relative_to(top) or top.is_relative_to(p)))
    return inside, [*map(str, outside)]


def _python_path() -> list[str]:
    return [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]


def confine(level: str, tree: Path | None, libraries: Sequence[str] = ()) -> list[str]:
    """Return a command prefix that hides the network, other processes and most files.

    Only Python's files and the tree are visible, and they are read-only.
    """
    if level == PROCESS:
        return []
    libraries = [*libraries, *(p for p in sys.path if "-packages" in p)]
    readable = dict.fromkeys(
        [
            *_SYSTEM,
            sys.base_prefix,
            sys.prefix,
            *libraries,
            str(_PACKAGE),
            *([str(tree)] if tree else []),
        ]
    )
    command = [
        shutil.which("bwrap") or "bwrap",
        "--unshare-all",
        "--die-with-parent",
        "--new-session",
        "--cap-drop",
        "ALL",
    ]
    # It gets no /proc, which an unprivileged container cannot mount.
    command += ["--dev", "/dev", "--tmpfs", "/tmp"]
    for path in readable:
        command += ["--ro-bind-try", path, path]
    return [*command, "--chdir", "/tmp"]


def start(level: str, tree: Path, roots: Sequence[str], hash_seed: int, code: str) -> Start:
    """Return the command and environment to run code on a tree. `roots` are relative to it."""
    path = [str(tree / root) for root in roots]
    env = environment(hash_seed) | {"PYTHONPATH": os.pathsep.join(_python_path())}
    code = f"import worldline; sys.path[:0] = {path!r}; {code}"
    return [*confine(level, tree, _python_path()), *python(code)], env


def environment(hash_seed: int) -> dict[str, str]:
    return {"PYTHONHASHSEED": str(hash_seed), "PYTHONUTF8": "1", "PATH": os.defpath}


def choose(wanted: str) -> str:
    """Choose the isolation. Try bubblewrap, as it is often installed where it cannot work."""
    if wanted != PROCESS and shutil.which("bwrap"):
        trial = [*confine(BUBBLEWRAP, None), *python("import worldline")]
        if (
            subprocess.run(trial, env=environment(0), capture_output=True, check=False).returncode
            == 0
        ):
            return BUBBLEWRAP
    if wanted == BUBBLEWRAP:
        raise InputError(
            "bubblewrap does not work here. Install it, allow user namespaces, or use --isolation"
            " process."
        )
    return PROCESS
