"""Describe steps and values in words."""

from __future__ import annotations

import dataclasses
import re
from collections import deque
from collections.abc import Iterable, Mapping
from enum import Enum
from itertools import groupby, islice

from worldline.causality.steps import Step, Steps
from worldline.model import events
from worldline.model.events import Record
from worldline.model.segments import Abort, Connect, Data, Encrypted, Eof, Expired, frame_of
from worldline.model.values import ATOMS, brief

WIDTH = 56
_CONNECTION_VERBS = {Eof: "closes", Abort: "resets", Connect: "opens"}


def value_text(value: object, width: int = WIDTH, depth: int = 3) -> str:
    """Show a value the same way under every hash seed, without calling the user's `__repr__`."""

    def texts(items: Iterable[object]) -> list[str]:
        return [value_text(item, width, depth - 1) for item in islice(items, width // 2)]

    if type(value) is int and value.bit_length() > 4 * width:
        text = "a large int"
    elif type(value) in ATOMS:
        text = repr(value)
    elif isinstance(value, Enum):
        text = str(value.name).lower()
    elif depth == 0:
        text = "…"
    elif isinstance(value, dict):
        pairs = zip(texts(value), texts(value.values()), strict=True)
        text = "{" + ", ".join(f"{key}: {item}" for key, item in pairs) + "}"
    elif isinstance(value, set | frozenset):
        each = sorted(value_text(item, width, depth - 1) for item in value)
        text = "{" + ", ".join(each[:width]) + "}"
    elif isinstance(value, list | tuple | deque):
        form = "[{}]" if not isinstance(value, tuple) else "({},)" if len(value) == 1 else "({})"
        text = form.format(", ".join(texts(value)))
    elif dataclasses.is_dataclass(value):
        parts = (getattr(value, field.name, None) for field in dataclasses.fields(value))
        text = f"{type(value).__name__}({', '.join(texts(parts))})"
    else:
        text = f"<{type(value).__name__}>"
    return text if len(text) <= width else text[: width - 1] + "…"


def body_text(body: object, width: int = WIDTH) -> str:
    if isinstance(body, Data | Encrypted) and body.frame:
        return brief(re.sub(r"\s+", " ", brief(body, 4 * width)), width + 30)
    return brief(body, width)


def _input(steps: Steps, step: Step, unit: str) -> str:
    kind, _, role, peer, body, _, detail = record = step.record
    if kind == "fault":
        return str(detail.phrase(unit))
    if kind == "lost":
        return f"{body_text(body)} from {peer} to {role} is lost: {detail}"
    if kind == "timer" and role in steps.processes:
        return f"{role} wakes as a wait runs out"
    if kind != "receive" or peer is None:
        return events.describe(record, WIDTH)
    if type(body) is Expired:
        return f"{role} gives up on {peer}, which it cannot reach"
    late = f", sent at {detail}" if steps.lateness(step) > 0 else ""
    if type(body) in _CONNECTION_VERBS:
        return f"{role} hears that {peer} {_CONNECTION_VERBS[type(body)]} a connection{late}"
    session = f" (connection {body.subject.rpartition('/')[2]})" if role in steps.servers else ""
    return f"{role} gets {body_text(body)} from {peer}{session}{late}"


def _output(record: Record, written: str | None) -> tuple[str, str]:
    """Return a phrase for an output, and the recipient to put after it."""
    kind, _, _, peer, body, _, detail = record
    if kind == "send":
        verb = _CONNECTION_VERBS.get(type(body))
        return (f"{verb} a connection to" if verb else f"sends {body_text(body)} to"), peer
    if kind == "disk":
        return f"writes {detail!r}" + (f" = {written}" if written else ""), ""
    if kind == "exit":
        return "exits", ""
    if kind == "tolerate":
        return f"runs on past {detail.invariant}", ""
    return ("fails" if kind == "raise" else f"decides {body_text(body)}"), ""


def step_text(steps: Steps, step: Step, written: Mapping[int, str], unit: str) -> str:
    said, frame = steps.said(step) or step.outputs, frame_of(step.record.body)
    if step.record.role in steps.servers and frame:  # Omit answers that repeat the subject.
        answers = ((n, frame_of(steps.log[n].body)) for n in said)
        said = [n for n, answer in answers if answer and answer.subject != frame.subject]
    said = [n for n in said if type(steps.log[n].body) is not Expired]
    said = [n for n in said if steps.log[n].kind != "disk" or n in written or not written]
    outputs = [_output(steps.log[n], written.get(n)) for n in said]
    phrases = [
        f"{phrase} {', '.join(dict.fromkeys(to for _, to in group))}".rstrip()
        for phrase, group in groupby(outputs, key=lambda output: output[0])
    ]
    if len(phrases) > 3:
        phrases[2:-1] = ["…"]
    if phrases and steps.is_aside(step.record):
        return f"{step.record.role} {'; '.join(phrases)}"
    return "; ".join([_input(steps, step, unit), *phrases])
