"""The offsets at which a fault can part one write, and which of them most often matter."""

from __future__ import annotations

import re
from collections.abc import Sequence

from worldline.model.segments import COMMAND, QUERY, Data, Encrypted, Written

MAX_TELLING = 16  # A write with no more offsets than this is tried at each.
_RECORD_HEAD, _LEAST_RECORD_OVERHEAD = 5, 21  # In bytes, under TLS.
_LENGTH_FIELDS = (2, 4, 8)
_END_OF_LINE = re.compile(rb"[\n\0]")


def every_offset(body: Written) -> Sequence[int]:
    """Each that its reader could tell from the others. A negative one counts from the end."""
    return range(1, len(body.payload)) if isinstance(body, Data) else _between_records(body)


def telling_offsets(body: Written) -> list[int]:
    """Where a head, a line or a message ends, and the middle of what follows the last of those."""
    every, size = every_offset(body), len(body.payload)
    if isinstance(body, Encrypted):
        return [*every] if len(every) <= MAX_TELLING else _outermost(every)
    if body.frame is not None:
        seams = [*body.frame.seams]
        if body.frame.schema in (QUERY, COMMAND):  # A server acts only on a whole one.
            return _outermost(seams)
    else:
        lines = (found.end() for found in _END_OF_LINE.finditer(body.payload, 0, size - 1))
        seams = [n for n in _LENGTH_FIELDS if _is_length(body.payload[:n], size)] or [*lines]
    found = [*_outermost(seams), (max(seams, default=0) + size) // 2]
    found += every if len(every) <= MAX_TELLING else ()
    return [offset for offset in dict.fromkeys(found) if offset in every]


def _outermost(offsets: Sequence[int]) -> list[int]:
    return [*dict.fromkeys((*offsets[:2], *offsets[-2:]))]


def _is_length(field: bytes, size: int) -> bool:
    """Whether these first bytes of a write may say how many follow."""
    return any(0 < int.from_bytes(field, order) <= size for order in ("big", "little"))


def _between_records(body: Encrypted) -> list[int]:
    """TLS gives its reader only whole records. A handshake's come first, and vary in size."""
    payload, starts = body.payload, [0]
    while starts[-1] < len(payload):
        length = payload[starts[-1] + 3 : starts[-1] + _RECORD_HEAD]
        starts.append(starts[-1] + _RECORD_HEAD + int.from_bytes(length))
    tails = enumerate((len(payload) - start for start in reversed(starts[1:-1])), 1)
    plain = len(body.plaintext)
    return [-size for count, size in tails if size - count * _LEAST_RECORD_OVERHEAD < plain][::-1]
