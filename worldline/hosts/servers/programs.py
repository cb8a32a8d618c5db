"""Finds a server's program."""

from __future__ import annotations

import glob
import re
import shutil
from collections.abc import Sequence

from worldline.model.errors import InputError


def find(names: Sequence[str], package: str, elsewhere: str = "") -> str:
    """The first of `names` on PATH, or else the newest match of the pattern `elsewhere`."""
    versions = sorted(glob.glob(elsewhere), key=lambda p: [*map(int, re.findall(r"\d+", p))])
    for path in (*map(shutil.which, names), *versions[::-1]):
        if path is not None:
            return path
    raise InputError(
        f"there is no {' or '.join(names)} on PATH. Install it: `sudo apt install {package}`, or "
        f"`conda install -c conda-forge {package}`."
    )
