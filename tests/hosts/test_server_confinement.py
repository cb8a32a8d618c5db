"""A server reaches nothing outside its world. Each target is one that the test made."""

import contextlib
import os
import re
import select
import socket
import tempfile
import time
from pathlib import Path

import psycopg
import pytest
import redis
from conftest import need_servers

import worldline as wl
from worldline.run.runner import Runner


@pytest.fixture(autouse=True)
def installed():
    need_servers()


class Outside:
    """Listeners and a file, which any user may reach."""

    def __init__(self, folder, stack):
        self.folder, self.file = folder, folder / "file"
        self.file.write_text("real")
        self.tcp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = self.tcp.getsockname()[1]
        self.udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self.udp.bind(("127.0.0.1", 0))
        self.unix = stack.enter_context(socket.socket(socket.AF_UNIX))
        self.unix.bind(f"{folder}/.s.PGSQL.5432")
        self.unix.listen()
        for path in (folder, *folder.iterdir()):
            path.chmod(0o777)

    def state(self):
        reached = select.select([self.tcp, self.udp, self.unix], [], [], 0)[0]
        modes = {path.name: path.stat().st_mode for path in (self.folder, *self.folder.iterdir())}
        return reached, modes, self.file.read_text()


@pytest.fixture
def outside():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, contextlib.ExitStack() as stack:
        made = Outside(Path(folder), stack)
        before = made.state()
        yield made
        assert made.state() == before


def dblink(host, port):
    return f"select dblink_connect('host={host} port={port} user=u connect_timeout=2')"


def runner_for(declare, client):
    @wl.scenario(tick="ms")
    def scenario(world):
        declare(world)
        world.process("client", client)
        world.stop(at=9_000)

    return Runner(scenario)


def test_postgres_reaches_nothing_from_a_world_or_a_query(outside, monkeypatch):
    setup = f"""
    select lo_from_bytea(7, 'x');
    create extension dblink;
    create extension postgres_fdw;
    create server far foreign data wrapper postgres_fdw
        options (host '127.0.0.1', port '{outside.port}', dbname 'd');
    create user mapping for postgres server far;
    create foreign table remote (x int) server far;
    """

    def client():
        with psycopg.connect("postgresql://postgres@db/postgres", autocommit=True) as db:
            try:
                db.execute(os.environ["STATEMENT"])
            except psycopg.Error as error:
                return str(error)

    def run(statement):
        monkeypatch.setenv("STATEMENT", statement)
        return runner.replay_in_place(())

    runner = runner_for(lambda world: world.postgres("db", setup), client)
    for statement in (
        dblink("127.0.0.1", outside.port),
        dblink(outside.folder, 5432),
        "insert into remote values (1)",
    ):
        assert re.search(
            "could not (connect|establish)", run(statement).trace.state("client").result
        )
    for statement in (
        f"copy (select 1) to '{outside.file}'",
        f"select lo_export(7, '{outside.file}')",
        f"copy (select 1) to program 'rm {outside.file}'",
        f"create tablespace t location '{outside.folder}'",
    ):
        ended = run(statement)
        assert ended.verdict == "UNKNOWN"
        assert f"in db tried to change {outside.folder}" in str(ended.conclusions)

    db = run("copy (select 1) to '/dev/null'").trace.state("db")
    with pytest.raises(ValueError, match="did not answer"):
        db.query("select * from remote")
    with pytest.raises(wl.InputError, match=f"in a query, .* tried to change {outside.file},"):
        db.query(f"copy (select 1) to '{outside.file}'")


def test_redis_reaches_nothing(outside):
    def client():
        cache = redis.Redis("cache", retry=None)
        cache.set("key", 1)
        with pytest.raises(redis.RedisError):
            cache.migrate("127.0.0.1", outside.port, "key", 0, 100)
        cache.replicaof("127.0.0.1", outside.port)
        time.sleep(3)
        return cache.info()["master_link_status"]

    run = runner_for(lambda world: world.redis("cache"), client).replay_in_place(())
    assert run.trace.state("client").result == "down"


def test_a_redis_that_may_move_its_folder_cannot_save_outside(outside):
    def client():
        redis.Redis("cache").config_set("dir", str(outside.folder))
        redis.Redis("cache").save()

    options = {"enable-protected-configs": True}
    run = runner_for(lambda world: world.redis("cache", options), client).replay(())
    assert run.verdict == "UNKNOWN"
    assert f"in cache tried to change {outside.folder}/temp-" in str(run.conclusions)


def test_a_setup_reaches_nothing(outside):
    def function(url):
        socket.create_connection(("127.0.0.1", outside.port))

    changes = f"tried to change {outside.file},"
    attempts = {
        function: "ConnectionRefusedError",
        f"create extension dblink; {dblink('127.0.0.1', outside.port)}": "could not establish",
        f"copy (select 1) to '{outside.file}'": changes,
        f"\\connect 'host=127.0.0.1 port={outside.port} connect_timeout=2'": "Connection refused",
        f"\\! rm {outside.file}": changes,
    }
    for setup, named in attempts.items():
        with pytest.raises(wl.InputError, match=named):
            wl.replay(wl.scenario(lambda world, setup=setup: world.postgres("db", setup)))
