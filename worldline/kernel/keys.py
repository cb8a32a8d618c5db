"""A key for a kernel's state: two states with equal keys and equal hosts have the same future.

It leaves out what only the log shows: causes, `nth`, dead timers, and the order of timers that are
due on different ticks. Nothing after the stop runs, so all ticks after it are alike.
"""

from __future__ import annotations

from collections.abc import Collection
from itertools import chain
from operator import itemgetter
from typing import Any, Protocol

from worldline.kernel.agenda import LATE, Fact, Message, Output, Start, Timer, Waiting
from worldline.kernel.state import State

# The fields of a state that are in its key. `tests/test_kernel.py` holds a reason for each other.
KEYED = frozenset(
    {"now", "agenda", "due", "timers", "disks", "joined", "passed", "early", "backlogs", "away"}
    | {"skews", "cuts", "parked"}
)

_first = itemgetter(0)


class Names(Protocol):
    """Gives equal numbers to values that no code can tell apart."""

    timed: Collection[str]  # The roles for which it matters when a message was sent.

    def of_value(self, value: Any) -> int: ...
    def of_data(self, data: bytes) -> int: ...


def key(state: State, names: Names) -> list[Any]:
    """A list of plain data."""
    last, of_value, timed = state.constants.last, names.of_value, names.timed
    now = state.now
    parts: list[Any] = [now]
    entries = [*chain.from_iterable(state.agenda.values())]
    if state.parked or state.early:
        entries += [m._replace(due=-1) for m in state.parked]
        entries += [m._replace(due=-2) for m in state.early.values() if m is not None]
    entries.sort()
    for entry in entries:
        kind = type(entry)
        if kind is tuple or kind is Message:
            _, due, route, body, _, _, _, sent_at, place, stage, marking = entry
            if due > last:
                if stage == LATE:  # It makes `eventually` UNKNOWN.
                    parts.append(LATE)
            elif place or stage or marking or timed:
                turn = place and place.number - state.passed.get(place.feed, 0)
                sent = sent_at if route.to in timed else 0
                parts.append((due, route.address, of_value(body), sent, turn, stage, marking))
            else:
                parts.append((due, route.address, of_value(body)))
        elif kind is not Timer and entry.due <= last:
            # What is left is a fact, a start, or the end of an absence.
            is_fact = kind is Fact
            what = (entry.number, of_value(entry.body)) if is_fact else getattr(entry, "status", "")
            parts.append((entry.due, entry.role, what))
    if state.timers:
        timers = [(due, r, n) for _, due, r, n, _ in state.timers.values() if now <= due <= last]
        timers.sort(key=_first)
        parts.append(timers)
    if state.away:
        parts.append({"away": [_absence(state, role, names) for role in sorted(state.away)]})
    if state.cuts or state.skews or state.joined:
        parts.append(_unusual(state))
    return parts


def _absence(state: State, role: str, names: Names) -> Any:
    """A role that is up has the same disk as its host, whose own key holds it."""
    status, until = state.away[role]
    disk, backlog = state.disks.get(role), state.backlogs.get(role)
    return (
        role,
        status,
        until and min(until, state.constants.last + 1),
        disk_key(disk, names) if disk else (),
        [_waiting(state, role, item, names) for item in backlog] if backlog else (),
    )


def _unusual(state: State) -> dict[str, Any]:
    end, passed = state.constants.last + 1, state.passed
    lost = (place for place, message in state.early.items() if message is None)
    return {
        "skews": state.skews,
        "cuts": [c._replace(until=min(c.until, end)) for c in state.cuts if c.until > state.now],
        "feeds": sorted((repr(f), count - passed.get(f, 0)) for f, count in state.joined.items()),
        "lost": sorted((repr(feed), number - passed.get(feed, 0)) for feed, number in lost),
    }


def disk_key(disk: dict[Any, bytes], names: Names) -> tuple[tuple[int, int], ...]:
    return tuple([(names.of_value(name), names.of_data(data)) for name, data in disk.items()])


def _waiting(state: State, role: str, item: Waiting, names: Names) -> Any:
    if type(item) is Message:
        sent = item.sent_at if role in names.timed else 0
        return item.route.sender, names.of_value(item.body), sent, item.marking
    if type(item) is Timer:
        return item.name, state.timers.get((role, item.name)) is item
    if type(item) is Output:
        return item.action, [names.of_value(argument) for argument in item.arguments]
    assert type(item) is Start
    return "start"
