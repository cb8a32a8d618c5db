"""Numbers for values, equal only where no code can tell the values apart."""

from __future__ import annotations

import pickle
from collections.abc import Collection
from typing import Any

from worldline.memory.aliases import Aliases
from worldline.memory.fingerprint import Fingerprint
from worldline.memory.layouts import Uncaptured
from worldline.model.errors import Abandon


class Uncached(Abandon):
    """Transitions cannot be cached. The message says why, and completes "because"."""


class ValueNumbers:
    def __init__(self, aliases: Aliases) -> None:
        self.timed: Collection[str] = ()
        self.values: list[Any] = []  # One for each number.
        self._fingerprint = Fingerprint(aliases.fixed, aliases.compared)
        self._by_text: dict[str, int] = {}
        self._by_id: dict[int, int] = {}  # Of the objects in `values`.
        self._by_data: dict[bytes, int] = {}

    def of_value(self, value: Any) -> int:
        number = self._by_id.get(id(value))
        if number is None:
            try:
                text = self._fingerprint.of(value)
            except Uncaptured as reason:
                raise Uncached(f"a body or a value on disk holds {reason}") from None
            number = self._by_text.setdefault(text, len(self.values))
            if number == len(self.values):
                self.values.append(value)
                self._by_id[id(value)] = number
        return number

    def canonical(self, value: Any) -> Any:
        """The first such value that it met, whose number is quick to find."""
        return self.values[self.of_value(value)]

    def of_data(self, data: bytes) -> int:
        """Equal values may pickle to different bytes, so it is what they load as that counts."""
        if data not in self._by_data:
            self._by_data[data] = self.of_value([pickle.loads(data)])
        return self._by_data[data]
