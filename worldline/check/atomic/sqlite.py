"""Read all the tables of the SQLite databases among some files."""

from __future__ import annotations

import sqlite3
import tempfile
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from worldline.check.atomic.tables import Contents, Place, Table, row_of

_HEADER = b"SQLite format 3\0"
_TABLES = "select name from pragma_table_list where type = 'table' and name not like 'sqlite%'"
_KEY = "select name, upper(type) from pragma_table_info(?) where pk"
_REFERENCES = 'select "from", "table" from pragma_foreign_key_list(?)'


def read_sqlite(files: Mapping[str, bytes]) -> Contents:
    """`files` has the content of each, by a name that is the same in every world."""
    found: Contents = {}
    for name in (name for name, content in files.items() if content.startswith(_HEADER)):
        with tempfile.TemporaryDirectory() as folder:
            for suffix in ("", "-journal", "-wal"):  # SQLite recovers from these, as after a crash.
                if name + suffix in files:
                    Path(folder, f"copy{suffix}").write_bytes(files[name + suffix])
            with closing(sqlite3.connect(Path(folder, "copy"))) as database:
                tables = [table for (table,) in database.execute(_TABLES)]
                found |= {Place(name, table): _table(database, table) for table in tables}
    return found


def _table(database: sqlite3.Connection, name: str) -> Table:
    key = database.execute(_KEY, [name]).fetchall()
    serial = key[0][0] if [kind for _, kind in key] == ["INTEGER"] else None
    references = dict(database.execute(_REFERENCES, [name]))
    cursor = database.execute('select * from "{}"'.format(name.replace('"', '""')))
    columns = [column for column, *_ in cursor.description]
    rows = Counter(row_of(dict(zip(columns, values, strict=True))) for values in cursor)
    return Table(rows, serial, references)
