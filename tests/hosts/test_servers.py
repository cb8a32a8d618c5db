"""Real PostgreSQL and Redis. They are skipped where a server is missing, except in CI."""

import asyncio
import contextlib
import ipaddress
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psycopg
import pytest
import redis
from conftest import ROOT, need_servers
from helpers import search

import worldline as wl
from experiments import hermitage
from worldline.run.runner import Runner
from worldline.run.schedules import parse_schedule

URL = "postgresql://postgres:anything@db/postgres"
TABLE = "create table t (id serial, x int); insert into t (x) values (0), (0)"


@pytest.fixture(autouse=True)
def installed():
    need_servers()


def with_servers(*kinds, setup=TABLE, faults=(), options=None, **mains):
    @wl.scenario(tick="ms")
    def scenario(world):
        if "postgres" in kinds:
            world.postgres("db", setup, options)
        if "redis" in kinds:
            world.redis("cache", options)
        for name, main in mains.items():
            world.process(name, main)
        world.allow(*faults)
        world.stop(at=9_000_000)

    return scenario


def results(scenario, *schedule):
    replay = wl.replay(scenario, schedule)
    assert replay.verdict == "PASS" and not replay.unapplied, replay
    return lambda role: getattr(state := replay.trace.state(role), "result", state)


def connect():
    return psycopg.connect(URL, autocommit=True)


def test_every_address_is_on_loopback():
    def main():
        names = ("p", "localhost", socket.gethostname())
        return [found[4][0] for name in names for found in socket.getaddrinfo(name, 5432)]

    addresses = results(with_servers(p=main))("p")
    assert addresses and all(ipaddress.ip_address(each).is_loopback for each in addresses)


CLIENTS = """
import asyncio
import asyncpg, django, psycopg, psycopg2, redis, sqlalchemy
from django.conf import settings

INSERT = "insert into t (x) values (pg_backend_pid()) returning gen_random_uuid(), random(), now()"
URL = "postgresql://postgres@db/postgres"

async def asynchronous():
    async with await psycopg.AsyncConnection.connect(URL) as db:
        await db.execute(INSERT)
    await (await asyncpg.connect(URL)).fetch(INSERT)

asyncio.run(asynchronous())
with psycopg2.connect(URL, connect_timeout=5) as db:
    db.cursor().execute(INSERT)
with sqlalchemy.create_engine(URL.replace(":", "+psycopg:")).begin() as db:
    db.exec_driver_sql(INSERT)

engine = {"ENGINE": "django.db.backends.postgresql", "HOST": "db"}
settings.configure(DATABASES={"default": engine | {"NAME": "postgres", "USER": "postgres"}})
django.setup()
from django.db import models, transaction

class Row(models.Model):
    x = models.IntegerField()
    class Meta:
        app_label, db_table = "rows", "t"

with transaction.atomic(), transaction.atomic():
    Row.objects.create(x=1)
cache = redis.Redis("cache")
cache.sadd("letters", *"abcdefgh")
cache.set("drawn", cache.spop("letters"))
"""
SCENARIO = """
def migrate(url):
    import psycopg
    with psycopg.connect(url) as db:
        db.execute("create table t (id serial, x int)")

@wl.invariant("all wrote")
def all_wrote(trace):
    assert trace.state("db").query("select id from t where id > %s", [3]) == [(4,), (5,)]
    assert trace.state("cache").query("SCARD", "letters") == 7

@wl.scenario(tick="ms")
def scenario(world):
    world.postgres("db", setup=migrate)
    world.redis("cache")
    world.command("app", "python clients.py")
    world.allow(wl.Delay(up_to=3, on=["Query", "Result", "Command", "Reply"]))
    world.check(all_wrote)
"""


def test_clients_run_unchanged_and_repeat_in_a_fresh_process(cli, write, tmp_path):
    (tmp_path / "clients.py").write_text(CLIENTS)
    result = cli("explore", write("scenario.py", SCENARIO), "--branches=3", "--json").json
    assert (result["verdict"], result["branches"], result["unknown"]) == ("PASS", 3, []), result


