"""Adapts a SQL file, above all one from `pg_dump`, so that it loads into an empty server."""

from __future__ import annotations

import codecs
import gzip
import re
from collections.abc import Iterator
from typing import NamedTuple

_GZIP = b"\x1f\x8b"
_HEADER = re.compile(rb"^-- PostgreSQL database (?:cluster )?dump$", re.M)
_FIRST_OBJECT = re.compile(rb"^-- (?:Name: |Data for Name: |Roles$)", re.M)
# The last line of what `pg_dump -c` writes to remove an object. It first empties some views.
_DROP = re.compile(rb"^(?:DROP |ALTER .* DROP |SELECT pg_catalog.lo_unlink| +NULL::).*;$", re.M)
_CREATE_DATABASE = re.compile(rb"^(CREATE DATABASE (.+?) WITH TEMPLATE = template0) .*;$", re.M)
_SET_TABLESPACE = re.compile(rb"^SET default_tablespace = .+;$", re.M)
_SET_NEW_DEFAULT = re.compile(rb"^SET transaction_timeout = 0;$", re.M)  # Unknown before 17.
_BUILT_IN_DATABASES = ("postgres", "template1")

_EXPECTED_OF_DROP = re.compile(
    r"does not exist|cannot drop the currently open database|current user cannot be dropped"
)
_EXPECTED_ANYWHERE = re.compile(
    r'(role|database) "postgres" already exists'
    r"|invalid command \\(un)?restrict"  # This psql is older than the command.
)


class Script(NamedTuple):
    """What is known of one file that psql reads."""

    is_dump: bool = False
    drops: frozenset[int] = frozenset()  # The lines on which it removes what it will then create.
    databases: tuple[str, ...] = ()  # Those that it creates, quoted as in SQL.

    def expects(self, line: int, error: str) -> bool:
        """Whether a sound dump gives this error on an empty server."""
        if line in self.drops and _EXPECTED_OF_DROP.search(error):
            return True
        return self.is_dump and bool(_EXPECTED_ANYWHERE.fullmatch(error))


def adapt(data: bytes) -> tuple[bytes, Script]:
    """Return the text that psql is to read. Each line keeps its number."""
    text = _plain(data)
    if not _HEADER.search(text):
        return text, Script()
    names = (match[2].decode(errors="replace") for match in _CREATE_DATABASE.finditer(text))
    databases = tuple(name for name in names if name not in _BUILT_IN_DATABASES)
    # The locales and the tablespaces of the dump's machine may not exist on this one.
    text = _CREATE_DATABASE.sub(rb"\1;", text)
    text = _SET_TABLESPACE.sub(b"SET default_tablespace = '';", text)
    text = _SET_NEW_DEFAULT.sub(b"", text)
    return text, Script(True, frozenset(_drops(text)), databases)


def _plain(data: bytes) -> bytes:
    """Undo gzip, a byte order mark and Windows line ends."""
    if data.startswith(_GZIP):
        data = gzip.decompress(data)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16").encode()
    data = data.removeprefix(codecs.BOM_UTF8)
    # In a file whose lines end in LF, a CRLF is part of some value.
    first_line = data[: data.find(b"\n") + 1]
    return data.replace(b"\r\n", b"\n") if first_line.endswith(b"\r\n") else data


def _drops(text: bytes) -> Iterator[int]:
    """The numbers of the lines that drop, between each header and the object after it."""
    line, position = 1, 0
    for header in _HEADER.finditer(text):
        if (first := _FIRST_OBJECT.search(text, header.end())) is None:
            return
        for drop in _DROP.finditer(text, max(header.end(), position), first.start()):
            line, position = line + text.count(b"\n", position, drop.start()), drop.start()
            yield line
