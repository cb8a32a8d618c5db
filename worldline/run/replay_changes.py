"""Remembers what `wl.replay` changed in the caller's objects, to undo it before the next world."""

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


class _Change(NamedTuple):
    value: Any
    before: Contents
    after: Contents


_changes: deque[_Change] = deque(maxlen=MAX_KEPT)


def remember(before: Globals) -> None:
    """Note a world's changes, but leave them in place for its caller to look at."""
    changes = before.watch.restore()
    _changes.extend(_Change(value, contents(value), after) for value, after in changes)
    redo(changes)


def clean_globals(scenario: Scenario) -> Globals:
    """Undo the changes that the scenario can reach, unless the caller has made others since."""
    found = Globals(scenario)
    if reached := [item for item in _changes if found.reaches(item.value)]:
        others = [item for item in _changes if not found.reaches(item.value)]
        _changes.clear()
        _changes.extend(others)
        for value, before, after in reversed(reached):
            if contents(value).same_as(after):
                put_back(value, before)
        found = Globals(scenario)
    return found


@contextmanager
def restoring_library_counters() -> Iterator[None]:
    """Put back the ints in libraries' globals. A counter there may name what later worlds send."""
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
