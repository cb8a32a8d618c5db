"""Read all the keys of a Redis server. Keys of one shape make a table, of their members."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from worldline.check.atomic.tables import Contents, Place, Table, key_cells, row_of
from worldline.model.shapes import shape_of

_EVERY_KEY = """
local read = {
  string = {'GET'}, list = {'LRANGE', 0, -1}, set = {'SMEMBERS'}, hash = {'HGETALL'},
  zset = {'ZRANGE', 0, -1, 'WITHSCORES'}, stream = {'XRANGE', '-', '+'},
}
local found = {}
for number in string.gmatch(redis.call('INFO', 'keyspace'), 'db(%d+):') do
  redis.call('SELECT', number)
  for _, key in ipairs(redis.call('KEYS', '*')) do
    local kind = redis.call('TYPE', key).ok
    local words = read[kind] or {'DUMP'}
    local value = redis.call(words[1], key, unpack(words, 2))
    found[#found + 1] = {number, key, kind, redis.call('PTTL', key), value}
  end
end
return found
"""


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def read_redis(
    server: str, query: Callable[..., Any], is_ignored: Callable[[str], bool]
) -> Contents:
    found: Contents = {}
    for number, key, kind, left_ms, value in query("EVAL", _EVERY_KEY, 0):
        if is_ignored(_text(key)):
            continue
        store = server if number == b"0" else f"{server}/{_text(number)}"
        for name, cells in _members(_text(key), kind, value):
            shape, parts = shape_of(name)
            table = found.setdefault(place := Place(store, shape), Table(Counter()))
            table.rows[row_of({**key_cells(parts), **cells})] += 1
            if left_ms >= 0:
                found[place] = table._replace(expires_ms=min(left_ms, table.expires_ms or left_ms))
    return found


def _members(key: str, kind: bytes, value: Any) -> Iterator[tuple[str, Mapping[str, bytes]]]:
    """Each field of a hash has a name of its own, since one may be a time and the next a total."""
    if kind == b"hash":
        yield from ((f"{key} {_text(field)}", {"value": item}) for field, item in _pairs(value))
    elif kind == b"zset":
        yield from ((key, {"member": item, "score": score}) for item, score in _pairs(value))
    elif kind == b"stream":
        for _, fields in value:
            yield key, {_text(field): item for field, item in _pairs(fields)}
    elif kind in (b"list", b"set"):
        yield from ((key, {"member": item}) for item in value)
    else:
        yield key, {"value": value}


def _pairs(items: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    return zip(items[::2], items[1::2], strict=True)
