"""Redis or Valkey. Each world starts a new server, which saves only if it is told to."""

from __future__ import annotations

import math
import signal
from contextlib import suppress
from typing import Any

from worldline.hosts.servers import programs
from worldline.hosts.servers.instance import Instance, Session, Setup
from worldline.model.errors import InputError
from worldline.protocols import redis
from worldline.protocols.framer import Unframed

_SOCKET = "socket"  # CLIENT LIST shows it, so the server is not told the folder's changing name.
_WAITS_LAST = frozenset("BLMOVE BLPOP BRPOP BRPOPLPUSH BZPOPMAX BZPOPMIN".split())


def _blocking_ticks(words: list[str]) -> int:
    """For how many ticks a command may block. 0 is for ever."""
    name, upper = words[0].upper(), [word.upper() for word in words]
    with suppress(ValueError, IndexError, OverflowError):
        if name in _WAITS_LAST or name in ("BLMPOP", "BZMPOP"):
            return math.ceil(1000 * float(words[-1 if name in _WAITS_LAST else 1]))
        return int(words[-1 if name.startswith("WAIT") else upper.index("BLOCK") + 1])
    return 0


class _Session(Session):
    """A session that tracks which command its client is waiting on."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.framer = redis.Redis()
        self.blocked: tuple[list[str], int] | None = None  # The command, and since when.
        self.hears_of_expiry = False

    def write(self, data: bytes) -> None:
        super().write(data)
        self.hears_of_expiry |= b"SUBSCRIBE" in data.upper() and b"__key" in data
        with suppress(Unframed):
            self.framer.from_client(data)

    def read(self, size: int | None = None) -> bytes:
        data = super().read(size)
        with suppress(Unframed):
            self.framer.from_server(data)
        return data

    def due(self, tick: int) -> int | None:
        if not (waiting := self.framer.unanswered):
            return None
        if self.blocked is None or self.blocked[0] is not waiting[0]:
            self.blocked = (waiting[0], tick)
        patience = _blocking_ticks(waiting[0])
        return max(tick, self.blocked[1] + patience) + 1 if patience > 0 else None


class Redis(Instance):
    port = 6379
    keep_alive = (300, 100, 3)
    stop_signal = signal.SIGKILL
    session = _Session
    # INFO shows jemalloc's figures, so it must not give memory back at times of its own choosing.
    env = dict.fromkeys(("MALLOC_CONF", "JE_MALLOC_CONF"), "dirty_decay_ms:-1,muzzy_decay_ms:-1")

    @staticmethod
    def program() -> str:
        return programs.find(["redis-server", "valkey-server"], "redis-server", "redis-server")

    @property
    def address(self) -> str:
        return f"{self.data}/{_SOCKET}"

    def prepare(self, setup: Setup) -> set[str]:
        return set()

    def restore(self) -> None:
        self.empty_data()

    def start(self, tick: int) -> None:
        self.confinement.may_listen.add(_SOCKET)
        settings = ["--port", "0", "--unixsocket", _SOCKET, "--dir", self.data, "--save", ""]
        self.launch([self._program, *settings, "--jemalloc-bg-thread", "no"], tick)

    def due(self) -> int | None:
        """Redis's timer fires ten times a second, so follow it only if a client could notice."""
        sessions = [session for session in self.sessions if isinstance(session, _Session)]
        ticks = [session.due(self.tick) for session in sessions]
        ticks += [super().due()] if any(session.hears_of_expiry for session in sessions) else []
        return min((tick for tick in ticks if tick is not None), default=None)

    def query(self, *words: Any) -> Any:
        parts = [word if isinstance(word, bytes) else str(word).encode() for word in words]
        session = self.connect()
        session.write(b"*%d\r\n" % len(parts))
        session.write(b"".join(b"$%d\r\n%s\r\n" % (len(part), part) for part in parts))
        self.settle()
        reply = next(redis.take_values(bytearray(session.read())), None)
        session.close()
        if isinstance(reply, redis.Error):
            raise InputError(f"Redis refused the query: {reply}")
        return reply
