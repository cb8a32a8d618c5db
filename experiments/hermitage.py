"""The anomalies of Kleppmann's Hermitage, searched for at each of PostgreSQL's isolation levels.

Each is a few plain clients that start together, and a test of what they read and left. The names
are those of Adya (1999) and of Bailis and others (2014). https://github.com/ept/hermitage
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import psycopg

import worldline as wl
from experiments.common import record, search

LEVELS = ("read committed", "repeatable read", "serializable")
EXPECTED = {
    "read committed": ["PMP", "P4", "G-single", "G2-item", "G2"],
    "repeatable read": ["G2-item", "G2"],
    "serializable": [],
}
SETUP = "create table t (id int primary key, value int); insert into t values (1, 10), (2, 20)"
THIRDS = "select id from t where value % 3 = 0"

Reads = list[list[int]] | None  # What each of its selects gave. None if it did not commit.


def get(row: int) -> str:
    return f"select value from t where id = {row}"


def put(row: int, value: int) -> str:
    return f"update t set value = {value} where id = {row}"


class Anomaly(NamedTuple):
    clients: tuple[tuple[str, ...], ...]
    shows: Callable[..., Any]  # It is given the final values, and each client's reads.


ANOMALIES = {
    "G0": Anomaly(
        ((put(1, 11), put(2, 21)), (put(1, 12), put(2, 22))),
        lambda left, a, b: left in ([11, 22], [12, 21]),
    ),
    "G1a": Anomaly(((put(1, 101), "rollback"), (get(1),)), lambda left, a, b: b == [[101]]),
    "G1b": Anomaly(((put(1, 101), put(1, 11)), (get(1),)), lambda left, a, b: b == [[101]]),
    "G1c": Anomaly(
        ((put(1, 11), get(2)), (put(2, 22), get(1))),
        lambda left, a, b: (a, b) == ([[22]], [[11]]),
    ),
    "OTV": Anomaly(
        ((put(1, 11), put(2, 19)), (put(1, 12), put(2, 18)), (get(1), get(2))),
        lambda left, a, b, c: c in ([[11], [20]], [[12], [20]]),
    ),
    "PMP": Anomaly(
        ((THIRDS, THIRDS), ("insert into t values (3, 30)",)),
        lambda left, a, b: a == [[], [3]],
    ),
    "P4": Anomaly(
        ((get(1), put(1, 11)), (get(1), put(1, 11))), lambda left, a, b: a == b == [[10]]
    ),
    "G-single": Anomaly(
        ((get(1), get(2)), (put(1, 12), put(2, 18))), lambda left, a, b: a == [[10], [18]]
    ),
    "G2-item": Anomaly(
        ((get(1), get(2), put(1, 11)), (get(1), get(2), put(2, 21))),
        lambda left, a, b: a == b == [[10], [20]],
    ),
    "G2": Anomaly(
        ((THIRDS, "insert into t values (3, 30)"), (THIRDS, "insert into t values (4, 42)")),
        lambda left, a, b: a == b == [[]],
    ),
}


def client(level: str, statements: tuple[str, ...]) -> Reads:
    refused = (psycopg.errors.SerializationFailure, psycopg.errors.DeadlockDetected)
    with psycopg.connect(host="db", user="postgres", autocommit=True) as db:
        with contextlib.suppress(*refused):
            db.execute(f"begin isolation level {level}")
            cursors = [db.execute(statement) for statement in statements]
            db.execute("commit")
            return [[row[0] for row in cursor] for cursor in cursors if cursor.description]
        return None


def scenario_of(name: str, level: str) -> Any:
    anomaly = ANOMALIES[name]
    roles = [f"t{number}" for number in range(1, 1 + len(anomaly.clients))]

    @wl.invariant(name)
    def absent(trace: wl.Trace) -> bool:
        left = [value for (value,) in trace.state("db").query("select value from t order by id")]
        return not anomaly.shows(left, *(trace.state(role).result for role in roles))

    @wl.scenario(tick="ms")
    def transactions(world: wl.World) -> None:
        world.postgres("db", setup=SETUP)
        for role, statements in zip(roles, anomaly.clients, strict=True):
            world.process(role, client, level, statements)
        world.allow(wl.Delay(up_to=8, on=["Query"]), budget=1)
        world.check(absent)

    return transactions


def row(name: str, level: str) -> dict[str, Any]:
    result = search(scenario_of(name, level))
    found = [failure.invariant for failure in result.failures]
    return {"found": found == [name], "evidence": result.evidence, "branches": result.branches}


if __name__ == "__main__":
    table = {level: {name: row(name, level) for name in ANOMALIES} for level in LEVELS}
    found = {level: [name for name in rows if rows[name]["found"]] for level, rows in table.items()}
    record("hermitage", {"as_published": found == EXPECTED, "levels": table})
