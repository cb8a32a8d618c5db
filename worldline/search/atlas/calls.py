"""A watched world's handler calls, as plain data for the atlas."""

from __future__ import annotations

import pickle
from typing import Any

from worldline.api.trace import EVERYTHING
from worldline.model.interventions import Target
from worldline.model.values import subject_of, token
from worldline.run import Run
from worldline.search.observer import Observer, Step
from worldline.search.tasks import Call, Calls
from worldline.sim.fingerprint import STREAM, Opaque, exact_print, short
from worldline.sim.kernel import FOREVER

MAX_FAULTS = 62  # Each takes a bit of a packed integer.


def read_calls(run: Run, observer: Observer, since: int) -> Calls | None:
    """None if the world did something that the atlas cannot follow."""
    unchecked = run.void and run.plan.secrets  # Nobody looked at what it let a role receive.
    if not observer.whole or run.kernel.ended or EVERYTHING in run.reads or unchecked:
        return None
    if len(run.plan.faults) > MAX_FAULTS or (run.plan.stop or 0) >= FOREVER // 2:
        return None
    writer = _Writer(run, observer)
    try:
        calls = tuple(map(writer.call, observer.steps))
        corrupted = tuple(
            (writer.name(site.body), hit.amount, writer.name(changed), *_kind(changed))
            for hit, site in run.kernel.applied
            if hit.kind == "corrupt"
            for changed in [run.kernel.network.corrupted(site.body, *hit.amount)]
        )
    except Opaque:
        return None
    return Calls(since, calls, corrupted, tuple(sorted(run.reads)))


def _kind(body: Any) -> tuple[str, Any]:
    return type(body).__name__, subject_of(body)


class _Writer:
    def __init__(self, run: Run, observer: Observer) -> None:
        self.log, self.space = run.log, observer.space
        self._names: dict[int, tuple[bytes, Any]] = {}  # Holds each body, so that ids stay unique.

    def name(self, body: Any) -> bytes:
        known = self._names.get(id(body))
        if known is None:
            known = self._names[id(body)] = (exact_print(body), body)
        return known[0]

    def call(self, step: Step) -> Call:
        kind, _, role, peer, body, _, detail = self.log[step.first]
        stimulus = (kind, peer, self.name(body)) if kind == "receive" else (kind, detail)
        assert step.prints is not None
        memory = [item for item in step.prints.items() if item[0] != STREAM]
        actions = tuple([self._action(role, *action) for action in step.actions])
        stream = step.prints.get(STREAM, "")
        return Call(role, stimulus, step.uses, actions, short(repr(memory)), stream)

    def _action(self, role: str, action: str, first: Any, *rest: Any) -> tuple[Any, ...]:
        address: Target
        match action:
            case "send":
                body = rest[0]
                address = ("message", role, first, *_kind(body))
                return action, address, self.name(body), self.space.reach(address, body)
            case "decide":
                address = ("output", role, action, None, *_kind(first))
                return action, address, self.name(first), tuple(map(self.name, rest[1]))
            case "disk":
                value = rest[0] and exact_print(pickle.loads(rest[0]))
                address = ("output", role, action, None, None, token(first))
                return action, address, exact_print(first), value
            case "set":
                if rest[0] >= FOREVER:
                    raise Opaque
                return action, first, rest[0]
        return action, first
