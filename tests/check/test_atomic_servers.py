"""`wl.atomic` over real PostgreSQL and Redis."""

import contextlib
import json
import secrets
import time

import psycopg
import pytest
import redis
from conftest import need_servers
from helpers import search

import worldline as wl
from experiments import hermitage
from experiments.atomic import only_atomic
from worldline.model.assumptions import sentences
from worldline.run.runner import Runner
from worldline.run.schedules import parse_schedule


@pytest.fixture(autouse=True)
def servers():
    need_servers()


def test_write_skew_is_found_and_a_refusal_to_serialize_is_no_failure():
    skewed = search(only_atomic(hermitage.scenario_of("G2-item", "repeatable read")))
    assert "'s result is 10, 20; run one at a time" in skewed.failures[0].reason
    serial = search(only_atomic(hermitage.scenario_of("G2-item", "serializable")), branches=18)
    assert (serial.verdict, serial.unknown) == ("PASS", [])


SCHEMA = """
create schema "Shop";
create table "Shop"."Orders" (
  id int generated always as identity primary key, t text, units int, details jsonb,
  token uuid default gen_random_uuid(), made timestamptz default now()
);
create table shipments (order_id int);
create table workers (id serial primary key, beat timestamptz);
create table jobs (id serial, worker int references workers, attempts int);
"""


def connect():
    return psycopg.connect(host="db", user="postgres")


def beat():
    with connect() as db:
        db.autocommit = True
        db.execute("insert into workers (beat) values (now())")
        while True:
            time.sleep(10)
            db.execute("update workers set beat = now()")


def order_until_done():
    for attempt in range(2):
        with contextlib.suppress(psycopg.OperationalError), connect() as db:
            adding = (
                'insert into "Shop"."Orders" (t, units, details) values (%s, 1, %s) returning id'
            )
            details = json.dumps({"at": time.time(), "note": "<100% & more>"})
            [(order,)] = db.execute(adding, ["a\rb", details])
            db.execute("insert into shipments values (%s)", [order])
            db.execute("insert into jobs (worker, attempts) values (1, %s)", [attempt])
            return order


def reset(schema, subject):
    ends = {"from": "ann", "to": "db"} if schema == "Query" else {"from": "db", "to": "ann"}
    return parse_schedule([{"kind": "reset", "schema": schema, "subject": subject} | ends])


def test_a_gap_in_a_sequence_and_a_queues_own_tables_mean_nothing():
    @wl.scenario(tick="ms")
    def scenario(world):
        world.postgres("db", setup=SCHEMA)
        world.process("worker", beat, daemon=True)
        world.process("ann", order_until_done, at=50)
        world.allow(wl.Reset())
        world.check(wl.atomic("ann"))
        world.stop(at=500)

    runner = Runner(scenario)
    retried = runner.replay(reset("Query", "COMMIT"))
    assert retried.struck and retried.verdict == "PASS"
    assert sentences(retried.unvaried)[-2:] == [
        "wl.atomic leaves out what changes with chance or time alone: jobs, workers.",
        "wl.atomic compares these only up to renaming: Shop.Orders.details.at, Shop.Orders.id, "
        "Shop.Orders.made, Shop.Orders.token.",
    ]
    repeated = runner.replay(reset("Result", "COMMIT"))
    assert repeated.conclusions[0].verdict.reason.startswith("`Shop.Orders` gains 2 rows")


def post(is_atomic):
    store = redis.Redis("cache", db=2)
    number = store.incr("next")
    with store.pipeline() as together:
        together.hset(f"post:{number}", mapping={"by": wl.context().name, "at": time.time()})
        together.zadd("recent", {number: time.time()})
        together.set(f"session:{secrets.token_hex(16)}", number, ex=3600)
        together.xadd("events", {"post_id": number})
        together.execute()
    if is_atomic:
        store.incrby("points", 10)
    else:
        store.set("points", int(store.get("points") or 0) + 10)


def posting(is_atomic):
    @wl.scenario(tick="ms")
    def scenario(world):
        world.redis("cache")
        world.process("ann", post, is_atomic)
        world.process("bob", post, is_atomic, at=25)
        world.allow(wl.Delay(up_to=50, on=["Command"]))
        world.check(wl.atomic("ann", "bob"))

    return scenario


def test_a_lost_update_of_a_key_is_found_among_counters_sessions_and_times():
    fixed = search(posting(True), branches=24)
    assert (fixed.verdict, fixed.unknown) == ("PASS", [])
    assert (
        "wl.atomic lets these keys be missing, since they expire: session:*." in fixed.assumptions
    )
    (failure,) = search(posting(False)).failures
    assert failure.reason.startswith("In `points`, value is 10; run one at a time, it is 20.")


def test_a_script_is_a_client_and_its_exit_status_is_no_finding():
    @wl.scenario(tick="ms")
    def scenario(world):
        world.redis("cache")
        world.command("ann", "redis-cli -h cache set a 1 && redis-cli -h cache set b 1")
        world.allow(wl.Reset(on=["Command"]))
        world.check(wl.atomic("ann"))

    (failure,) = search(scenario).failures
    assert failure.invariant == "outcome.atomic" and "exited with status 1" in failure.reason
