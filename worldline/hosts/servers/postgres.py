"""PostgreSQL. Each world starts from the files that its setup left."""

from __future__ import annotations

import itertools
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pg8000.core import CoreConnection
from pg8000.exceptions import DatabaseError, InterfaceError

from worldline.api.servers import Server
from worldline.hosts.isolation import in_child
from worldline.hosts.native import lives
from worldline.hosts.native.disk import FOLDER
from worldline.hosts.native.sockets import InternetSocket
from worldline.hosts.native.tasks import Process
from worldline.hosts.servers import cluster, programs
from worldline.hosts.servers.supervisor import Blocked, ServerSupervisor
from worldline.model.errors import InputError
from worldline.model.file_trees import Boot

_PLACEHOLDER = re.compile(r"%[s%]")
_END_OTHER_SESSIONS = """
select pg_terminate_backend(pid) from pg_stat_activity
where backend_type = 'client backend' and pid <> pg_backend_pid()
"""


class Postgres(ServerSupervisor):
    runs_sessions_at_once = True

    @staticmethod
    def program() -> str:
        elsewhere = "/usr/lib/postgresql/*/bin/postgres"
        return os.path.realpath(programs.find(["postgres"], "postgresql", elsewhere))

    @classmethod
    def command_line(cls, options: dict[str, str]) -> list[str]:
        return cluster.command_line(cls.program(), f"{FOLDER}/data", options)

    @classmethod
    def make_image(cls, name: str, server: Server, folder: Path) -> set[str]:
        """In a child, so that no world sees what a setup function imports."""
        program = Path(cls.program())
        files: set[str] = in_child(lambda: cluster.make(program, name, server, folder / "data"), ())
        return files

    def files_to_start_with(self) -> Boot:
        """A service manager removes the lock file, which a crash may have left empty."""
        boot = super().files_to_start_with()
        return boot._replace(tree=tuple(e for e in boot.tree if e[0] != "data/postmaster.pid"))

    def next_noticed(self) -> int | None:
        sessions = [process.pid for process in self._tree.living() if _has_a_client(process)]
        return self._machine.next_timer([None, *sessions])

    def warm_up(self) -> None:
        """The first session builds caches for the others."""
        try:
            self._rows("select", ())
        except (InputError, InterfaceError, Blocked):
            raise ConnectionRefusedError from None

    def answer(self, sql: str, params: Any = ()) -> list[tuple[Any, ...]]:
        if params:
            numbers = itertools.count(1)
            sql = _PLACEHOLDER.sub(lambda m: "%" if m[0] == "%%" else f"${next(numbers)}", sql)
        with suppress(Blocked):
            return self._rows(sql, params)
        self._rows(_END_OTHER_SESSIONS, ())  # An unfinished transaction holds a lock.
        return self._rows(sql, params)

    def _rows(self, sql: str, params: Any) -> list[tuple[Any, ...]]:
        client = self.connect()
        try:
            session = CoreConnection("postgres", sock=client, ssl_context=False)
            session.execute_simple("set default_transaction_read_only = on")
            return [tuple(row) for row in session.execute_unnamed(sql, tuple(params)).rows or ()]
        except DatabaseError as error:
            raise InputError(f"PostgreSQL refused the query: {error.args[0]['M']}") from None
        finally:
            client.close()


def _has_a_client(process: Process) -> bool:
    files = process.table.values()
    return any(isinstance(file, InternetSocket) and file.is_connected for file in files)


def main() -> None:
    lives.serve(Postgres)
