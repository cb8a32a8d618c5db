"""Make the names that `tempfile` gives inside a world the same in every run."""

from __future__ import annotations

import string
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random
from typing import Any

_tempfile: Any = tempfile


class Names:
    """Stands in for the random names that `tempfile` tries."""

    def __init__(self, seed: str) -> None:
        self._seed, self._count = seed, 0

    def rewind(self) -> None:
        self._count = 0

    def __next__(self) -> str:
        self._count += 1
        random = Random(f"{self._seed} {self._count}")
        return "".join(random.choices(string.ascii_lowercase + string.digits, k=8))


@contextmanager
def redirected_to(folder: str, names: Names) -> Iterator[None]:
    """Point `tempfile` at a folder, for a scenario function, plain roles and invariants."""
    saved = tempfile.tempdir, _tempfile._name_sequence
    tempfile.tempdir, _tempfile._name_sequence = folder, names
    try:
        yield
    finally:
        tempfile.tempdir, _tempfile._name_sequence = saved
