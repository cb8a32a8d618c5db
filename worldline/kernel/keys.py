"""A key for a kernel's state: two states with equal keys and equal hosts have the same future.

It leaves out what only the log shows: causes, `nth`, dead timers, and the order of timers that are
due on different ticks. Nothing after the stop runs, so all ticks after it are alike.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import chain
from operator import itemgetter
from typing import Any, Protocol

from worldline.kernel.agenda import LATE, Fact, Message, Output, Route, Start, Timer, Waiting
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


class Renaming:
    """Other names for some roles, under which a key is written."""

    def __init__(self, roles: dict[str, str]) -> None:
        self.roles = roles
        self.addresses: dict[int, int] = {}

    def address(self, state: State, route: Route) -> int:
        known = state.constants.addresses
        renamed = (*(self.roles.get(role, role) for role in (route.sender, route.to)), route.schema)
        found = self.addresses[route.address] = known.setdefault(renamed, len(known))  # type: ignore[arg-type]
        return found


def key(
    state: State, names: Names, marks: Mapping[int, Any], renaming: Renaming | None
) -> list[Any]:
    """A list of plain data. `marks` has more to say of some messages, by their rank.

    With a `renaming`, it also leaves out the order in which messages and timers were scheduled.
    """
    last, of_value, timed = state.constants.last, names.of_value, names.timed
    now, roles = state.now, renaming.roles if renaming else {}
    messages: list[Any] = []
    parts: list[Any] = [now, messages]
    entries = [*chain.from_iterable(state.agenda.values())]
    if state.parked or state.early:
        entries += [m._replace(due=-1) for m in state.parked]
        entries += [m._replace(due=-2) for m in state.early.values() if m is not None]
    entries.sort()
    for entry in entries:
        kind = type(entry)
        if kind is tuple or kind is Message:
            rank, due, route, body, _, _, _, sent_at, place, stage, marking = entry
            address = route.address
            if roles and renaming:
                address = renaming.addresses.get(address) or renaming.address(state, route)
            if due > last:
                if stage == LATE:  # It makes `eventually` UNKNOWN.
                    messages.append(())
            elif place or stage or marking or timed:
                turn = place and place.number - state.passed.get(place.feed, 0)
                sent = sent_at if route.to in timed else 0
                mark = marks[rank][1] if rank in marks else 0
                messages.append((due, address, of_value(body), sent, stage, mark, turn, marking))
            else:
                messages.append((due, address, of_value(body)))
        elif kind is not Timer and entry.due <= last:
            # What is left is a fact, a start, or the end of an absence.
            is_fact = kind is Fact
            what = (entry.number, of_value(entry.body)) if is_fact else getattr(entry, "status", "")
            parts.append((entry.due, roles.get(entry.role, entry.role), what))
    if renaming:
        messages.sort()
    if state.timers:
        timers = [(due, r, n) for _, due, r, n, _ in state.timers.values() if now <= due <= last]
        if roles:
            timers = [(due, roles.get(r, r), n) for due, r, n in timers]
        timers.sort(key=None if renaming else _first)
        parts.append(timers)
    if state.away:
        away = sorted([(roles.get(role, role), role) for role in state.away])
        parts.append({"away": [(new, _absence(state, old, names, roles)) for new, old in away]})
    if state.cuts or state.skews or state.joined:
        parts.append(_unusual(state, roles))
    return parts


def _absence(state: State, role: str, names: Names, roles: dict[str, str]) -> Any:
    """A role that is up has the same disk as its host, whose own key holds it."""
    status, until = state.away[role]
    disk, backlog = state.disks.get(role), state.backlogs.get(role)
    return (
        status,
        until and min(until, state.constants.last + 1),
        disk_key(disk, names) if disk else (),
        [_waiting(state, role, item, names, roles) for item in backlog] if backlog else (),
    )


def _unusual(state: State, roles: dict[str, str]) -> dict[str, Any]:
    end, passed = state.constants.last + 1, state.passed
    lost = (place for place, message in state.early.items() if message is None)
    return {
        "skews": state.skews,
        "cuts": [
            (sorted([(roles.get(a, a), roles.get(b, b)) for a, b in links]), *rest, min(until, end))
            for links, *rest, until in state.cuts
            if until > state.now
        ],
        "feeds": sorted((repr(f), count - passed.get(f, 0)) for f, count in state.joined.items()),
        "lost": sorted((repr(feed), number - passed.get(feed, 0)) for feed, number in lost),
    }


def disk_key(disk: dict[Any, bytes], names: Names) -> tuple[tuple[int, int], ...]:
    return tuple([(names.of_value(name), names.of_data(data)) for name, data in disk.items()])


def _waiting(state: State, role: str, item: Waiting, names: Names, roles: dict[str, str]) -> Any:
    if type(item) is Message:
        sent = item.sent_at if role in names.timed else 0
        return (
            roles.get(item.route.sender, item.route.sender),
            names.of_value(item.body),
            sent,
            item.marking,
        )
    if type(item) is Timer:
        return item.name, state.timers.get((role, item.name)) is item
    if type(item) is Output:
        first, *rest = item.arguments
        first = roles.get(first, first) if item.action == "send" else first
        return item.action, [names.of_value(argument) for argument in (first, *rest)]
    assert type(item) is Start
    return "start"