def test_postgres_waits_in_the_worlds_time():
    def holder():
        with connect() as db, db.transaction():
            db.execute("update t set x = 1 where id = 1")
            db.execute("select pg_sleep(60)")
            db.execute("notify news, 'done'")

    def waiter(setting):
        time.sleep(0.1)
        with connect() as db:
            db.execute(setting)
            try:
                db.execute("update t set x = x + 1 where id = 1")
            except psycopg.OperationalError as error:
                return error.sqlstate, round(wl.context().now / 1000)
            return db.execute("select clock_timestamp()").fetchone()[0].timestamp() // 1

    def listener():
        with connect() as db:
            db.execute("listen news")
            return next(db.notifies()).payload, round(wl.context().now / 1000)

    def crossing(first, second):
        time.sleep(100)
        with connect() as db, contextlib.suppress(psycopg.errors.DeadlockDetected):
            with db.transaction():
                db.execute("update t set x = x where id = %s", [first])
                db.execute("update t set x = x where id = %s", [second])
            return round(wl.context().now / 1000)

    state = results(
        with_servers(
            "postgres",
            holder=holder,
            patient=lambda: waiter("select"),
            lock=lambda: waiter("set lock_timeout = '5s'"),
            statement=lambda: waiter("set statement_timeout = '7s'"),
            listener=listener,
            one=lambda: crossing(1, 2),
            two=lambda: crossing(2, 1),
        )
    )
    assert (state("lock"), state("statement")) == (("55P03", 5), ("57014", 7))
    assert (state("patient"), state("listener")) == (1_700_000_060, ("done", 60))
    assert {state("one"), state("two")} == {None, 101}
    assert state("db").query("select x from t order by id") == [(2,), (0,)]


def test_what_each_fault_leaves_of_a_transaction():
    def client():
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(URL) as db:
            db.execute("insert into t (x) values (7)")
            db.execute("update t set x = 1 where id = 1")
            time.sleep(0.2)

    def later():
        time.sleep(1)
        with connect() as db:
            db.execute("update t set x = x where id = 1")
        return round(wl.context().now / 1000)

    runner = Runner(with_servers("postgres", client=client, later=later))

    def outcome(*schedule):
        run = runner.replay_in_place(parse_schedule(schedule))
        assert run.verdict == "PASS" and not run.unapplied
        rows = run.trace.state("db").query("select id from t where x = 7")
        return rows, run.trace.state("later").result

    update = {"to": "db", "schema": "Query", "subject": "update t set x = ? where id = ?"}
    crash = {"kind": "crash", "role": "client", "after": "send", **update}
    commit = {"kind": "reset", "subject": "COMMIT"}
    assert outcome() == outcome() == ([(3,)], 1)
    assert outcome(commit | {"from": "client", "to": "db", "schema": "Query"}) == ([], 1)
    assert outcome(commit | {"from": "db", "to": "client", "schema": "Result"}) == ([(3,)], 1)
    assert outcome(crash | {"how": "kill"}) == ([], 1)
    assert outcome(crash | {"how": "power"}) == ([], 925)  # When its answer has timed out.
    idle = {"kind": "crash", "role": "client", "at": 100, "how": "power"}
    assert outcome(idle) == ([], 7875)  # When keep-alive gives up.
    assert outcome({"kind": "crash", "role": "db", "at": 500, "for": 100}) == ([(3,)], 1)
    assert outcome({"kind": "crash", "role": "db", "at": 12, "for": 100}) == ([], 1)


def test_what_redis_says_of_itself_is_the_same_on_every_server():
    def ask():
        store = redis.Redis("cache")
        said = []
        for _ in range(15):  # An allocator gives freed memory back over ten seconds.
            store.set("large", "x" * 100_000, px=500)
            time.sleep(1)
            said.append((store.info("everything"), store.client_list(), store.memory_stats()))
        return said

    first, second = (results(with_servers("redis", client=ask))("client") for _ in range(2))
    assert first == second
    assert first[0][0]["connected_clients"] == 1


def test_redis_takes_the_worlds_time_and_each_world_starts_empty():
    def writer():
        cache = redis.Redis("cache", socket_timeout=None)
        fresh = cache.dbsize(), cache.script_exists("e0e1f9fabfc9d4800c877a703b823ac0578ff8db")
        cache.script_load("return 1")
        cache.set("lease", 1, px=1500)
        waited = cache.blpop("nothing", 1), wl.context().now // 200 / 5, cache.get("lease")
        time.sleep(1)
        cache.publish("news", "hello")
        return fresh, waited, cache.get("lease")

    async def listener():
        async with redis.asyncio.Redis(host="cache").pubsub() as feed:
            await feed.subscribe("news")
            async with asyncio.timeout(9):
                return await anext(m["data"] async for m in feed.listen() if m["type"] == "message")

    runner = Runner(with_servers("redis", writer=writer, listener=listener))
    for _ in range(3):
        trace = runner.replay_in_place(()).trace
        assert trace.state("writer").result == ((0, [False]), (None, 1.0, b"1"), None)
        assert trace.state("listener").result == b"hello"
    assert [trace.state("cache", at=t).query("GET", "lease") for t in (1400, 1600)] == [b"1", None]


def test_a_server_is_crashed_only_where_it_is_named():
    def client():
        redis.Redis("cache", retry=None).set("key", 1)

    def crashing(roles):
        fault = wl.Crash(roles=roles, between=(3, 3), mid_handler=False)
        return search(with_servers("redis", faults=[fault], client=client))

    spared, named = crashing(None), crashing(["cache"])
    assert (spared.verdict, named.verdict) == ("PASS", "FAIL")
    assert ["spares cache" in " ".join(r.assumptions) for r in (spared, named)] == [True, False]


