"""PostgreSQL. Each world starts a new server, on the files that `setup` left."""

from __future__ import annotations

import itertools
import os
import re
import secrets
import shutil
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from worldline.hosts.servers import programs, transactions
from worldline.hosts.servers.instance import SETUP_TICK, Instance, Session, Setup
from worldline.hosts.servers.psql import Psql
from worldline.model.errors import InputError

# Nothing may run in the background and change what a session sees. A crash of the machine under
# the server is never real, so what it has written is durable without fsync.
_SETTINGS = """
autovacuum = off
bgwriter_lru_maxpages = 0
checkpoint_timeout = 1d
dynamic_shared_memory_type = mmap
fsync = off
huge_pages = off
jit = off
log_line_prefix = ''
max_connections = 100
max_locks_per_transaction = 32
max_logical_replication_workers = 0
max_parallel_workers_per_gather = 0
max_parallel_maintenance_workers = 0
max_wal_senders = 0
min_wal_size = 2MB
shared_buffers = 8MB
timezone = UTC
update_process_title = off
wal_writer_delay = 10s
"""
# No session can change the two templates, so their files, which are most, are never looked at.
_CLOSE_TEMPLATE = "alter database template1 allow_connections false"
_TEMPLATES = ("base/1/", "base/4/")
_HELLO_AND_GOODBYE = b"\0\0\0\x17\0\x03\0\0user\0postgres\0\0X\0\0\0\x04"
_PLACEHOLDER = re.compile(r"%[s%]")


