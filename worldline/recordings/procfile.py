"""Read a Procfile.

https://devcenter.heroku.com/articles/procfile
"""

from __future__ import annotations

import os
import re

from worldline.model.errors import InputError
from worldline.model.files import PathLike, read_text

WEB, RELEASE = "web", "release"
_LINE = re.compile(r"([\w-]+)\s*:\s*(\S.*)")


def read_procfile(path: PathLike) -> dict[str, str]:
    """The command line of each type of process."""
    found: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, read_text(path, "Procfile").split("\n")), 1):
        if line and not line.startswith("#"):
            where = f"{os.fspath(path)}:{number}"
            if (process := _LINE.fullmatch(line)) is None:
                raise InputError(
                    f"{where}: this is not `name: command`. Mend it, or start it with #."
                )
            if process[1] in found:
                raise InputError(f"{where}: there is already a process {process[1]}. Keep one.")
            found[process[1]] = process[2]
    if WEB not in found:
        raise InputError(f"{os.fspath(path)} has no `{WEB}:` line. Add the one that serves HTTP.")
    return found