@pytest.mark.parametrize(
    ("later", "evidence"), [(0, "EMPIRICALLY_VALIDATED"), (1, "PROVED_WITHIN_MODEL")]
)
def test_statements_that_could_overlap_are_never_proved(later, evidence):
    def client(wait=0):
        time.sleep(wait)
        with connect() as db:
            db.execute("insert into t (x) select 1 where not exists (select from t where x = 1)")

    clients = {"first": client, "second": lambda: client(later)}
    faults = [wl.Race(roles=["db"], between=(5, 5)), wl.Delay(up_to=1, on=["Query"])]
    result = search(with_servers("postgres", faults=faults, **clients))
    assert result.evidence == evidence
    assert ["overlapped only" in why for why in result.sites_left_out] == [True] * (not later)


@pytest.mark.parametrize(("level", "found"), [("read committed", True), ("repeatable read", False)])
def test_read_skew_is_found_only_where_postgres_allows_it(level, found):
    row = hermitage.row("G-single", level)
    assert row["evidence"] == ("FAILED" if found else "PROVED_WITHIN_MODEL")
    assert row["found"] == found


@pytest.mark.parametrize(("column", "verdict"), [("x int", "FAIL"), ("x int unique", "PASS")])
def test_statements_of_one_tick_overlap_under_race(column, verdict):
    def client():
        with connect() as db, contextlib.suppress(psycopg.errors.UniqueViolation):
            db.execute("insert into t select 1 where not exists (select from t)")

    @wl.scenario(tick="ms")
    def scenario(world):
        world.postgres("db", f"create table t ({column})")
        world.process("first", client)
        world.process("second", client)
        world.allow(wl.Race(roles=["db"], between=(7, 7)))
        world.check(wl.invariant("once")(lambda t: t.state("db").query("table t") == [(1,)]))

    assert search(scenario).verdict == verdict


def test_postgres_has_its_options_a_utf8_locale_and_draws_of_its_own():
    @wl.scenario(tick="ms")
    def scenario(world):
        options = {
            "default_transaction_isolation": "serializable",
            "search_path": '"$USER", public',
        }
        for name in ("one", "two"):
            world.postgres(name, 'create extension "uuid-ossp"', options | {"enable_sort": False})

    state = results(scenario)
    asked = "select current_setting(unnest(array[%s, 'search_path', 'enable_sort']))"
    settings = state("one").query(asked, ["default_transaction_isolation"])
    assert settings == [("serializable",), ('"$USER", public',), ("off",)]
    assert state("one").query("select upper('é')") == [("É",)]
    drawn = [state(name).query("select uuid_generate_v4()") for name in ("one", "two", "one")]
    assert len({*map(str, drawn)}) == 3
    assert results(scenario)("one").query("select 1") == [(1,)]


def test_a_query_is_not_held_up_by_an_open_transaction():
    def client():
        db = psycopg.connect(URL)
        db.execute("alter table t add y int")
        time.sleep(99_999)

    db = results(with_servers("postgres", client=client))("db")
    assert db.query("select * from t") == [(1, 0), (2, 0)]
    with pytest.raises(ValueError, match="must not sleep"):
        db.query("select pg_sleep(1)")


@pytest.mark.parametrize(
    ("kind", "options", "at", "is_kept"),
    [
        ("redis", {"appendonly": True, "appendfsync": "always"}, 5_100, True),
        ("redis", {"appendonly": True, "appendfsync": "no"}, 9_000, False),
        ("redis", {"appendonly": True, "appendfsync": "everysec"}, 9_000, True),
        ("redis", {"save": "10 1", "requirepass": "a $b"}, 9_000, False),
        ("redis", {"save": "10 1", "requirepass": "a $b"}, 12_000, True),
        ("postgres", {}, 5_020, True),
        ("postgres", {"synchronous_commit": False}, 5_020, False),
        ("postgres", {"synchronous_commit": False}, 9_000, True),
    ],
)
def test_a_power_cut_keeps_what_the_server_had_synced(kind, options, at, is_kept):
    def client():
        time.sleep(5)
        if kind == "redis":
            return redis.Redis("cache", password=options.get("requirepass")).set("key", 7)
        with connect() as db:
            db.execute("insert into t (x) values (7)")

    role = "cache" if kind == "redis" else "db"
    cut = {"kind": "crash", "role": role, "at": at, "for": 100, "how": "power"}
    server = results(with_servers(kind, options=options, client=client), cut)(role)
    found = server.query("GET", "key") if kind == "redis" else server.query("table t")[2:]
    assert bool(found) == is_kept


