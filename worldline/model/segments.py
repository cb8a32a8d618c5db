"""The bodies that carry asyncio's streams and datagrams between processes."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Segment:
    """Part of a stream. Segments of one connection arrive in order, exactly once."""

    subject: str  # The connection: its opener, the port, and a count.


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


@dataclass(frozen=True)
class Encrypted(Segment):
    """OpenSSL draws its own randomness, so ciphertext stays out of digests."""

    payload: bytes = field(compare=False, metadata={"worldline.opaque": True})


@dataclass(frozen=True)
class Eof(Segment):
    pass


@dataclass(frozen=True)
class Abort(Segment):
    """TCP's RST: the port or the connection is not there."""


@dataclass(frozen=True)
class Datagram:
    subject: int  # The port that it is sent to.
    from_port: int
    payload: bytes
