"""A world's outcome: what each client was answered, and what every store holds at the end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol, cast

from worldline.api.servers import Server
from worldline.api.trace import EVERYTHING, Finished, Trace
from worldline.api.world import Plan
from worldline.check.atomic.answers import Answers, read_answers
from worldline.check.atomic.postgres import read_postgres
from worldline.check.atomic.redis import read_redis
from worldline.check.atomic.sqlite import read_sqlite
from worldline.check.atomic.stand_ins import read_stand_in
from worldline.check.atomic.tables import (
    Change,
    Changes,
    Contents,
    Place,
    Row,
    Table,
    changes_between,
    row_of,
)

RESULT = "its result"  # The one table of a client.


class World(Finished, Protocol):
    """What an outcome needs of a finished world, beyond its trace."""

    plan: Plan
    unvaried: frozenset[tuple[str, str]]

    def files(self) -> Mapping[str, bytes]: ...


class Outcome(NamedTuple):
    answers: dict[str, Answers]
    changes: Changes  # From what the stores hold when no client runs.


def world_of(trace: Trace) -> World:
    return cast(World, trace._world)


def read_contents(trace: Trace, ignore: Sequence[str], known: Contents) -> Contents:
    """`known` is what an earlier call gave. It only saves time."""
    world, found = world_of(trace), Contents()

    def is_ignored(name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in ignore)

    for name, role in world.plan.roles.items():
        if isinstance(role, Server) and role.kind == "postgres":
            found |= read_postgres(name, trace.state(name).query, known)
        elif isinstance(role, Server):
            found |= read_redis(name, trace.state(name).query, is_ignored)
        elif name in world.plan.stand_ins:
            found |= read_stand_in(name, world.log)
    found |= read_sqlite(world.files())

    def kept(place: Place, row: Row) -> Row:
        return tuple([c for c in row if not is_ignored(f"{place.table}.{c[0].partition('.')[0]}")])

    return {
        place: table._replace(rows=Counter(kept(place, row) for row in table.rows.elements()))
        if ignore and table is not known.get(place)
        else table
        for place, table in found.items()
        if not is_ignored(place.table)
    }


def read_outcome(
    trace: Trace, clients: Sequence[str], ignore: Sequence[str], idle: Contents
) -> Outcome:
    """`idle` is what the stores hold when no client runs."""
    world = world_of(trace)
    world.reads.add(EVERYTHING)
    outcome = Outcome({}, changes_between(idle, read_contents(trace, ignore, idle)))
    for client in clients:
        ended = world.state(client, None)
        outcome.answers[client] = read_answers(world.log, client, ended.done, ended.result)
        if ended.result is not None:
            rows = Counter([row_of({"value": ended.result})])
            outcome.changes[Place(client, RESULT)] = Change(Table(rows), Counter())
    return outcome
