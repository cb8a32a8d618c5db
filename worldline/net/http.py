"""HTTP/1.1, as `Request` and `Response`. Both have the request's method and path as subject."""

from __future__ import annotations

import re
from collections import deque
from http import HTTPStatus

import h11

from worldline.net.framer import CONTINUES, Framer, Named, Reading, Unframed, first_of, text

REQUEST, RESPONSE = "Request", "Response"
MAX_HEAD_BYTES = 1 << 20


class Http(Framer):
    opening = re.compile(rb"([A-Z]{3,20}) ([^\s?]+)\S* HTTP/1\.[01]\r?\n")

    def __init__(self) -> None:
        self._request: h11.Connection | None = None  # Each reads the message that is under way.
        self._response: h11.Connection | None = None
        self._asked: deque[tuple[bytes, str]] = deque()

    def from_client(self, data: bytes) -> Reading:
        reading = CONTINUES if self._request else None
        while data:
            if self._request is None:
                if (line := self.opening.match(data)) is None:
                    raise Unframed
                self._request = h11.Connection(h11.SERVER, MAX_HEAD_BYTES)
                self._asked.append((line[1], subject := text(b" ".join(line.groups()))))
                reading = first_of(reading, Named(REQUEST, subject))
            if (rest := _feed(self._request, data)) is None:
                break
            self._request, data = None, rest
        return reading

    def from_server(self, data: bytes) -> Reading:
        reading = CONTINUES if self._response else None
        while data:
            if self._response is None:
                if not self._asked:
                    raise Unframed
                method, subject = self._asked.popleft()
                # Where a response ends depends on the method. Any request may be upgraded.
                self._response = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
                headers = [("Host", "x"), ("Upgrade", "x")]
                self._response.send(h11.Request(method=method, target="/", headers=headers))
                reading = first_of(reading, Named(RESPONSE, subject))
            if (rest := _feed(self._response, data)) is None:
                break
            is_upgraded = self._response.their_state is h11.SWITCHED_PROTOCOL
            self._response, data = None, b"" if is_upgraded else rest
        return reading


def _feed(parser: h11.Connection, data: bytes) -> bytes | None:
    """What follows the message, or None if it has not ended."""
    parser.receive_data(data)
    try:
        while (event := parser.next_event()) is not h11.NEED_DATA:
            if event is h11.PAUSED or isinstance(event, h11.EndOfMessage):
                return parser.trailing_data[0]
    except h11.ProtocolError:
        raise Unframed from None
    return None


def error_response(status: int) -> bytes:
    phrase = next((known.phrase for known in HTTPStatus if known == status), "Error")
    return f"HTTP/1.1 {status} {phrase}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode()
