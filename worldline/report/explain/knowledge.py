"""Work out what each role knew, what was on its way to it, and what was true, after any event.

Times are positions in the log, so that two events in one tick have an order.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from worldline.model.events import is_loss
from worldline.model.faults import Impact
from worldline.model.values import Body, subject_of
from worldline.report.explain.phrases import body_text
from worldline.run.run import Run


@dataclass(slots=True)
class Delivery:
    """One message on its way to one role. A duplicate's copy is a separate delivery."""

    role: str
    sent: int  # The send, or the fact.
    since: int  # When this copy set out.
    ended: int | None = None  # Its receipt, or its loss. None if the stop cut it off.
    arrived: bool = False
    forgotten: int | None = None  # The crash that erased it from its role's memory.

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
                if delivery.arrived:
                    known[role].append(delivery)
        elif kind == "resume":
            paused.discard(role)
        elif kind == "fault" and detail.impact is Impact.REPEATS:
            found.append(Delivery(role, cause, position))
            flying[cause].append((found[-1], tick + detail.amount))
        elif kind == "fault" and detail.impact is Impact.DELAYS and body is not None:
            flying[cause] = [(each, tick + detail.amount) for each, _ in flying[cause]]
        elif kind == "fault" and detail.impact is Impact.STALLS:
            paused.add(role)
        elif kind == "fault" and detail.impact is Impact.KILLS:
            for delivery in known.pop(role, ()):
                delivery.forgotten = position
            for copies in flying.values() if role in paused else ():  # Its backlog is lost too.
                for pair in [pair for pair in copies if pair[0].role == role and pair[1] < tick]:
                    pair[0].ended = position
                    copies.remove(pair)
            paused.discard(role)
    return found


def superseded(run: Run) -> dict[int, int | None]:
    """Map each fact to the next fact with the same schema and subject, if there is one."""
    following: dict[object, int] = {}
    found = {}
    for position in reversed(run.facts):
        key = (type(run.log[position].body), subject_of(run.log[position].body))
        found[position], following[key] = following.get(key), position
    return found


def body_of(run: Run, delivery: Delivery) -> Body:
    """Return the body as it arrived, since a fault may have altered it on its way."""
    arrival = delivery.ended if delivery.arrived else None
    return run.log[arrival or delivery.sent].body


def describe(run: Run, delivery: Delivery) -> str:
    kind, tick, sender, *_ = run.log[delivery.sent]
    fate = "still on its way at the stop"
    if delivery.ended is not None:
        fate = f"{'received' if delivery.arrived else 'lost'} at {run.log[delivery.ended].tick}"
    copy = "a copy of " if delivery.since != delivery.sent else ""
    source = f", from {sender}" if kind == "send" else ""
    return f"{copy}{body_text(body_of(run, delivery))}   happened at {tick}, {fate}{source}"


def at_step(run: Run, role: str, position: int) -> Sequence[list[Delivery]]:
    """Return the deliveries that a role knew, had not yet received, and had forgotten."""
    own = [each for each in deliveries(run) if each.role == role and each.since <= position]
    knew = sorted((each for each in own if each.is_known(position)), key=lambda x: x.ended or 0)
    heard = {each.sent for each in knew}
    rest = [each for each in own if each.sent not in heard]
    forgot = [each for each in rest if each.forgotten is not None and each.forgotten <= position]
    heard.update(each.sent for each in forgot)
    return knew, [each for each in rest if each.sent not in heard], forgot
