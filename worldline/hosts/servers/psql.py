"""Runs a setup's SQL text, script or dump through PostgreSQL's own `psql` and `pg_restore`."""

from __future__ import annotations

import os
import re
import subprocess
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from worldline.api.servers import SetupFile
from worldline.hosts.servers import dumps
from worldline.hosts.servers.setup_world import CLIENT, SetupWorld
from worldline.model import scratch
from worldline.model.errors import InputError, place

# With a script's path and line, the severity, and the message with the lines that follow it.
_MESSAGE = re.compile(r"^psql:(?:(.+?):(\d+):)? (\w+): +(.*(?:\n(?!psql:).*)*)", re.M)
_SEVERE = ("ERROR", "FATAL", "PANIC", "error", "fatal")
_MISSING_ROLE = re.compile(r'role "(.+)" does not exist$')
_MISSING_FILE = re.compile(r"(.+): No such file or directory")
_TAR_MAGIC = slice(257, 262)


class _Error(NamedTuple):
    path: str
    line: int
    message: str  # Its first line.
    detail: str


class Psql:
    """The client of a setup's server."""

    def __init__(self, world: SetupWorld, program: Path) -> None:
        self.files: set[str] = set()  # The user's files that were read.
        self._world, self._program, self._folder = world, program, scratch.new_folder()
        self._scripts: dict[str, dumps.Script] = {}  # By path, for the latest run.
        self._env = {"PGHOST": world.server_ip, "PGUSER": "postgres", "PGDATABASE": "postgres"}
        self._env |= {"PGCLIENTENCODING": "UTF8", "PGSSLMODE": "disable", "PGGSSENCMODE": "disable"}

    def ask(self, *statements: str, database: str = "postgres") -> str:
        """Run statements of Worldline's own, and return what they print."""
        words = [os.fspath(self._program), "-XqAt", "-vON_ERROR_STOP=1", database]
        words += [f"--command={statement}" for statement in statements]
        if self._world.finish(started := self._world.start(CLIENT, words, self._env)):
            raise InputError(f"the setup failed: {' '.join(started.output.split())[:600]}")
        return started.output.strip()

    def load(self, setup: str | SetupFile, start_again: Callable[[], None]) -> None:
        """Run the setup to its end. `start_again` must empty the server.

        Only psql's errors tell which roles a script needs, and from which folder it is meant to be
        run. So it is run again, on an empty server, whenever they show something new.
        """
        script, label = self._as_script(setup)
        folder = Path(setup.path).parent if isinstance(setup, SetupFile) else Path.cwd()
        roles: set[str] = set()
        while errors := self._run(script, folder):
            if _missing_roles(errors[:1]) - roles:
                roles |= _missing_roles(errors)
            elif isinstance(setup, SetupFile) and (above := _folder_with_file(errors[0], folder)):
                folder = above
            else:
                raise InputError(_explain(errors[0], {script: label}))
            start_again()
            quoted = (role.replace('"', '""') for role in sorted(roles))
            self.ask("".join(f'create role "{role}" login;' for role in quoted))
        self._rename_database()

    def _as_script(self, setup: str | SetupFile) -> tuple[str, str]:
        """The path of a file of SQL, and what an error calls it if it is not the user's own."""
        made = self._folder / "setup.sql"
        if isinstance(setup, str):
            made.write_text(setup, encoding="utf-8", errors="replace")
            return str(made), "its text"
        path = Path(setup.path)
        if not _is_archive(path):
            return setup.path, ""
        self.files.update(map(str, path.iterdir() if path.is_dir() else [path]))
        words = [str(self._program.with_name("pg_restore")), f"--file={made}", str(path)]
        done = subprocess.run(words, capture_output=True, text=True, errors="replace", env={})
        if done.returncode:
            raise InputError(
                f"{path.name} cannot be restored: {' '.join(done.stderr.split())[:600]}. Give a "
                f"whole dump, from a pg_dump no newer than {self._program.parent}."
            )
        return str(made), f"what `pg_restore -f - {path.name}` prints"

    def _run(self, script: str, folder: Path) -> list[_Error]:
        """Run a script once, past any errors. Returns those that a sound one would not give."""
        self._scripts.clear()
        words = [os.fspath(self._program), "-Xqw", f"--output={os.devnull}", f"--file={script}"]
        started = self._world.start(CLIENT, words, self._env, folder, reader=self._read)
        code, said = self._world.finish(started), started.output
        errors = []
        for path, line, severity, text in _MESSAGE.findall(said):
            message, _, detail = text.partition("\n")
            error = _Error(os.path.abspath(folder / path), int(line or 0), message, detail)
            known = self._scripts.get(error.path, dumps.Script())
            if severity in _SEVERE and not known.expects(error.line, message):
                errors.append(error)
        if code and not errors:
            cause = " ".join(said.split())[-600:] or "Check that no file includes itself."
            raise InputError(f"the setup failed: psql gave status {code}. {cause}")
        return errors

    def _read(self, path: str) -> bytes | None:
        """Note a file that psql opens. Returns its adapted text, if that differs."""
        if not os.path.isfile(path) or not os.access(path, os.R_OK):
            return None
        data, name = Path(path).read_bytes(), os.path.abspath(path)
        if not Path(name).is_relative_to(self._folder):
            self.files.add(name)
        try:
            text, self._scripts[name] = dumps.adapt(data)
        except (OSError, EOFError, UnicodeError, zlib.error) as error:
            raise InputError(f"cannot read {name}: {error}. Make the file again.") from None
        return None if text == data else text

    def _rename_database(self) -> None:
        """Put the one database that a dump created in the place of an unused `postgres`."""
        created = {name for script in self._scripts.values() for name in script.databases}
        first_user_oid = 16384
        in_use = f"select exists (select from pg_class where oid >= {first_user_oid})"
        if len(created) == 1 and self.ask(in_use) == "f":
            rename = f"alter database {created.pop()} rename to postgres"
            self.ask("drop database postgres", rename, database="template1")


def _is_archive(path: Path) -> bool:
    """Whether `pg_dump` wrote it in the directory, the custom or the tar format."""
    if path.is_dir():
        return True
    with path.open("rb") as file:
        head = file.read(_TAR_MAGIC.stop + 1)
    return head.startswith(b"PGDMP") or (head[_TAR_MAGIC] == b"ustar" and b"\0" in head)


def _missing_roles(errors: list[_Error]) -> set[str]:
    return {match[1] for error in errors if (match := _MISSING_ROLE.search(error.message))}


def _folder_with_file(error: _Error, folder: Path) -> Path | None:
    """The nearest folder above this one that has the file which psql could not find."""
    missing = _MISSING_FILE.fullmatch(error.message)
    if missing is None:
        return None
    return next((above for above in folder.parents if (above / missing[1]).is_file()), None)


def _explain(error: _Error, labels: dict[str, str]) -> str:
    label = labels.get(error.path)
    where = f"line {error.line} of {label}" if label else place(error.path, error.line)
    details = [line for line in error.detail.splitlines() if line.startswith(("DETAIL", "HINT"))]
    words = " ".join([error.message, *details]).split()
    failed = f"the setup failed at {where}" if error.line else "the setup failed"
    return f"{failed}: {' '.join(words)[:600]}"
