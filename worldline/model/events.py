"""The log of a world, and the receipts that a role sees of it.

A record is a plain tuple, because the kernel writes two for every message:

    (kind, tick, role, peer, body, cause, detail)

`cause` is the position of the record that led to this one, or -1.

    kind      role       peer       detail
    start     the role
    restart   the role
    truth     observer
    send      sender     recipient  nth
    receive   recipient  sender
    lost      recipient  sender     why
    timer     the role              name
    set       the role              (name, due)
    cancel    the role              (name, due)
    decide    the role              (source line, bodies cited)
    disk      the role              key
    fault     affected   sender     the intervention
    resume    the role
    raise     the role              (invariant, reason, lines)
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from worldline.model.values import brief, show

Record = tuple[str, int, Any, Any, Any, int, Any]

STEPS = frozenset({"start", "restart", "receive", "timer"})
OUTPUTS = frozenset({"send", "decide", "disk"})
WORLD = "world"  # The source of facts.


class Receipt(NamedTuple):
    """One arrival, as the role saw it. `received_time` is on the role's own clock."""

    body: Any
    source: str
    event_time: int
    received_time: int

    @property
    def time(self) -> int:
        return self.received_time


def canonical(record: Record) -> str:
    """What a digest covers. Source lines are left out, so that it survives edits to comments."""
    kind, tick, role, peer, body, cause, detail = record
    if kind == "decide":
        detail = show(detail[1])
    elif kind == "raise":
        detail = detail[0]
    elif kind == "fault":
        detail = tuple(detail)
    return f"{kind} {tick} {role!r} {peer!r} {show(body)} {cause} {detail!r}"


def digest(log: Sequence[Record]) -> str:
    total = hashlib.sha256()
    for record in log:
        total.update(canonical(record).encode("utf-8", "backslashreplace") + b"\n")
    return total.hexdigest()


def describe(record: Record, width: int = 60) -> str:
    """One record as a phrase: `officer gets Report(track-7, benign)`."""
    kind, _, role, peer, body, _, detail = record
    text = brief(body, width) if body is not None else ""
    match kind:
        case "truth":
            return f"{text} becomes true"
        case "send":
            return f"{role} sends {text} to {peer}"
        case "receive":
            return f"{role} gets {text} from {peer}" if peer else f"{role} observes {text}"
        case "lost":
            return f"{text} to {role} is lost: {detail}"
        case "timer":
            return f"{role}'s timer {detail!r} fires"
        case "set":
            return f"{role} sets timer {detail[0]!r} for {detail[1]}"
        case "cancel":
            return f"{role} cancels timer {detail[0]!r}"
        case "decide":
            return f"{role} decides {text}"
        case "disk":
            return f"{role} writes {detail!r} to disk"
        case "fault":
            return str(detail.phrase())
        case "raise":
            return str(detail[1])
    return f"{role} {kind}s"
