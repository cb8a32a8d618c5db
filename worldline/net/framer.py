"""What every framer provides. One reads both directions of one connection."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

MAX_SUBJECT = 200


class Unframed(Exception):
    """The bytes are not the protocol's. The rest of the connection stays `Data`."""


class Named(NamedTuple):
    """A message, and the tables or keys that it touches."""

    schema: str
    subject: str
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()


CONTINUES = Named("", "")

# The first message that starts in a write; or CONTINUES; or None, if it is part of no message.
Reading = Named | None


class Framer(ABC):
    opening: ClassVar[re.Pattern[bytes]]  # What a client's first write starts with.

    @abstractmethod
    def from_client(self, data: bytes) -> Reading: ...

    @abstractmethod
    def from_server(self, data: bytes) -> Reading: ...


def first_of(reading: Reading, named: Named) -> Named:
    return named if reading is None or reading is CONTINUES else reading


def text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")
