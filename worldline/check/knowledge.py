"""The built-in checks that a role used only what it received, and that secrets were kept."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from worldline.api.trace import Event, Finished, receipts_of
from worldline.check.judge import Conclusion
from worldline.model import events
from worldline.model.effects import SHARED_LINE, Touch
from worldline.model.events import Record
from worldline.model.findings import SECRET_KEPT, SUBSET_OF_RECEIPTS, USED_ONLY_RECEIPTS
from worldline.model.interventions import Schedule
from worldline.model.segments import Written, plaintext_of
from worldline.model.targets import BEFORE, OutputTarget, struck_role
from worldline.model.values import brief, parts
from worldline.model.verdicts import Fail

Tolerated = Collection[tuple[str, str]]  # Each is a finding and a role.


def check_citations(world: Finished, tolerated: Tolerated) -> Iterator[Conclusion]:
    """Check that each body which a decision cites had reached the deciding role."""
    arrivals: dict[str, dict[Any, int]] = {}
    for index in world.decided:
        record = world.log[index]
        role, body, cited = record.role, record.body, record.detail.cited
        if (USED_ONLY_RECEIPTS, role) in tolerated:
            continue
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


def check_secrets(
    world: Finished, secrets: Sequence[tuple[Any, str]], tolerated: Tolerated
) -> Iterator[Conclusion]:
    for label, role in secrets:
        if (SECRET_KEPT, role) in tolerated:
            continue
        if (index := _first_to_reveal(world, role, label)) is not None:
            name = label.__name__ if isinstance(label, type) else brief(label)
            reason = f"{name} is secret from {role}, and reached it"
            yield Conclusion(SECRET_KEPT, Fail(reason, [Event(world, index)]))
            return


def _first_to_reveal(world: Finished, role: str, label: Any) -> int | None:
    """Find the first receipt that shows a secret to a role.

    A stream is read as its receiver reads it: decrypted, and across the ends of writes.
    """
    text = _as_bytes(label) if isinstance(label, str | bytes) else None
    tails: dict[tuple[str, str], bytes] = {}  # By the sender and the connection.
    for index in world.received(role):
        record = world.log[index]
        body = record.body
        if reveals(body, label):
            return index
        if text and isinstance(body, Written):
            stream = (record.peer, body.subject)
            read = tails.get(stream, b"")
            read += plaintext_of(body)
            if text in read:
                return index
            tails[stream] = read[-len(text) :]
    return None


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode(errors="surrogatepass") if isinstance(text, str) else text


def reveals(body: Any, label: Any) -> bool:
    return any(_is_label(part, label) for part in _within(body))


def _is_label(value: Any, label: Any) -> bool:
    if isinstance(label, type):
        return isinstance(value, label)
    if isinstance(label, str | bytes) and isinstance(value, str | bytes):
        return _as_bytes(label) in _as_bytes(value)
    return type(value) is type(label) and bool(value == label)


class ReplayStub:
    """A stand-in for a role, which repeats what the role did in a log without running its code."""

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
            elif kind == "fault" and detail.target.form == BEFORE:
                _ = ctx.now  # This waits for the end of an earlier pause.
                ctx._port.emit(Touch(SHARED_LINE, repr(detail.target)))

    on_message = on_timer = on_start


def for_stubs(schedule: Schedule, stubs: Collection[str]) -> Schedule:
    """A stub never gets to what a fault came before, so it offers a line of that name instead."""
    return tuple(
        hit._replace(
            target=OutputTarget(role, SHARED_LINE, None, None, repr(hit.target), 1, BEFORE)
        )
        if hit.target.form == BEFORE and (role := struck_role(hit.target)) in stubs
        else hit
        for hit in schedule
    )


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
    world: Finished, role: str, alone: Sequence[Record], same_state: bool, tolerated: Tolerated
) -> Conclusion | None:
    """Compare a role's outputs with those of its rerun among replay stubs.

    Both runs gave it the same receipts, so any difference came through shared memory.
    """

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
        if (name, role) in tolerated:
            continue
        real, honest = acts(world.log, kinds), acts(alone, kinds)
        for position in range(max(len(real), len(honest))):
            did, would = real[position : position + 1], honest[position : position + 1]
            if not did or not would or did[0][1] != would[0][1]:
                instead = events.describe(alone[would[0][0]]) if would else "it does nothing more"
                reason = f"{role} used information that had not arrived, through shared memory"
                seen = [Event(world, index) for index, _ in did]
                return Conclusion(name, Fail(reason, [*seen, f"on its receipts alone, {instead}"]))
    if not same_state and (SUBSET_OF_RECEIPTS, role) not in tolerated:
        reason = f"{role} knows more than it received, through shared memory"
        witness = [f"rerun on its receipts alone, {role} holds another state"]
        return Conclusion(SUBSET_OF_RECEIPTS, Fail(reason, witness))
    return None
