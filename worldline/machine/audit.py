"""Shares one audit hook among listeners, since a hook slows every event and cannot be removed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

Listener = Callable[[str, tuple[Any, ...]], None]
_listeners: dict[str, list[Listener]] = {}


def listen(events: Iterable[str], listener: Listener) -> None:
    """Call `listener` with each of these events and its arguments, from now on."""
    if not _listeners:
        sys.addaudithook(_hook)
    for event in events:
        if listener not in _listeners.setdefault(event, []):
            _listeners[event].append(listener)


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _listeners:
        for listener in _listeners[event]:
            listener(event, arguments)
