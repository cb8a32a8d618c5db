"""Starting a worker, as far from the key and the checker as this machine allows."""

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
_PACKAGE = Path(__file__).parents[1]
_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache", "/etc/ssl/certs")

Start = tuple[list[str], dict[str, str]]


def python(code: str) -> list[str]:
    """This interpreter and this Worldline, with nothing from the current folder."""
    path = [p for p in sys.path if "-packages" in p] + [str(_PACKAGE.parent)]
    return [sys.executable, "-P", "-B", "-c", f"import sys; sys.path += {path!r}; {code}"]


def python_path(top: Path) -> tuple[list[str], list[str]]:
    """PYTHONPATH's folders: those in a repository, from its top; and those beside it.

    The first kind must come from a commit, not from the working copy. One that holds the repository
    is left out, since it would show the working copy too.
    """
    entries = [Path(entry).resolve() for entry in _python_path()]
    inside = [str(path.relative_to(top)) for path in entries if path.is_relative_to(top)]
    apart = (p for p in entries if not (p.is_relative_to(top) or top.is_relative_to(p)))
    return inside, [*map(str, apart)]


def _python_path() -> list[str]:
    return [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]


def confine(level: str, tree: Path | None, libraries: Sequence[str] = ()) -> list[str]:
    """No network, no other process, and no file but Python's and the tree's, read-only."""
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
    """The command and the environment for code that runs a tree. `roots` are from its top."""
    path = [
        *(str(tree / root) for root in roots),
    ]
    env = environment(hash_seed) | {"PYTHONPATH": os.pathsep.join(_python_path())}
    code = f"import worldline; sys.path[:0] = {path!r}; {code}"
    return [*confine(level, tree, _python_path()), *python(code)], env


def environment(hash_seed: int) -> dict[str, str]:
    return {"PYTHONHASHSEED": str(hash_seed), "PYTHONUTF8": "1", "PATH": os.defpath}


def choose(wanted: str) -> str:
    """Bubblewrap is tried for real: it is often installed where it may not make namespaces."""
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
