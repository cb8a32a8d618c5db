"""The parts in which a write reaches a stack, when a fault has split it or reset its connection."""

from __future__ import annotations

from dataclasses import replace

from worldline.model.actions import Marking
from worldline.model.segments import Severed
from worldline.model.values import Body


def parts_of(body: Body, marking: Marking | None) -> list[Body]:
    if marking is None or marking.kind not in ("reset", "split"):
        return [body]
    size = marking.amount or 0
    first = [replace(body, payload=body.payload[:size])] if size else []
    if marking.kind == "reset":
        return [*first, Severed(body.subject)]
    return [*first, replace(body, payload=rest)] if (rest := body.payload[size:]) else [body]
