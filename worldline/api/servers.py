"""Declaring a real server."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from worldline.model.errors import misuse


class SetupFile(NamedTuple):
    """A script of SQL, or a dump. PostgreSQL's own programs read it."""

    path: str  # Absolute.


class Server(NamedTuple):
    kind: str  # The name of its file under `hosts/servers/`.
    setup: str | SetupFile | Callable[[str], Any] | None = None


def read_setup(setup: Any, home: str) -> Any:
    """`home` is the scenario's folder."""
    if isinstance(setup, os.PathLike):
        return _setup_file(os.path.abspath(os.path.join(home, setup)))
    if isinstance(setup, str) and setup.endswith(".sql") and len(setup.split()) == 1:
        raise misuse(f"a string is read as SQL. To name a file, write setup=Path({setup!r}).")
    if not (setup is None or isinstance(setup, str) or callable(setup)):
        raise misuse(f"setup= takes SQL text, a Path or a function of a URL, not {setup!r}.")
    return setup


def _setup_file(path: str) -> SetupFile:
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        if not os.path.isdir(path):
            raise misuse(
                f"cannot read the setup file {path}: {error.strerror}. Check the path."
            ) from None
    return SetupFile(path)