def test_a_server_that_is_down_answers_only_if_it_will_restart():
    scenario, crash = with_servers("postgres"), {"kind": "crash", "role": "db", "at": 100}
    trace = wl.replay(scenario, [crash | {"for": 500}]).trace
    assert trace.state("db", at=300).query("select count(*) from t") == [(2,)]
    trace = wl.replay(scenario, [crash]).trace
    assert trace.state("db", at=99).query("select count(*) from t") == [(2,)]
    with pytest.raises(ValueError, match="db has gone down for good"):
        trace.state("db").query("select")


def test_postgres_keeps_alive_as_it_is_told_and_blocks_a_sender():
    def holder():
        db = psycopg.connect(URL)
        db.execute("update t set x = 1")
        time.sleep(99_999)

    def sender():
        time.sleep(1)
        with connect() as db, db.pipeline():
            db.execute("update t set x = 2")
            db.execute("select length(%s)", ["x" * 30_000_000])
            return round(wl.context().now / 1000)

    options = {"tcp_keepalives_idle": 10, "tcp_keepalives_interval": 2, "tcp_keepalives_count": 3}
    scenario = with_servers("postgres", options=options, holder=holder, sender=sender)
    cut = {"kind": "crash", "role": "holder", "at": 100, "how": "power"}
    assert results(scenario, cut)("sender") == 16


def test_one_redis_may_follow_another():
    @wl.scenario(tick="ms")
    def scenario(world):
        world.redis("main", {"repl-diskless-sync-delay": 0})
        world.redis("copy", {"replicaof": "main 6379"})
        world.process("client", lambda: [redis.Redis("main").set("key", 1), time.sleep(5)])

    assert results(scenario)("copy").query("GET", "key") == b"1"


def test_the_shop_loses_a_job(tmp_path):
    [failure] = search(f"{ROOT}/examples/shop/scenario.py:lost_job").failures
    assert (failure.invariant, len(failure.schedule)) == ("orders.ship", 1)


def test_bad_input_names_its_cause(monkeypatch):
    with pytest.raises(
        wl.InputError, match=r'test_servers.py:\d+: db: .*syntax error at .*"tabel"'
    ):
        wl.replay(with_servers("postgres", setup="create tabel t ()"))
    with pytest.raises(wl.InputError, match=r"setup=Path\('schema.sql'\)"):
        wl.replay(with_servers("postgres", setup="schema.sql"))
    for kind, options, error in [
        ("postgres", {"work_meme": "1MB"}, 'options=.*parameter "work_meme"'),
        ("redis", {"appendonly": "maybe"}, "cache did not start.*must be 'yes' or 'no'"),
        ("redis", {"save": [60, 1]}, "save takes text, a number or a bool"),
        ("redis", {"--save": ""}, "is not the name of a setting"),
    ]:
        with pytest.raises(wl.InputError, match=error):
            wl.replay(with_servers(kind, options=options))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(wl.InputError, match="apt install redis-server"):
        wl.replay(with_servers("redis"))


def descendants(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    own = []
    with contextlib.suppress(OSError):  # It has just ended.
        own = [int(word) for task in tasks for word in task.read_text().split()]
    return own + [each for child in own for each in descendants(child)]


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"


IDLE = """
from worldline.run.runner import Runner
runner = Runner(wl.scenario(lambda world: [world.postgres("db"), world.redis("cache")]))
assert runner.replay(()).verdict == "PASS"
__import__("time").sleep(1)
print(flush=True)
input()
"""
IN_SETUP = """
endless = "select count(*) from (select generate_series(1, 1e15)) as numbers"
print(flush=True)
wl.replay(wl.scenario(lambda world: world.postgres("db", endless)))
"""


def is_psql(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text() == "psql\n"


@pytest.mark.parametrize(
    ("program", "number"),
    [(IDLE, signal.SIGKILL), (IN_SETUP, signal.SIGKILL), (IN_SETUP, signal.SIGHUP)],
    ids=["idle-KILL", "setup-KILL", "setup-HUP"],
)
def test_nothing_is_left_after_a_signal(write, program, number):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, write("main.py", program)], **pipes) as process:
        assert process.stdout.readline() == b"\n"
        while program == IN_SETUP and not any(map(is_psql, descendants(process.pid))):
            assert process.poll() is None
            time.sleep(0.1)
        started = descendants(process.pid)
        maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in started)
        made = {*map(Path, re.findall(r" (/\S*?/worldline-\w+)/", maps))}
        assert made and "postgres" in maps
        process.send_signal(number)
    for _ in range(300):
        if not (any(map(is_running, started)) or any(map(Path.exists, made))):
            break
        time.sleep(0.1)
    assert not any(map(is_running, started))
    assert not any(map(Path.exists, made))
