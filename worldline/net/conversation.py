"""One connection, read as its protocol."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from typing import Any

import worldline.net
from worldline.model.segments import FIRST, LATER, SAME_TICK, Frame
from worldline.net.framer import CONTINUES, MAX_SUBJECT, Framer, Unframed


@functools.cache
def framers() -> list[type[Framer]]:
    """A new file here needs no other change."""
    for module in pkgutil.iter_modules(worldline.net.__path__):
        importlib.import_module(f"worldline.net.{module.name}")
    return sorted(Framer.__subclasses__(), key=lambda cls: cls.__name__)


class Conversation:
    def __init__(self) -> None:
        self._framer: Framer | None = None
        self._client: Any = None  # The end that wrote first.
        self._last: dict[bool, tuple[Frame, int]] = {}  # For each direction, with its tick.

    def read(self, end: Any, data: bytes, tick: int) -> Frame | None:
        """What a write is part of. A message's first write has yet to be given its `nth`."""
        if self._client is None:
            self._client = end
            self._framer = next((cls() for cls in framers() if cls.opening.match(data)), None)
        if (framer := self._framer) is None:
            return None
        is_client = end == self._client
        try:
            named = framer.from_client(data) if is_client else framer.from_server(data)
        except Unframed:
            named = self._framer = None
        if named is CONTINUES and is_client in self._last:
            frame, written_at = self._last[is_client]
            return frame._replace(part=SAME_TICK if tick == written_at else LATER)
        if named is None or named is CONTINUES:
            return None
        return Frame(named.schema, named.subject[:MAX_SUBJECT], 0, FIRST, named.reads, named.writes)

    def wrote(self, end: Any, frame: Frame, tick: int) -> None:
        self._last[end == self._client] = (frame, tick)
