"""Remembers which modules a process has looked for in vain.

Python searches every folder again at each such import, and a library may try one at each call.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from worldline.machine import confinement
from worldline.machine.ambient import state
from worldline.machine.native import Attributes, Change

_real_find_spec: Callable[..., ModuleSpec | None] = vars(PathFinder)["find_spec"].__func__


def _find_spec(
    cls: type, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
) -> ModuleSpec | None:
    if state.thread is None:
        return _real_find_spec(cls, name, path, target)
    folders = [each for each in (sys.path if path is None else path) if isinstance(each, str)]
    search, missing = (name, *folders), state.thread.process.missing_modules
    if search in missing:
        return None
    found = _real_find_spec(cls, name, path, target)
    if found is None and all(map(_is_fixed, folders)):
        missing.add(search)
    return found


def _is_fixed(folder: str) -> bool:
    """Whether nothing that a world does can put a module there."""
    return os.path.isabs(folder) and not confinement.may_change(folder)


def changes() -> list[Change]:
    return [Attributes(PathFinder, find_spec=classmethod(_find_spec))]
