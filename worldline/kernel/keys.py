"""A key for a kernel's state: two states with equal keys and equal hosts have the same future.

It leaves out what only the log shows: causes, `nth`, dead timers, and the order of timers that are
due on different ticks. Nothing after the stop runs, so all ticks after it are alike.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from itertools import chain
from operator import itemgetter
from typing import Protocol

from worldline.kernel.entries import (
    LATE,
    MESSAGE_FIELDS,
    Fact,
    Launch,
    Message,
    PlainMessage,
    Return,
    Route,
    Stored,
    Timer,
)
from worldline.kernel.outputs import touched_by
from worldline.kernel.state import Deferred, State, Waiting
from worldline.model.actions import PAUSE
from worldline.model.effects import Send, fields_of
from worldline.model.values import Value

# The fields of a state's parts that are in its key. Its tests hold a reason for each other.
KEYED = frozenset(
    {"now", "ticks", "due", "timers", "stored", "joined", "passed", "early", "backlogs", "away"}
    | {"skews", "seeds", "cuts", "parked"}
)

_first = itemgetter(0)
_OTHER_ENTRIES = (Fact, Launch, Return)


class Numbers(Protocol):
    """Gives equal numbers to values that no code can tell apart."""

    timed: Collection[str]  # The roles for which it matters when a message was sent.

    def of_value(self, value: Value) -> int: ...
    def of_data(self, data: bytes) -> int: ...


class Renaming:
    """Other names for some roles, under which a key is written."""

    def __init__(self, roles: dict[str, str]) -> None:
        self.roles = roles
        self.addresses: dict[int, int] = {}

    def address(self, state: State, route: Route) -> int:
        known = state.constants.addresses
        sender, to = (self.roles.get(role, role) for role in (route.sender, route.to))
        found = known.setdefault((sender, to, route.schema), len(known))
        self.addresses[route.address] = found
        return found


def key(
    state: State,
    numbers: Numbers,
    open_delays: Mapping[int, tuple[int, int]],
    renaming: Renaming | None,
) -> list[object]:
    """A list of plain data. Each of `open_delays` ends with the last tick that it may last to.

    With a `renaming`, it also leaves out the order in which messages and timers were scheduled.
    """
    last, of_value, timed = state.constants.last, numbers.of_value, numbers.timed
    now, roles, links = state.agenda.now, renaming.roles if renaming else {}, state.links
    messages: list[tuple[object, ...]] = []
    parts: list[object] = [now, messages]
    entries: list[Stored] = [*chain.from_iterable(state.agenda.ticks.values())]
    if links.parked or links.early:
        entries += [m._replace(due=-1) for m in links.parked]
        entries += [m._replace(due=-2) for m in links.early.values() if m is not None]
    entries.sort()
    for entry in entries:
        if len(entry) == MESSAGE_FIELDS:
            message: PlainMessage = entry  # type: ignore[assignment]
            rank, due, route, body, _, _, _, sent_at, turn, stage, marking = message
            address = route.address
            if roles and renaming:
                address = renaming.addresses.get(address) or renaming.address(state, route)
            if due > last:
                if stage == LATE:  # It makes `eventually` UNKNOWN.
                    messages.append(())
            elif turn or stage or marking or timed:
                ahead = turn and turn.number - links.passed.get(turn.feed, 0)
                sent = sent_at if route.to in timed else 0
                waits = open_delays[rank][1] if rank in open_delays else 0
                messages.append((due, address, of_value(body), sent, stage, waits, ahead, marking))
            else:
                messages.append((due, address, of_value(body)))
        elif isinstance(entry, _OTHER_ENTRIES) and entry.due <= last:
            parts.append(
                (entry.due, roles.get(entry.role or "", entry.role), _what(entry, numbers))
            )
    if renaming:
        messages.sort()
    if state.roles.timers:
        all_timers = state.roles.timers.values()
        timers = [(due, role, name) for _, due, role, name, _ in all_timers if now <= due <= last]
        if roles:
            timers = [(due, roles.get(role, role), name) for due, role, name in timers]
        timers.sort(key=None if renaming else _first)
        parts.append(timers)
    if state.roles.away:
        away = sorted([(roles.get(role, role), role) for role in state.roles.away])
        parts.append({"away": [(new, _absence(state, old, numbers, roles)) for new, old in away]})
    if PAUSE in state.constants.kinds and state.agenda.due:  # Roles here change nothing outside.
        parts.append(sorted([(roles.get(r, r), touched_by(state, r)) for r in state.hosts]))
    if links.cuts or links.joined or state.roles.skews or state.roles.seeds:
        parts.append(_unusual(state, roles))
    return parts


def _what(entry: Fact | Launch | Return, numbers: Numbers) -> object:
    if isinstance(entry, Fact):
        return entry.number, numbers.of_value(entry.body)
    return entry.status if isinstance(entry, Return) else ""


def _absence(state: State, role: str, numbers: Numbers, roles: dict[str, str]) -> object:
    """A role that is up has the same disk as its host, whose own key holds it."""
    status, until = state.roles.away[role]
    stored, backlog = state.roles.stored.get(role), state.roles.backlogs.get(role)
    return (
        status,
        until and min(until, state.constants.last + 1),
        disk_key(stored, numbers) if stored else (),
        [_waiting(state, role, item, numbers, roles) for item in backlog] if backlog else (),
    )


def _unusual(state: State, roles: dict[str, str]) -> dict[str, object]:
    end, links = state.constants.last + 1, state.links
    lost = (turn for turn, message in links.early.items() if message is None)
    return {
        "skews": state.roles.skews,
        "seeds": state.roles.seeds,
        "cuts": [
            (sorted([(roles.get(a, a), roles.get(b, b)) for a, b in cut]), *rest, min(until, end))
            for cut, *rest, until in links.cuts
            if until > state.agenda.now
        ],
        "feeds": sorted((repr(f), n - links.passed.get(f, 0)) for f, n in links.joined.items()),
        "lost": sorted((repr(feed), number - links.passed.get(feed, 0)) for feed, number in lost),
    }


def disk_key(stored: dict[Value, bytes], numbers: Numbers) -> tuple[tuple[int, int], ...]:
    return tuple([(numbers.of_value(name), numbers.of_data(data)) for name, data in stored.items()])


def _waiting(
    state: State, role: str, item: Waiting, numbers: Numbers, roles: dict[str, str]
) -> object:
    if isinstance(item, Message):
        sender, sent = item.route.sender, item.sent_at if role in numbers.timed else 0
        return roles.get(sender, sender), numbers.of_value(item.body), sent, item.marking
    if isinstance(item, Timer):
        return item.name, state.roles.timers.get((role, item.name)) is item
    if isinstance(item, Deferred):
        if isinstance(output := item.output, Send):
            return roles.get(output.to, output.to), numbers.of_value(output.body)
        return type(output).__name__, [*map(numbers.of_value, fields_of(output))]
    return type(item).__name__
