"""The host of a real server. The server itself runs under another process: see `broker.py`."""

from __future__ import annotations

import importlib
import pickle
import socket
import subprocess
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from worldline.api.servers import Server
from worldline.hosts import children
from worldline.hosts.remote.codec import Codec, pack, unpack
from worldline.hosts.remote.host import RemoteHost
from worldline.hosts.remote.messages import Reply, Request
from worldline.hosts.servers import programs
from worldline.hosts.servers.instance import Instance
from worldline.hosts.servers.setup import run_setup
from worldline.kernel.host import Lost
from worldline.model.assumptions import OVERLAP
from worldline.model.effects import Emit, Note, Stream
from worldline.model.errors import InputError, misuse
from worldline.model.inputs import Input, Receive, Start
from worldline.model.segments import Data

QUERY = "query"  # Starts a message that has a tick and an invariant's query, in place of a request.
CODEC = Codec()


def kind_of(name: str) -> type[Instance]:
    found: type[Instance] = getattr(
        importlib.import_module(f"worldline.hosts.servers.{name}"), name.title()
    )
    return found


class ServerLauncher:
    """Starts the broker, and waits until its server is set up."""

    def __init__(self, name: str, server: Server, roles: Sequence[str], line: str) -> None:
        self.files: set[str] = set()  # The user's files that its setup read.
        self.is_parallel = kind_of(server.kind).forks_sessions
        try:
            kind_of(server.kind).program()
            programs.compiler()
            process, self.control = children.start_python("worldline.hosts.servers.broker")
            self.close = children.when_dropped(self, partial(_stop, process, self.control))
            self._set_up(name, server, roles)
        except InputError as error:
            raise misuse(f"{name}: {error}", line) from None

    def _set_up(self, name: str, server: Server, roles: Sequence[str]) -> None:
        setup = callable(server.setup) or server.setup
        try:
            children.send(self.control, pickle.dumps((name, server.kind, setup, list(roles))))
            while not isinstance(said := pickle.loads(children.receive(self.control)[0]), set):
                if isinstance(said, InputError):
                    raise said
                assert callable(server.setup)
                run_setup(server.setup, *said)
                children.send(self.control, b".")
            self.files = said
        except BaseException as error:
            self.close()
            if isinstance(error, EOFError | ConnectionError):
                raise InputError("the process that starts its server has gone.") from None
            raise


def _stop(process: subprocess.Popen[bytes], control: socket.socket) -> None:
    control.close()
    process.terminate()
    process.wait()


class Database:
    """What `trace.state` shows of a server."""

    def __init__(self, ask: Callable[..., Any]) -> None:
        self._ask = ask

    def query(self, *arguments: Any, params: Any = None) -> Any:
        """PostgreSQL takes a statement and its parameters, and Redis the words of a command."""
        answer = self._ask(arguments if params is None else (*arguments, params))
        if isinstance(answer, ValueError | InputError):
            raise answer
        return answer


class ServerHost(RemoteHost):
    def __init__(self, name: str, launcher: ServerLauncher) -> None:
        super().__init__(name)
        self._launcher = launcher
        self._channel: socket.socket | None = None
        self._queried: tuple[int, int] | None = None  # The last query's tick and input count.
        self._last_write: tuple[int, Stream] | None = None  # Its tick and its connection.

    def handle(self, given: Input, emit: Emit) -> None:
        if self._launcher.is_parallel and isinstance(given, Receive) and type(given.body) is Data:
            last, stream = self._last_write, (given.sender or "", given.body.subject)
            if last is not None and last[0] == given.clock and last[1] != stream:
                emit(Note(OVERLAP))
            self._last_write = (given.clock, stream)
        super().handle(given, emit)

    def ask(self, request: Request) -> Reply:
        if self._queried:
            self.release()
        answer = self._exchange(request.encode(CODEC), len(self.history))
        return Reply.decode(unpack(answer), CODEC)

    def _exchange(self, message: list[Any], done: int) -> bytes:
        """If another world has had the server since, the first `done` inputs are given again."""
        for _ in range(2):
            messages = [message]
            with suppress(EOFError, ConnectionError):
                if self._channel is None:
                    self._channel = children.new_channel(self._launcher.control, b".")
                    messages[:0] = [request.encode(CODEC) for request in self.history[:done]]
                for each in messages:
                    children.send(self._channel, pack(each))
                    answer = children.receive(self._channel)[0]
                return answer
            self.release()
        raise Lost(children.ProcessDied(f"the server {self.name} has gone"))

    def as_of(self, tick: int) -> Database:
        inputs = [request.given for request in self.history]
        skew = next((given.skew for given in inputs if isinstance(given, Start)), 0)
        done = bisect_right(inputs, tick + skew, key=lambda given: given.clock)
        return Database(partial(self._query, tick, done))

    def _query(self, tick: int, done: int, arguments: tuple[Any, ...]) -> Any:
        """Queries may follow one another, but any other input needs the server as it was."""
        if (self._queried or (tick, len(self.history))) != (tick, done):
            self.release()
        answer = pickle.loads(self._exchange([QUERY, tick, pickle.dumps(arguments)], done))
        self._queried = (tick, done)
        return answer

    def release(self, unwinds: bool = True, unwinds_crashed: bool = True) -> None:
        if self._channel is not None:
            self._channel.close()
        self._channel = self._queried = None
