"""Answering an HTTP request with an error, as a proxy would."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from worldline.faults._messages import MessageFault, message_words
from worldline.kernel.agenda import Message
from worldline.kernel.kernel import Kernel
from worldline.model.entries import Entry
from worldline.model.errors import misuse
from worldline.model.faults import Effect
from worldline.model.segments import FIRST, Data
from worldline.model.targets import MessageTarget, Site
from worldline.net.http import REQUEST, RESPONSE, error_response

_STATUSES = range(400, 600)


@dataclass(init=False)
class HttpError(MessageFault):
    """On a `Request`, the server never sees it. On a `Response`, the server has done its work."""

    statuses: tuple[int, ...] = ()
    kind = "httperror"
    effect = Effect.LOSES

    def __init__(self, *statuses: int, **filters: Any) -> None:
        if not statuses or not all(isinstance(s, int) and s in _STATUSES for s in statuses):
            raise misuse("HttpError takes statuses from 400 to 599, as in HttpError(502, 503).")
        self.statuses = tuple(dict.fromkeys(map(int, statuses)))
        super().__init__(**filters)

    def amounts(self, body: Any = None) -> Sequence[Any]:
        return self.statuses

    @classmethod
    def suits(cls, site: Site) -> bool:
        frame = site.body.frame if isinstance(site.body, Data) else None
        return frame is not None and frame.schema in (REQUEST, RESPONSE) and frame.part == FIRST

    @classmethod
    def apply(cls, kernel: Kernel, target: MessageTarget, amount: int, message: Message) -> None:
        if message.body.frame.schema == REQUEST:
            kernel.intercept(message, None)
            kernel.answer(message, error_response(amount))
        else:
            kernel.intercept(message, error_response(amount))

    @classmethod
    def read_amount(cls, entry: Entry, target: Any) -> Any:
        if (status := entry.number("status", 0)) not in _STATUSES:
            raise entry.wrong("status", "from 400 to 599")
        return status

    @classmethod
    def write_amount(cls, amount: Any) -> dict[str, Any]:
        return {"status": amount}

    @classmethod
    def words(cls, target: MessageTarget, amount: int, unit: str) -> str:
        if target.schema == REQUEST:
            return f"answer {message_words(target)}, with {amount} before it arrives"
        return f"replace {message_words(target)}, with {amount}"
