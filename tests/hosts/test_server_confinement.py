"""A server reaches nothing outside its world. Each target is one that the test made."""

import contextlib
import os
import select
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
import pytest
import redis
from conftest import need_servers

import worldline as wl
from worldline.hosts.servers.confinement import Confinement
from worldline.hosts.servers.host import kind_of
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

    return Runner(scenario)


def test_postgres_is_refused_in_a_world_and_in_a_query(outside, monkeypatch):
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
        with (
            contextlib.suppress(psycopg.Error),
            psycopg.connect("postgresql://postgres@db/postgres", autocommit=True) as db,
        ):
            db.execute(os.environ["STATEMENT"])

    runner = runner_for(lambda world: world.postgres("db", setup), client)
    dials, changes = f"connect to 127.0.0.1:{outside.port},", f"change {outside.file},"
    caught = f"do $$ begin execute $q${dblink('127.0.0.1', outside.port)}$q$; "
    attempts = {
        caught + "exception when others then null; end $$": dials,
        dblink(outside.folder, 5432): f"connect to {outside.folder}/.s.PGSQL.5432,",
        "insert into remote values (1)": dials,
        f"copy (select 1) to '{outside.file}'": changes,
        f"select lo_export(7, '{outside.file}')": changes,
        f"copy (select 1) to program 'rm {outside.file}'": f"run `sh -c .*rm {outside.file}`",
        f"create tablespace t location '{outside.folder}'": f"change {outside.folder},",
    }
    for statement, named in attempts.items():
        monkeypatch.setenv("STATEMENT", statement)
        with pytest.raises(wl.InputError, match=f"db tried to {named}"):
            runner.replay(())

    monkeypatch.setenv("STATEMENT", "copy (select 1) to '/dev/null'")
    run = runner.replay_in_place(())
    assert run.verdict == "PASS"
    with pytest.raises(wl.InputError, match=f"in a query, db tried to {dials}"):
        run.trace.state("db").query("select * from remote")


def test_redis_is_refused_in_a_world_and_in_an_invariant(outside, monkeypatch):
    def client():
        cache = redis.Redis("cache")
        cache.set("key", 1)
        with contextlib.suppress(redis.RedisError):
            cache.execute_command(*os.environ["COMMAND"].split())

    @wl.invariant("moves")
    def moves(trace):
        trace.state("cache").query("REPLICAOF", "127.0.0.1", outside.port)

    runner = runner_for(lambda world: [world.redis("cache"), world.check(moves)], client)
    address = f"127.0.0.1:{outside.port}"
    attempts = {
        f"REPLICAOF 127.0.0.1 {outside.port}": f"^cache tried to connect to {address},",
        f"MIGRATE 127.0.0.1 {outside.port} key 0 100": f"^cache tried to connect to {address},",
        f"CONFIG SET bind 127.0.0.1 port {outside.port}": f"^cache tried to listen on {address},",
        "SAVE": f"^in a query, cache tried to connect to {address},",
    }
    for command, named in attempts.items():
        monkeypatch.setenv("COMMAND", command)
        with pytest.raises(wl.InputError, match=named):
            runner.replay(())


def test_a_setup_is_refused(outside):
    def function(url):
        with contextlib.suppress(psycopg.Error), psycopg.connect(url) as db:
            db.execute(f"create extension dblink; {dblink('127.0.0.1', outside.port)}")

    dials = f"tried to connect to 127.0.0.1:{outside.port},"
    attempts = {
        function: f"in its setup, the server {dials}",
        f"copy (select 1) to '{outside.file}'": f"the server tried to change {outside.file},",
        f"\\connect 'host=127.0.0.1 port={outside.port} connect_timeout=2'": f"its setup {dials}",
        f"\\! rm {outside.file}": "its setup tried to run `sh -c .*rm ",
    }
    for setup, named in attempts.items():
        with pytest.raises(wl.InputError, match=named):
            wl.replay(wl.scenario(lambda world, setup=setup: world.postgres("db", setup)))


def test_a_redis_that_may_move_its_folder_cannot_save_outside(outside, tmp_path):
    """Redis 7 and later refuse `CONFIG SET dir` themselves, unless they are told otherwise."""
    confinement = Confinement(tmp_path, as_nobody=False)
    confinement.may_listen.add("socket")
    words = [kind_of("redis").program(), "--port", "0", "--unixsocket", "socket"]
    words += ["--enable-protected-configs", "yes"]
    with confinement.start(words, cwd=tmp_path, stdout=subprocess.PIPE) as server:
        try:
            assert any(b"ready to accept" in line.lower() for line in server.stdout)
            with redis.Redis(unix_socket_path=str(tmp_path / "socket"), retry=None) as cache:
                assert cache.save()
                cache.config_set("dir", str(outside.folder))
                with pytest.raises(redis.ResponseError):
                    cache.save()
        finally:
            server.kill()
    with pytest.raises(wl.InputError, match=f"cache tried to change {outside.folder}/temp-"):
        confinement.check("cache")


def test_calls_that_only_an_extension_would_make_are_refused(outside, tmp_path):
    udp, address = "socket.socket(type=socket.SOCK_DGRAM)", outside.udp.getsockname()
    (tmp_path / "link").symlink_to(outside.file)
    attempts = {
        f"{udp}.sendto(b'x', {address})": f"connect to 127.0.0.1:{address[1]},",
        f"{udp}.sendmsg([b'x'], [], 0, {address})": f"connect to 127.0.0.1:{address[1]},",
        "open('link', 'w')": f"change {tmp_path}/link,",
        f"os.mkdir('new', dir_fd=os.open('{outside.folder}', 0))": f"change {outside.folder}/new,",
        f"os.remove('{outside.file}')": None,  # Landlock refuses it, and tells only the caller.
    }
    confinement = Confinement(tmp_path, as_nobody=False)
    for code, named in attempts.items():
        words = [sys.executable, "-BS", "-c", f"import os, socket; {code}"]
        program = confinement.start(words, cwd=tmp_path, stderr=subprocess.PIPE)
        assert b"PermissionError" in program.communicate()[1]
        if named:
            with pytest.raises(wl.InputError, match=f"it tried to {named}"):
                confinement.check("it")
