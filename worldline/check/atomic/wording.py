"""Say how an outcome differs from its nearest reference, and cite the statements behind that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from worldline.api.trace import Event
from worldline.check.atomic.answers import Answers, Request
from worldline.check.atomic.comparison import Difference, Placed
from worldline.check.atomic.incidental import Incidental, name_of
from worldline.check.atomic.outcome import RESULT, Outcome, World
from worldline.check.atomic.references import Reference
from worldline.check.atomic.tables import KEY, Place, Row
from worldline.model.segments import COMMAND, FIRST, QUERY, Frame, frame_of
from worldline.model.values import brief
from worldline.model.verdicts import Fail

MAX_ROWS, MAX_REQUESTS, MAX_STATEMENTS = 6, 3, 6
VALUE_WIDTH, ROW_WIDTH = 40, 160


def failure(
    world: World,
    outcome: Outcome,
    reference: Reference,
    difference: Difference,
    incidental: Incidental,
) -> Fail:
    clients = outcome.answers
    absent = [f"{c} does not run" for c in clients if c not in dict(reference.order)]
    in_turn = [told(c, reference.outcome.answers[c]) for c, _ in reference.order]
    lines = [
        _headline(outcome, reference.outcome, difference, incidental),
        f"Here:    {'; '.join(told(client, answers) for client, answers in clients.items())}",
        f"In turn: {'; '.join([*filter(None, ['; then '.join(in_turn)]), *absent])}",
    ]
    rows = [f"only here:    {_row_text(row, incidental)}" for row in difference.extra[:MAX_ROWS]]
    rows += [f"only in turn: {_row_text(row, incidental)}" for row in difference.missing[:MAX_ROWS]]
    places = {place for place, _ in (*difference.extra, *difference.missing)}
    cited = _statements(world, [*clients], places)
    return Fail("\n".join(lines), [*rows, *(Event(world, position) for position in cited)])


def told(client: str, answers: Answers) -> str:
    """A client's last requests, each with its answer."""
    requests = [*map(_request_text, answers.requests[-MAX_REQUESTS:])]
    if answers.failure:
        requests.append(f"then {answers.failure.removeprefix(client + ' ')}")
    elif not requests:
        return f"{client} {'meets an error' if answers.errors else 'runs'}"
    return f"{client} {', '.join(requests)}"


def _request_text(request: Request) -> str:
    tries = f" on try {request.tries}" if request.tries > 1 else ""
    return f"{request.subject} → {request.status or 'no answer'}{tries}"


def _headline(
    ours: Outcome, theirs: Outcome, difference: Difference, incidental: Incidental
) -> str:
    if not difference.size:
        return "No order of the clients, run one at a time, gives these answers."
    places = [place for place, _ in (*difference.extra, *difference.missing)]
    place = min(places, key=lambda each: each.table == RESULT)
    extra, missing = ([row for p, row in rows if p == place] for rows in difference[:2])
    name = name_of(place) if place.table == RESULT else f"`{place.table}`"
    if difference.is_in_references:
        return f"Rows of {name} refer to other rows than they do when clients run one at a time."
    if place.table == RESULT:
        here, there = (_values_text(rows[0]) if rows else "None" for rows in (extra, missing))
        return f"{name} is {here}; run one at a time, it is {there}."
    if len(extra) != len(missing):
        here, there = (_growth(each, place) for each in (ours, theirs))
        return f"{name} {here}; run one at a time, it {there}."
    cells, others = (dict(_meaningful((place, rows[0]), incidental)) for rows in (extra, missing))
    serial = (ours.changes.get(place) or theirs.changes[place]).added.serial
    columns = [column for column in cells | others if cells.get(column) != others.get(column)]
    if not columns:
        return f"A row of {name} is not as it is when clients run one at a time."
    column = min(columns, key=lambda each: each == serial)
    here, there = (_value_text(each.get(column)) for each in (cells, others))
    return f"In {name}, {column} is {here}; run one at a time, it is {there}."


def _growth(outcome: Outcome, place: Place) -> str:
    change = outcome.changes.get(place)
    count = change.added.rows.total() - change.removed.total() if change else 0
    rows = f"{abs(count) or 'no'} row{'' if abs(count) == 1 else 's'}"
    return f"loses {rows}" if count < 0 else f"gains {rows}"


def _meaningful(placed: Placed, incidental: Incidental) -> Row:
    """A generated value is left out, since it may be a secret."""
    place, row = placed
    return tuple([cell for cell in row if (place, cell[0]) not in incidental.columns])


def _value_text(value: str | None) -> str:
    return "null" if value is None else brief(value, VALUE_WIDTH)


def _values_text(row: Row) -> str:
    return brief(", ".join(_value_text(value) for _, value in row), ROW_WIDTH)


def _row_text(placed: Placed, incidental: Incidental) -> str:
    name, cells = name_of(placed[0]), []
    for column, value in _meaningful(placed, incidental):
        if column.startswith(KEY):
            name = name.replace("*", _value_text(value), 1)
        else:
            cells.append(f"{column}={_value_text(value)}")
    return brief(f"{name} ({', '.join(cells)})", ROW_WIDTH)


def _statements(world: World, clients: Sequence[str], places: set[Place]) -> list[int]:
    """The statements that raced on a table or a key, and then those that wrote what differs."""
    statements = [*_statements_since_start(world, clients)]
    users, written = defaultdict[str, set[object]](set), set[str]()
    for _, connection, frame in statements:
        written.update(frame.writes)
        for name in (*frame.reads, *frame.writes):
            users[name].add(connection)
    differing = {place.table.rpartition(".")[2].lower() for place in places}
    read = {name for _, _, frame in statements for name in frame.reads}
    raced = {name for name in written & read if len(users[name]) > 1}
    ranked, seen = [], set()
    for position, connection, frame in statements:
        is_raced = not raced.isdisjoint((*frame.reads, *frame.writes))
        if (is_raced or differing.intersection(frame.writes)) and " " in frame.subject:
            if (connection, frame.subject) not in seen:
                seen.add((connection, frame.subject))
                ranked.append((not is_raced, position))
    return sorted(position for _, position in sorted(ranked)[:MAX_STATEMENTS])


def _statements_since_start(
    world: World, clients: Sequence[str]
) -> Iterator[tuple[int, object, Frame]]:
    has_started = False
    for position, (kind, _, role, peer, body, _, _) in enumerate(world.log.fields()):
        has_started |= role in clients
        if has_started and kind == "receive" and (frame := frame_of(body)) is not None:
            if frame.schema in (QUERY, COMMAND) and frame.part == FIRST:
                yield position, (peer, body.subject), frame
