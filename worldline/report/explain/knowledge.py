"""What each role knew, what was on its way to it, and what was true, after any event.

Everything is by position in the log, so two events of one tick are told apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from worldline.model.events import is_loss
from worldline.model.faults import Effect
from worldline.model.values import subject_of
from worldline.report.explain.phrases import body_text
from worldline.run.run import Run


@dataclass(slots=True)
class Delivery:
    """One message on its way to one role. A duplicate's copy is one more."""

    role: str
    sent: int  # The send, or the fact.
    since: int  # From when it is on its way.
    ended: int | None = None  # Its receipt, or its loss. None if the stop cut it off.
    arrived: bool = False
    forgotten: int | None = None  # The crash in which its role lost it again.

    def is_known(self, position: int) -> bool:
        if not (self.arrived and self.ended is not None and self.ended <= position):
            return False
        return self.forgotten is None or position < self.forgotten

    def is_in_flight(self, position: int) -> bool:
        return self.since <= position and (self.ended is None or position < self.ended)


def deliveries(run: Run) -> list[Delivery]:
    found: list[Delivery] = []
    flying: dict[int, list[tuple[Delivery, int]]] = {}  # By their send, with when each is due.
    known: dict[str, list[Delivery]] = defaultdict(list)
    paused: set[str] = set()
    for position, record in enumerate(run.log):
        kind, tick, role, peer, body, cause, detail = record
        if kind == "send" or (kind == "truth" and role is not None):
            found.append(Delivery(peer or role, position, position))
            latency = run.plan.latency.get((role, peer), 1) if peer else 0
            flying[position] = [(found[-1], tick + latency)]
        elif kind in ("receive", "lost") or (is_loss(record) and body is not None):
            if copies := flying.get(cause):
                delivery = copies.pop(0)[0]
                delivery.ended, delivery.arrived = position, kind == "receive"
                known[role] += [delivery] * delivery.arrived
        elif kind == "resume":
            paused.discard(role)
        elif kind == "fault" and detail.effect is Effect.REPEATS:
            found.append(Delivery(role, cause, position))
            flying[cause].append((found[-1], tick + detail.amount))
        elif kind == "fault" and detail.effect is Effect.DELAYS and body is not None:
            flying[cause] = [(each, tick + detail.amount) for each, _ in flying[cause]]
        elif kind == "fault" and detail.effect is Effect.STALLS:
            paused.add(role)
        elif kind == "fault" and detail.effect is Effect.KILLS:
            for delivery in known.pop(role, ()):
                delivery.forgotten = position
            for copies in flying.values() if role in paused else ():  # Its backlog goes too.
                for pair in [pair for pair in copies if pair[0].role == role and pair[1] < tick]:
                    pair[0].ended = position
                    copies.remove(pair)
            paused.discard(role)
    return found


def superseded(run: Run) -> dict[int, int | None]:
    """For each fact, the next of the same schema and subject."""
    following: dict[object, int] = {}
    found = {}
    for position in reversed(run.facts):
        key = (type(run.log[position].body), subject_of(run.log[position].body))
        found[position], following[key] = following.get(key), position
    return found


def body_of(run: Run, delivery: Delivery) -> Any:
    """A fault may have altered it on its way."""
    arrival = delivery.ended if delivery.arrived else None
    return run.log[arrival or delivery.sent].body


def describe(run: Run, delivery: Delivery) -> str:
    kind, tick, sender, *_ = run.log[delivery.sent]
    fate = "still on its way at the stop"
    if delivery.ended is not None:
        fate = f"{'received' if delivery.arrived else 'lost'} at {run.log[delivery.ended].tick}"
    copy = "a copy of " * (delivery.since != delivery.sent)
    source = f", from {sender}" * (kind == "send")
    return f"{copy}{body_text(body_of(run, delivery))}   happened at {tick}, {fate}{source}"


def at_step(run: Run, role: str, position: int) -> Sequence[list[Delivery]]:
    """What a role knew; what had been sent to it and it had not heard; what it had forgotten."""
    own = [each for each in deliveries(run) if each.role == role and each.since <= position]
    knew = sorted((each for each in own if each.is_known(position)), key=lambda x: x.ended or 0)
    heard = {each.sent for each in knew}
    rest = [each for each in own if each.sent not in heard]
    forgot = [each for each in rest if each.forgotten is not None and each.forgotten <= position]
    heard.update(each.sent for each in forgot)
    return knew, [each for each in rest if each.sent not in heard], forgot
