"""The bodies that carry asyncio's streams and datagrams between processes."""

from __future__ import annotations

from dataclasses import MISSING, dataclass, field
from typing import Any, NamedTuple

FIRST, SAME_TICK, LATER = range(3)  # Which write of its message this is.


class Frame(NamedTuple):
    """The message of a protocol that a write is part of, and the tables or keys that it touches."""

    schema: str
    subject: str
    nth: int
    part: int
    reads: tuple[str, ...]
    writes: tuple[str, ...]


def _unrecorded(default: Any = MISSING) -> Any:
    """A field that stays out of digests and reports."""
    return field(default=default, compare=False, metadata={"worldline.opaque": True})


@dataclass(frozen=True)
class Segment:
    """Part of a stream. Segments of one connection arrive in order, exactly once."""

    subject: str  # The connection: its opener, the port, and a count.


def far_name(name: str) -> str:
    """What the other end calls a connection whose two ends are in one process."""
    return name[:-1] if name.endswith("'") else name + "'"


@dataclass(frozen=True)
class Connect(Segment):
    port: int
    from_port: int


@dataclass(frozen=True)
class Accept(Segment):
    pass


@dataclass(frozen=True)
class Data(Segment):
    payload: bytes
    frame: Frame | None = _unrecorded(None)  # The kernel sets it.


@dataclass(frozen=True)
class Encrypted(Segment):
    """OpenSSL draws its own randomness, so ciphertext stays out of digests."""

    payload: bytes = _unrecorded()
    plaintext: bytes = _unrecorded(b"")  # What the application wrote, if that is in it.
    frame: Frame | None = _unrecorded(None)


Written = Data | Encrypted


@dataclass(frozen=True)
class Withheld(Segment):
    """In place of a write that a proxy kept back."""

    size: int


@dataclass(frozen=True)
class Probe(Segment):
    """The sender's buffer is half full, so it asks to hear when its peer next reads."""


@dataclass(frozen=True)
class Window(Segment):
    """How many bytes in all the receiver has room for. With TLS that varies, like ciphertext."""

    limit: int = _unrecorded()


@dataclass(frozen=True)
class Expired(Segment):
    """No segment, but the moment at which the receiver gives up on a silent peer."""


@dataclass(frozen=True)
class Eof(Segment):
    is_closed: bool = _unrecorded(False)  # Whether its sender has stopped reading too.


@dataclass(frozen=True)
class Abort(Segment):
    """TCP's RST: the port or the connection is not there."""


@dataclass(frozen=True)
class Datagram:
    subject: int  # The port that it is sent to.
    from_port: int
    payload: bytes
    # Only a connected socket hears of a closed port, so only then is that reported.
    is_connected: bool = _unrecorded(False)


@dataclass(frozen=True)
class Unreachable:
    """ICMP's report that nothing has the port that a datagram was sent to."""

    subject: int  # The port that it was sent from.
