"""Real PostgreSQL and Redis. They are skipped where a server is missing, except in CI."""

import asyncio
import contextlib
import ipaddress
import os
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


def with_servers(*kinds, setup=TABLE, faults=(), **mains):
    @wl.scenario(tick="ms")
    def scenario(world):
        if "postgres" in kinds:
            world.postgres("db", setup)
        if "redis" in kinds:
            world.redis("cache")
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
        waited = cache.blpop("nothing", 1), round(wl.context().now / 1000, 1), cache.get("lease")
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
    assert ["never overlapped" in why for why in result.sites_left_out] == [True] * (not later)


@pytest.mark.parametrize(("level", "found"), [("read committed", True), ("repeatable read", False)])
def test_read_skew_is_found_only_where_postgres_allows_it(level, found):
    row = hermitage.row("G-single", level)
    assert row["evidence"] == ("FAILED" if found else "PROVED_WITHIN_MODEL")
    assert row["found"] == found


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


def system_v_creators():
    rows = Path("/proc/sysvipc/shm").read_text().splitlines()[1:]
    return {int(row.split()[4]) for row in rows}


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
    ("program", "number", "instances"),
    [(IDLE, signal.SIGKILL, 4), (IN_SETUP, signal.SIGTERM, 1), (IN_SETUP, signal.SIGHUP, 1)],
    ids=["idle-KILL", "setup-TERM", "setup-HUP"],
)
def test_nothing_is_left_after_a_signal(write, program, number, instances):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, write("main.py", program)], **pipes) as process:
        assert process.stdout.readline() == b"\n"
        while program == IN_SETUP and not any(map(is_psql, descendants(process.pid))):
            assert process.poll() is None
            time.sleep(0.1)
        started = descendants(process.pid)
        folders = {Path(os.readlink(f"/proc/{pid}/cwd")) for pid in started} - {Path.cwd()}
        maps = "".join(Path(f"/proc/{pid}/maps").read_text() for pid in started)
        assert len(folders) == instances and system_v_creators() & {*started}
        made = {folder.parents[1] for folder in folders}
        made |= {Path(path).parent for path in re.findall(r"/\S+/shim\.so", maps)}
        process.send_signal(number)
    for _ in range(300):
        if not any(map(is_running, started)):
            break
        time.sleep(0.1)
    assert not any(map(is_running, started))
    assert not any(folder.exists() for folder in made)
    assert not system_v_creators() & {*started}
