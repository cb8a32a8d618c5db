"""PostgreSQL's protocol, as `Query` and `Result`. The subject is the statement, without its values.

https://www.postgresql.org/docs/current/protocol-message-formats.html
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator

from worldline.net.framer import CONTINUES, Framer, Named, Reading, Unframed, first_of, text

QUERY, RESULT = "Query", "Result"
MAX_MESSAGE_BYTES = 1 << 30  # The server's own limit.
_ASKS_TO_ENCRYPT = (b"\x04\xd2\x16\x2f", b"\x04\xd2\x16\x30")
_TOKEN = re.compile(
    r"""(?P<name> "(?:[^"]|"")*" )
    | (?P<space> (?: \s | --[^\n]* | /\*.*?(?:\*/|\Z) )+ )
    | \b[eE]'(?:[^'\\]|\\.|'')*+' | '(?:[^']|'')*+' | (\$(?:[A-Za-z_]\w*)?\$).*?(?:\3|\Z) | \$\d+
    | (?<![\w$]) (?: (?<=[=(,\s])-)? \d+(?:\.\d*)?(?:[eE][+-]?\d+)? | \b(?i:true|false)\b""",
    re.VERBOSE | re.DOTALL,
)
_SAVEPOINT = re.compile(r"(?i)\b(SAVEPOINT|DEALLOCATE) [^ ;]+")
_TABLE = r' (?:ONLY )?(?:"?\w+"?\.)?"?(\w+)'
_WRITTEN = re.compile(r"(?i)\b(?:INTO|(?<!DO )(?<!FOR )UPDATE|DELETE FROM|TABLE|TRUNCATE)" + _TABLE)
_READ = re.compile(r"(?i)\b(?:FROM|JOIN)" + _TABLE)
_LOCKS_ROWS = re.compile(r"(?i)\bFOR (?:NO KEY )?UPDATE\b")
_ENDS = re.compile(r"(?i)(?:COMMIT|END|ROLLBACK|ABORT)$")


def without_values(statement: str) -> str:
    bare = _TOKEN.sub(lambda found: found["name"] or (" " if found["space"] else "?"), statement)
    return _SAVEPOINT.sub(r"\1 ?", bare.strip(" ;"))


def _take(buffer: bytearray, head: int) -> Iterator[tuple[bytes, bytes]]:
    """Each whole message's type and body. A client's first has no type, so its `head` is 0."""
    while len(buffer) >= head + 4:
        size = int.from_bytes(buffer[head : head + 4])
        if not 4 <= size <= MAX_MESSAGE_BYTES:
            raise Unframed
        if len(buffer) < head + size:
            return
        kind, body = bytes(buffer[:head]), bytes(buffer[head + 4 : head + size])
        del buffer[: head + size]
        yield kind, body


class Postgres(Framer):
    opening = re.compile(rb"\0\0..(?:\0\x03\0.|\x04\xd2\x16[\x2f\x30])", re.DOTALL)

    def __init__(self) -> None:
        self._sent, self._answered = bytearray(), bytearray()
        self._is_starting, self._asks_to_encrypt = True, False
        self._prepared: dict[bytes, str] = {}
        self._batch: Named | None = None  # The query that no Sync has ended yet.
        self._waiting: deque[Named | None] = deque()  # For each ReadyForQuery that is to come.
        self._last_result: Named | None = None
        self._uncommitted: dict[str, None] = {}

    def from_client(self, data: bytes) -> Reading:
        self._sent += data
        if self._is_starting:
            for _, body in _take(self._sent, 0):
                self._is_starting = self._asks_to_encrypt = body in _ASKS_TO_ENCRYPT
                self._waiting.extend([None] * (not self._is_starting))
                break
            return None
        reading = self._batch and CONTINUES
        messages = list(_take(self._sent, 1))
        runs = any(kind in b"BQ" for kind, _ in messages)
        for kind, body in messages:
            statement = self._statement(kind, body, runs)
            if statement is not None and (reading in (None, CONTINUES) or self._batch is None):
                self._batch = self._query(statement)
                reading = first_of(reading, self._batch)
            if kind in b"QS":
                self._waiting.append(self._batch)
                self._batch = None
        return reading

    def _statement(self, kind: bytes, body: bytes, runs: bool) -> str | None:
        first, second, *_ = (*body.split(b"\0", 2), b"")
        if kind == b"P":
            self._prepared[first] = without_values(text(second))
            return None if runs else f"PREPARE {self._prepared[first]}"
        if kind == b"B":
            return self._prepared.get(second, "")
        return without_values(text(first)) if kind == b"Q" else None

    def _query(self, statement: str) -> Named:
        if statement.startswith("PREPARE "):
            return Named(QUERY, statement)
        reads, writes = (
            tuple(dict.fromkeys(map(str.lower, p.findall(statement)))) for p in (_READ, _WRITTEN)
        )
        writes += reads if _LOCKS_ROWS.search(statement) else ()
        self._uncommitted.update(dict.fromkeys(writes))
        if _ENDS.match(statement):  # Only now do other sessions see its writes.
            writes, self._uncommitted = tuple(self._uncommitted), {}
        return Named(QUERY, statement, reads, writes)

    def from_server(self, data: bytes) -> Reading:
        if self._asks_to_encrypt:
            self._asks_to_encrypt = False
            return None
        query = self._waiting[0] if self._waiting else self._batch
        self._answered += data
        for kind, _ in _take(self._answered, 1):
            if kind == b"Z" and self._waiting:
                self._waiting.popleft()
        if query is None or query is self._last_result:
            return query and CONTINUES
        self._last_result = query
        return Named(RESULT, query.subject)
