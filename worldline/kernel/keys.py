"""A key for a kernel's state: two states with equal keys and equal hosts have the same future.

It leaves out what only the log shows: causes, `nth`, dead timers, and the order of timers that are
due on different ticks. Nothing after the stop runs, so all ticks after it are alike.
"""

from __future__ import annotations

from collections.abc import Collection
from operator import attrgetter
from typing import Any, Protocol

from worldline.kernel.agenda import LATE, Arrival, Fact, Message, Output, Start, Timer, Waiting
from worldline.kernel.state import State

# The fields of a state that are in its key. `tests/test_kernel.py` holds a reason for each other.
KEYED = frozenset(
    {"now", "agenda", "due", "timers", "disks", "joined", "passed", "early", "backlogs", "away"}
    | {"skews", "cuts", "parked"}
)

_due = attrgetter("due")


class Names(Protocol):
    """Gives equal numbers to values that no code can tell apart."""

    timed: Collection[str]  # The roles for which it matters when a message was sent.

    def of_value(self, value: Any) -> int: ...
    def of_data(self, data: bytes) -> int: ...


def key(state: State, names: Names) -> list[Any]:
    """A list of plain data."""
    last, of_value, timed = state.constants.last, names.of_value, names.timed
    parts: list[Any] = [state.now]
    entries = [*state.pending()]
    if state.parked or state.early:
        entries += [m._replace(due=-1) for m in state.parked]
        entries += [m._replace(due=-2) for m in state.early.values() if m is not None]
    entries.sort()
    for entry in entries:
        if type(entry) is Message:
            _, due, route, body, _, _, _, sent_at, place, stage, marking = entry
            if due <= last:
                turn = place and place.number - state.passed.get(place.feed, 0)
                sent = sent_at if route.to in timed else 0
                parts.append((due, route.address, of_value(body), sent, turn, stage, marking))
            elif stage == LATE:  # It makes `eventually` UNKNOWN.
                parts.append(LATE)
        elif type(entry) is not Timer and entry.due <= last:
            # What is left is a fact, a start, or the end of an absence.
            is_fact = type(entry) is Fact
            what = (entry.number, of_value(entry.body)) if is_fact else getattr(entry, "status", "")
            parts.append((entry.due, entry.role, what))
    if state.timers:
        timers = sorted(state.timers.values(), key=_due)
        parts.append([(t.due, t.role, t.name) for t in timers if state.now <= t.due <= last])
    if state.away or state.cuts or state.skews or state.joined:
        parts.append(_unusual(state, names))
    return parts


def _unusual(state: State, names: Names) -> dict[str, Any]:
    end = state.constants.last + 1
    return {
        "skews": state.skews,
        "cuts": [
            cut._replace(until=min(cut.until, end)) for cut in state.cuts if cut.until > state.now
        ],
        "feeds": sorted(
            (repr(feed), count - state.passed.get(feed, 0)) for feed, count in state.joined.items()
        ),
        "lost": sorted(
            (repr(place.feed), place.number - state.passed.get(place.feed, 0))
            for place, message in state.early.items()
            if message is None
        ),
        # A role that is up has the same disk as its host, whose own key holds it.
        "away": [
            (
                role,
                status,
                until and min(until, end),
                disk_key(state.disks.get(role, {}), names),
                [_waiting(state, role, item, names) for item in state.backlogs.get(role, ())],
            )
            for role, (status, until) in sorted(state.away.items())
        ],
    }


def disk_key(disk: dict[Any, bytes], names: Names) -> tuple[tuple[int, int], ...]:
    return tuple([(names.of_value(name), names.of_data(data)) for name, data in disk.items()])


def _waiting(state: State, role: str, item: Waiting, names: Names) -> Any:
    if type(item) is Arrival:
        sent = item.sent_at if role in names.timed else 0
        return item.sender, names.of_value(item.body), sent, item.marking
    if type(item) is Timer:
        return item.name, state.timers.get((role, item.name)) is item
    if type(item) is Output:
        return item.action, [names.of_value(argument) for argument in item.arguments]
    assert type(item) is Start
    return "start"
