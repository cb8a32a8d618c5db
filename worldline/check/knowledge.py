"""The built-in checks on what each role could know."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from worldline.api.trace import Event, Finished, receipts_of
from worldline.check.judge import Conclusion
from worldline.model import events
from worldline.model.events import Record
from worldline.model.values import brief, parts
from worldline.model.verdicts import Fail

USED_ONLY_RECEIPTS = "decision.used_only_receipts"
SUBSET_OF_RECEIPTS = "knowledge.subset_of_receipts"
SECRET_KEPT = "secret.never_in_view"


def check_citations(world: Finished) -> Iterator[Conclusion]:
    """Each body that a decision cites had reached its role."""
    arrivals: dict[str, dict[Any, int]] = {}
    for index in world.decided:
        record = world.log[index]
        role, body, cited = record.role, record.body, record.detail.cited
        if cited and role not in arrivals:
            world.reads.add(receipts_of(role))
            received = reversed(world.received(role))
            arrivals[role] = {part: i for i in received for part in _within(world.log[i].body)}
        for item in cited:
            arrival = arrivals[role].get(item)
            if arrival is None or arrival > index:
                reason = f"{role} decided {brief(body)} on {brief(item)}, which had not arrived"
                late = item if arrival is None else Event(world, arrival)
                yield Conclusion(USED_ONLY_RECEIPTS, Fail(reason, [Event(world, index), late]))
                return


def _within(value: Any) -> Iterator[Any]:
    yield value
    for part in parts(value):
        yield from _within(part)


def check_secrets(world: Finished, secrets: Sequence[tuple[Any, str]]) -> Iterator[Conclusion]:
    for label, role in secrets:
        for index in world.received(role):
            if reveals(world.log[index].body, label):
                name = label.__name__ if isinstance(label, type) else brief(label)
                reason = f"{name} is secret from {role}, and reached it"
                yield Conclusion(SECRET_KEPT, Fail(reason, [Event(world, index)]))
                return


def reveals(body: Any, label: Any) -> bool:
    return any(_is_label(part, label) for part in _within(body))


def _is_label(value: Any, label: Any) -> bool:
    if isinstance(label, type):
        return isinstance(value, label)
    if isinstance(label, str) and isinstance(value, bytes):
        return label.encode() in value
    if isinstance(label, str | bytes) and type(value) is type(label):
        return label in value  # type: ignore[operator]
    return type(value) is type(label) and bool(value == label)


class ReplayStub:
    """Repeats what a role did in a log, without running its code."""

    def __init__(self, script: deque[list[Record]]) -> None:
        self.script = script

    def on_start(self, ctx: Any, *arguments: Any) -> None:
        for kind, tick, _, peer, body, _, detail in self.script.popleft() if self.script else ():
            if kind == "send":
                ctx.send(peer, body)
            elif kind == "decide":
                ctx.decide(body, because=detail.cited)
            elif kind == "disk":
                ctx.disk[detail] = None
            elif kind == "set":
                ctx.set_timer(detail.name, detail.due - tick)
            elif kind == "cancel":
                ctx.cancel_timer(detail.name)

    on_message = on_timer = on_start


def replay_stubs(log: Sequence[Record], names: Sequence[str]) -> dict[str, ReplayStub]:
    scripts: dict[str, deque[list[Record]]] = {name: deque() for name in names}
    steps: dict[int, list[Record]] = {}
    for index, record in enumerate(log):
        if record.kind in events.STEPS:
            scripts[record.role].append(steps.setdefault(index, []))
        elif record.cause in steps:
            steps[record.cause].append(record)
    return {name: ReplayStub(script) for name, script in scripts.items()}


def compare_alone(
    world: Finished, role: str, alone: Sequence[Record], same_state: bool
) -> Conclusion | None:
    """A role rerun among replay stubs got the same receipts. If it acts otherwise, it had more."""

    def acts(log: Sequence[Record], kinds: frozenset[str]) -> list[tuple[int, Any]]:
        return [
            (index, events.canonical(r._replace(cause=0)))
            for index, r in enumerate(log)
            if r.role == role and r.kind in kinds
        ]

    for name, kinds in (
        (USED_ONLY_RECEIPTS, frozenset({"decide"})),
        (SUBSET_OF_RECEIPTS, events.OUTPUTS),
    ):
        real, honest = acts(world.log, kinds), acts(alone, kinds)
        for position in range(max(len(real), len(honest))):
            did, would = real[position : position + 1], honest[position : position + 1]
            if not did or not would or did[0][1] != would[0][1]:
                instead = events.describe(alone[would[0][0]]) if would else "it does nothing more"
                reason = f"{role} used information that had not arrived, through shared memory"
                seen = [Event(world, index) for index, _ in did]
                return Conclusion(name, Fail(reason, [*seen, f"on its receipts alone, {instead}"]))
    if not same_state:
        reason = f"{role} knows more than it received, through shared memory"
        witness = [f"rerun on its receipts alone, {role} holds another state"]
        return Conclusion(SUBSET_OF_RECEIPTS, Fail(reason, witness))
    return None
