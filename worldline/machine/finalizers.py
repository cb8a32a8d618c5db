"""Keeps Python from warning of the files and connections that a world leaves open.

A world ends in the middle of its processes, as a killed machine does. What they then hold is no
leak, but its finalizers would give a ResourceWarning under `-W error` or `-X dev`.
"""

from __future__ import annotations

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_resource_warnings() -> Iterator[None]:
    """Ignore the warnings in the block, and collect its garbage before they are shown again."""
    if _are_ignored():
        yield
        return
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        try:
            yield
        finally:
            gc.collect(0)  # The collector is off in a world, so all of its objects are young.


def _are_ignored() -> bool:
    for action, message, category, module, _ in warnings.filters:
        if issubclass(ResourceWarning, category):
            if action != "ignore":
                return False
            if not (message or module):
                return True
    return False
