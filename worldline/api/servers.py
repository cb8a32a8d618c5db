"""Declaring a real server."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from worldline.model.errors import misuse
from worldline.model.files import read_text


class Server(NamedTuple):
    kind: str  # The name of its file under `services/`.
    setup: str | Callable[[str], Any] | None = None
    setup_file: str = ""  # Where `setup` was read from.


def read_setup(setup: Any, home: str) -> Any:
    """`home` is the scenario's folder."""
    if isinstance(setup, os.PathLike):
        return read_text(os.path.join(home, setup), "setup file")
    if isinstance(setup, str) and setup.endswith(".sql") and len(setup.split()) == 1:
        raise misuse(f"a string is read as SQL. To name a file, write setup=Path({setup!r}).")
    if not (setup is None or isinstance(setup, str) or callable(setup)):
        raise misuse(f"setup= takes SQL text, a Path or a function of a URL, not {setup!r}.")
    return setup
