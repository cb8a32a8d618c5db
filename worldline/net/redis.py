"""RESP, as `Command` and `Reply`. The subject is the command, and its first key if it has one.

https://redis.io/docs/latest/develop/reference/protocol-spec/
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from worldline.net.framer import CONTINUES, Framer, Named, Reading, Unframed, first_of, text

COMMAND, REPLY = "Command", "Reply"
MAX_DEPTH = 64
_NUMBER = re.compile(rb"-?\d{1,19}")
_KEYLESS = frozenset(
    """
    ACL AUTH BGREWRITEAOF BGSAVE CLIENT CLUSTER COMMAND CONFIG DBSIZE DEBUG DISCARD ECHO EXEC
    FLUSHALL FLUSHDB FUNCTION HELLO INFO KEYS LASTSAVE MONITOR MULTI PING PSUBSCRIBE PUBLISH PUBSUB
    PUNSUBSCRIBE QUIT RANDOMKEY RESET ROLE SAVE SCAN SCRIPT SELECT SHUTDOWN SLOWLOG SUBSCRIBE SWAPDB
    TIME UNSUBSCRIBE UNWATCH WAIT
    """.split()
)
_COUNTS_KEYS_AT = dict.fromkeys("EVAL EVALSHA EVAL_RO EVALSHA_RO FCALL BLMPOP BZMPOP".split(), 2)
_COUNTS_KEYS_AT |= dict.fromkeys("LMPOP ZMPOP SINTERCARD ZDIFF ZINTER ZUNION".split(), 1)
_KEY_COMES_SECOND = frozenset("BITOP MEMORY OBJECT XGROUP XINFO".split())
_ONLY_READS = re.compile(
    r"[HM]{0,2}GET(ALL|RANGE|BIT)?|H?EXISTS|P?TTL|TYPE|WATCH|XREAD|.*(LEN|CARD|COUNT|SCORE|RANK)"
    r"|[LXZ](REV)?RANGE(BY.*)?|SMEMBERS|SM?ISMEMBER|LINDEX|H(KEYS|VALS)|.SCAN"
)


class Error(str):
    """An error reply."""


class Push(list[Any]):
    """What the server says without being asked, in RESP3."""


class _Incomplete(Exception):
    pass


def _value(buffer: bytearray, start: int, depth: int = 0) -> tuple[Any, int]:
    if (end := buffer.find(b"\r\n", start)) < 0:
        raise _Incomplete
    kind, line, after = buffer[start : start + 1], bytes(buffer[start + 1 : end]), end + 2
    if kind in b"+,(#_-":
        return Error(text(line)) if kind == b"-" else line, after
    if kind not in b":$!=*~>%|" or not _NUMBER.fullmatch(line) or depth > MAX_DEPTH:
        raise Unframed
    if (size := int(line)) < 0 or kind == b":":
        return size if kind == b":" else None, after
    if kind in b"$!=":
        if len(buffer) < after + size + 2:
            raise _Incomplete
        return bytes(buffer[after : after + size]), after + size + 2
    items = Push() if kind == b">" else []
    for _ in range(size * 2 if kind in b"%|" else size):
        item, after = _value(buffer, after, depth + 1)
        items.append(item)
    return _value(buffer, after, depth + 1) if kind == b"|" else (items, after)


def take_values(buffer: bytearray) -> Iterator[Any]:
    """Remove each whole value. Raises Unframed."""
    while buffer:
        try:
            value, end = _value(buffer, 0)
        except _Incomplete:
            return
        del buffer[:end]
        yield value


def _named(words: list[str]) -> Named:
    name, place = words[0].upper(), 1
    if name in _COUNTS_KEYS_AT:
        at = _COUNTS_KEYS_AT[name]
        place = len(words) if words[at : at + 1] == ["0"] else at + 1
    elif name.startswith("XREAD"):
        place = 1 + [*map(str.upper, words), "STREAMS"].index("STREAMS")
    keys = () if name in _KEYLESS else tuple(words[place + (name in _KEY_COMES_SECOND) :][:1])
    return Named(
        COMMAND, " ".join((name, *keys)), keys, () if _ONLY_READS.fullmatch(name) else keys
    )


class Redis(Framer):
    opening = re.compile(rb"\*\d+\r\n\$\d+\r\n")

    def __init__(self) -> None:
        self._sent, self._answered = bytearray(), bytearray()
        self.unanswered: deque[list[str]] = deque()  # The words of each command.
        self._is_answering = False

    def from_client(self, data: bytes) -> Reading:
        self._sent += data
        named = []
        for words in take_values(self._sent):
            if type(words) is not list or {*map(type, words)} != {bytes}:
                raise Unframed
            self.unanswered.append([text(word[:1000]) for word in words])
            named.append(_named(self.unanswered[-1]))
        if not named:
            return None
        reads = tuple(dict.fromkeys(key for each in named for key in each.reads))
        writes = tuple(dict.fromkeys(key for each in named for key in each.writes))
        return named[0]._replace(reads=reads, writes=writes)

    def from_server(self, data: bytes) -> Reading:
        reading = CONTINUES if self._is_answering else None
        if self.unanswered and not self._answered:
            reading = first_of(reading, Named(REPLY, _named(self.unanswered[0]).subject))
        self._answered += data
        for value in take_values(self._answered):
            is_news = isinstance(value, list) and value[:1] in ([b"message"], [b"pmessage"])
            confirms = type(value) is Push and repr(value[:1]).endswith("subscribe']")
            if self.unanswered and not is_news and (confirms or type(value) is not Push):
                self.unanswered.popleft()
        self._is_answering = bool(self._answered and reading)
        return reading
