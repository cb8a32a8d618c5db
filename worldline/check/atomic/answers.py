"""What a client was answered, as its connections show it."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from worldline.model.events import Log
from worldline.model.segments import (
    COMMAND,
    FIRST,
    QUERY,
    REQUEST,
    Abort,
    Accept,
    Connect,
    Eof,
    Expired,
    Segment,
    Severed,
    Written,
    is_write,
    plaintext_of,
)

_STATUS = re.compile(
    rb"(?:HTTP/1\.[01] 10[023] .*?\r\n\r\n)*HTTP/1\.[01] (101|[2-5]\d\d)", re.DOTALL
)


class Request(NamedTuple):
    """An HTTP request, with all the times in a row that it was sent."""

    subject: str  # Its method and its path.
    status: int | None  # Of its last try.
    tries: int
    position: int  # In the log.

    @property
    def has_succeeded(self) -> bool:
        return self.status is not None and self.status < 400

    @property
    def is_write(self) -> bool:
        return is_write(self.subject)


class Answers(NamedTuple):
    requests: tuple[Request, ...]
    writes: int  # How many times it sent one.
    errors: int  # Connections that broke or went unanswered, and a server's error replies.
    failure: str | None  # How it ended, if it raised or exited with an error.
    has_ended: bool
    is_empty_handed: bool  # Whether its function returned None or False.

    @property
    def statuses(self) -> list[int | None]:
        return [request.status for request in self.requests]


@dataclass
class _Try:
    subject: str
    position: int
    data: bytes = b""
    status: int | None = None

    def repeats(self, earlier: _Try) -> bool:
        """Headers may differ in a retry, and the earlier try may have been cut short."""
        ours, theirs = (each.data.partition(b"\r\n\r\n") for each in (self, earlier))
        is_same_line = ours[0].partition(b"\r\n")[0] == theirs[0].partition(b"\r\n")[0]
        is_cut_short = earlier.status is None and ours[2].startswith(theirs[2])
        return is_same_line and (ours[2] == theirs[2] or is_cut_short)


@dataclass
class _Connection:
    tries: list[_Try]  # Those of all the client's connections.
    is_waiting: bool = True  # For the handshake, or for a reply from a server.
    is_closed: bool = False  # The client reads nothing that comes later.
    errors: int = 0
    sending: _Try | None = None
    unanswered: deque[_Try] = field(default_factory=deque)

    def send(self, body: Segment, position: int) -> None:
        self.is_closed |= type(body) is Abort or (type(body) is Eof and body.is_closed)
        if not isinstance(body, Written) or body.frame is None or body.frame.stream:
            return
        self.is_waiting = body.frame.schema in (QUERY, COMMAND)
        if body.frame.schema == REQUEST and body.frame.part == FIRST:
            self.sending = _Try(body.frame.subject, position)
            self.unanswered.append(self.sending)
            self.tries.append(self.sending)
        if self.sending is not None:
            self.sending.data += plaintext_of(body)

    def receive(self, body: Segment) -> None:
        if self.is_closed:
            return
        if isinstance(body, Abort | Severed | Expired):
            self.errors, self.is_closed = self.errors + 1, True
        self.is_waiting &= not isinstance(body, Accept | Written)
        if isinstance(body, Written):
            self.errors += body.frame is not None and body.frame.has_error
            if self.unanswered and (status := _STATUS.match(plaintext_of(body))):
                self.unanswered.popleft().status = int(status[1])


def read_answers(log: Log, client: str, has_ended: bool, result: object) -> Answers:
    tries: list[_Try] = []
    connections: dict[tuple[str, str], _Connection] = {}
    failure = None
    for position, (kind, _, role, peer, body, _, detail) in enumerate(log.fields()):
        if role != client:
            continue
        if kind == "tolerate":
            failure = detail.reason
        elif kind == "restart":
            failure = f"{client} crashed"
        elif kind == "send" and type(body) is Connect:
            connections.setdefault((peer, body.subject), _Connection(tries))
        elif isinstance(body, Segment) and (connection := connections.get((peer, body.subject))):
            if kind == "send":
                connection.send(body, position)
            elif kind == "receive":
                connection.receive(body)
    errors = sum(each.errors + each.is_waiting for each in connections.values())
    writes = sum(is_write(each.subject) for each in tries)
    is_empty_handed = result is None or result is False
    return Answers(_merged(tries), writes, errors, failure, has_ended, is_empty_handed)


def _merged(tries: list[_Try]) -> tuple[Request, ...]:
    requests: list[Request] = []
    for earlier, each in zip([None, *tries], tries, strict=False):
        if earlier is not None and each.repeats(earlier):
            requests[-1] = requests[-1]._replace(status=each.status, tries=requests[-1].tries + 1)
        else:
            requests.append(Request(each.subject, each.status, 1, each.position))
    return tuple(requests)
