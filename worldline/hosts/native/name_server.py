"""Answers a program's DNS queries. Every role is in /etc/hosts, so no name that comes here exists.

https://www.rfc-editor.org/rfc/rfc1035#section-4.1
"""

from __future__ import annotations

from worldline.kernel.tcp.stack import Stack
from worldline.model.segments import Datagram

PORT = 53
_HEADER_BYTES, _TYPE_AND_CLASS_BYTES = 12, 4
_NO_SUCH_NAME = bytes.fromhex("8183 0001 0000 0000 0000")  # Its flags, and one question.


def answer(stack: Stack, own: str, query: Datagram) -> None:
    data, end, labels = query.payload, _HEADER_BYTES, []
    while end < len(data) and (size := data[end]):
        labels.append(data[end + 1 : end + 1 + size].decode(errors="replace"))
        end += 1 + size
    name = ".".join(labels)
    if not (name.endswith(".arpa") or stack.resolver.knows(name)):  # As for a role's IPv6 address.
        stack.note_missing(name)
    question = data[_HEADER_BYTES : end + 1 + _TYPE_AND_CLASS_BYTES]
    stack.receive(own, Datagram(query.from_port, PORT, data[:2] + _NO_SUCH_NAME + question))
