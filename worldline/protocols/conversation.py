"""Recognise the protocol of a connection, and name the message that each write belongs to."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Hashable, Iterable
from itertools import chain

import worldline.protocols
from worldline.model.segments import FIRST, LATER, Frame
from worldline.protocols.framer import Framer, Named, Piece, Unframed

MAX_SUBJECT = 200  # In an address. A glob sees all of it.
MAX_GREETING_BYTES = 4096

Lane = tuple[Hashable, int]  # An end, and a stream that it writes to.


@functools.cache
def framers() -> list[type[Framer]]:
    """Import every module of this package, so that a new protocol needs only a new file."""
    for module in pkgutil.iter_modules(worldline.protocols.__path__):
        if not module.name.startswith("_"):  # Its framer imports it, when it is first needed.
            importlib.import_module(f"worldline.protocols.{module.name}")
    return sorted(Framer.__subclasses__(), key=lambda cls: cls.__name__)


class Conversation:
    def __init__(self) -> None:
        self._framer: Framer | None = None
        self._client: Hashable = None  # The end that wrote first, but for a greeting.
        self._greeter: Hashable = None
        self._greeting = b""
        # The last message on each stream, and the frame of the write that started it.
        self._under_way: dict[Lane, Named] = {}
        self._last: dict[Lane, Frame] = {}
        self._started: list[Lane] = []  # By the last write.

    def read(self, end: Hashable, data: bytes) -> Frame | None:
        """Return the first message that starts in a write, or else the one that it continues.

        The caller sets `nth` on a new message.
        """
        try:
            pieces = self._pieces(end, data)
        except Unframed:
            pieces, self._framer = [], None
        if not pieces:
            return None
        messages = [piece.message for piece in pieces]
        new = [each for each in messages if each is not self._under_way.get((end, each.stream))]
        self._under_way |= {(end, each.stream): each for each in messages}
        self._started = [(end, each.stream) for each in new]
        subjects = _distinct((each.subject, *each.others) for each in messages)
        seams = tuple([piece.end for piece in pieces if 0 < piece.end < len(data)])
        first = (new or messages)[0]
        subject, stream = first.subject[:MAX_SUBJECT], first.stream
        has_error = any(piece.is_error for piece in pieces)
        if not new:
            frame = self._last[end, stream]._replace(
                part=LATER, subjects=subjects, seams=seams, has_error=has_error
            )
            return frame._replace(subject=subject, stream=stream) if stream else frame
        reads, writes = (
            _distinct(each.reads for each in new),
            _distinct(each.writes for each in new),
        )
        return Frame(
            first.schema, subject, 0, FIRST, reads, writes, subjects, seams, stream, has_error
        )

    def wrote(self, frame: Frame) -> None:
        self._last |= dict.fromkeys(self._started, frame)

    def _pieces(self, end: Hashable, data: bytes) -> list[Piece]:
        if self._client is None:
            self._recognise(end, data)
        if (framer := self._framer) is None:
            return []
        return framer.from_client(data) if end == self._client else framer.from_server(data)

    def _recognise(self, end: Hashable, data: bytes) -> None:
        said = self._greeting or data
        greeted = [cls for cls in framers() if cls.greeting and cls.greeting.match(said)]
        if greeted and self._greeter in (None, end) and len(self._greeting) < MAX_GREETING_BYTES:
            self._greeter, self._greeting = end, self._greeting + data
            return
        self._client = end
        possible = greeted if self._greeting else framers()
        self._framer = next((cls() for cls in possible if cls.opening.match(data)), None)
        if self._framer is not None and self._greeting:
            self._framer.from_server(self._greeting)


def _distinct(groups: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(groups)))
