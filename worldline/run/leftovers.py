"""What `wl.replay` leaves in the caller's objects, and taking it out before they are used again."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from worldline.api.scenario import Scenario
from worldline.memory.aliases import Globals
from worldline.memory.watch import Contents, contents, put_back, redo
from worldline.model.sources import is_engine_file, is_user_file

MAX_KEPT = 10_000


class _Leftover(NamedTuple):
    value: Any
    before: Contents
    after: Contents


_left: deque[_Leftover] = deque(maxlen=MAX_KEPT)


def leave(before: Globals) -> None:
    """Keep a world's changes in place, since its caller may want to look at them."""
    changes = before.watch.restore()
    _left.extend(_Leftover(value, contents(value), after) for value, after in changes)
    redo(changes)


def clean_globals(scenario: Scenario) -> Globals:
    """Undo what the scenario can reach, unless the caller has changed it since."""
    found = Globals(scenario)
    if reached := [item for item in _left if found.reaches(item.value)]:
        others = [item for item in _left if not found.reaches(item.value)]
        _left.clear()
        _left.extend(others)
        for value, before, after in reversed(reached):
            if contents(value).same_as(after):
                put_back(value, before)
        found = Globals(scenario)
    return found


@contextmanager
def keeping_counters() -> Iterator[None]:
    """Put back the whole numbers that libraries keep in their modules, such as a last id."""
    modules = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    files = ((names, names.get("__file__")) for names in modules)
    libraries = [
        n for n, file in files if file and not (is_user_file(file) or is_engine_file(file))
    ]
    saved = [(names, {k: v for k, v in names.items() if type(v) is int}) for names in libraries]
    try:
        yield
    finally:
        for names, numbers in saved:
            names.update(numbers)