class Postgres(Instance):
    port = 5432
    keep_alive = (7200, 75, 9)
    stop_signal = signal.SIGQUIT  # Its immediate shutdown: the next start recovers from the log.
    forks_sessions = True

    @staticmethod
    def program() -> str:
        elsewhere = "/usr/lib/postgresql/*/bin/postgres"
        return os.path.realpath(programs.find(["postgres"], "postgresql", "postgresql", elsewhere))

    @property
    def address(self) -> str:
        return f"{self.data}/.s.PGSQL.{self.port}"

    def is_worth_showing(self, line: str) -> bool:
        return line.startswith(("ERROR", "FATAL", "DETAIL"))

    def prepare(self, setup: Setup) -> set[str]:
        """Create the cluster, and run the setup one tick before time 0."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        # It listens on loopback only for a function, and then behind a password.
        host, password = "127.0.0.1" if callable(setup) else "", secrets.token_hex(16)
        address = f"{self.data}/.s.PGSQL.{port}"
        self.confinement.may_listen |= {address, f"{host}:{port}"}
        psql = Psql(self._program.with_name("psql"), address, self.folder)

        def start_empty() -> None:
            self.stop()
            self._initialize(password)
            self._boot(SETUP_TICK, False, host, port, *transactions.LOG_OPTIONS)

        start_empty()
        try:
            if callable(setup):
                setup(f"postgresql://postgres:{password}@{host}:{port}/postgres")
            elif setup is not None:
                psql.load(setup, start_empty)
        finally:  # A refusal is the cause of any other error.
            self.confinement.check("in its setup, the server")
        transactions.check_none_left_open(self.folder / "log", psql.ask)
        psql.ask(_CLOSE_TEMPLATE)
        self.stop(signal.SIGINT)
        self._start = Path(shutil.copytree(self.data, self.folder / "start"))
        self.restore()
        return psql.files

    def _initialize(self, password: str) -> None:
        self.empty_data()
        secret = self.folder / "password"
        secret.write_text(password)
        programs.hand_over(secret)
        words = [self._program.with_name("initdb"), self.data, "--username=postgres", "--no-sync"]
        words += ["--encoding=UTF8", "--locale=C", "--wal-segsize=1", "--auth-local=trust"]
        words += ["--auth-host=password", f"--pwfile={secret}"]
        options = {"cwd": self.folder, "env": {"PATH": os.defpath}, **programs.unprivileged()}
        programs.run(words, "initdb failed", **options)
        settings = _SETTINGS
        if int((self.data / "PG_VERSION").read_text()) >= 18:
            settings += "io_method = sync\n"
        (self.data / "postgresql.conf").write_text(settings)

    def prepare_like(self, other: Any) -> None:
        self._start = other._start
        shutil.copytree(self._start, self.data, dirs_exist_ok=True)
        for path in (self.data, *self.data.rglob("*")):
            programs.hand_over(path)
        self.restore()

    @cached_property
    def _paths(self) -> dict[str, int]:
        return dict(_files(self._start))

    def restore(self) -> None:
        """Put back the changed files. An unchanged one has a time of 0, which any write resets."""
        found = dict(_files(self.data))
        for name in sorted(found.keys() - self._paths.keys(), reverse=True):
            (os.rmdir if name.endswith("/") else os.unlink)(self.data / name)
        for name in self._paths:
            if found.get(name) != 0:
                path = self.data / name
                path.mkdir(0o700) if name.endswith("/") else shutil.copy(self._start / name, path)
                programs.hand_over(path)
                os.utime(path, ns=(0, 0))

    def start(self, tick: int) -> None:
        """The first session builds caches for the others, so it is made before any is waiting."""
        self._boot(tick, True, "", self.port)
        (session := self.connect()).write(_HELLO_AND_GOODBYE)
        self.settle()
        session.close()

    def _boot(self, tick: int, takes_turns: bool, host: str, port: int, *options: str) -> None:
        """Where it listens is given on the command line, which `ALTER SYSTEM` cannot override."""

        def is_ready(seconds: float) -> bool:
            time.sleep(seconds)
            with suppress(FileNotFoundError):
                return (self.data / "postmaster.pid").read_text().rstrip().endswith("ready")
            return False

        words = [self._program, "-D", self.data, "-k", self.data, "-h", host, "-p", str(port)]
        self.launch([*words, *options], tick, takes_turns)
        self.wait_until(is_ready)

    def query(self, sql: str, params: Any = ()) -> list[tuple[Any, ...]]:
        if params:
            numbers = itertools.count(1)
            sql = _PLACEHOLDER.sub(lambda m: "%" if m[0] == "%%" else f"${next(numbers)}", sql)
        with suppress(_Blocked):
            return self._rows(sql, params)
        self.stop()  # An unfinished transaction holds a lock. Recovery rolls it back.
        self.start(self.tick)
        return self._rows(sql, params)

    def _rows(self, sql: str, params: Any) -> list[tuple[Any, ...]]:
        from pg8000.core import CoreConnection
        from pg8000.exceptions import DatabaseError

        stream = _Stream(self, self.connect())
        try:
            client = CoreConnection("postgres", sock=stream, ssl_context=False)
            client.execute_simple("set default_transaction_read_only = on")
            return [tuple(row) for row in client.execute_unnamed(sql, tuple(params)).rows or ()]
        except DatabaseError as error:
            raise InputError(f"PostgreSQL refused the query: {error.args[0]['M']}") from None
        finally:
            stream.close()


class _Blocked(Exception):
    pass


class _Stream:
    """A session, as the socket and the file that a client expects."""

    def __init__(self, server: Instance, session: Session) -> None:
        self._server, self._session = server, session
        self.write, self.close = session.write, session.close

    def makefile(self, mode: str) -> _Stream:
        return self

    def flush(self) -> None:
        self._server.settle()

    def read(self, size: int) -> bytes:
        if not (data := self._session.read(size)):
            raise _Blocked
        return data


def _files(root: Path, folder: str = "") -> Iterator[tuple[str, int]]:
    """Each name with its time. A folder's ends in a slash, and comes before what is in it."""
    if folder in _TEMPLATES:
        return
    with os.scandir(root / folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield f"{folder}{entry.name}/", 0
                yield from _files(root, f"{folder}{entry.name}/")
            else:
                yield folder + entry.name, entry.stat().st_mtime_ns
