"""A real server, from the kernel's side. It runs under a process of its own: see `broker.py`."""

from __future__ import annotations

import importlib
import os
import pickle
import socket
import subprocess
import weakref
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from worldline.api.servers import Server
from worldline.hosts import children, pickling
from worldline.hosts.command import DistantHost, Reply, Request, new_channel, start_python
from worldline.kernel.host import Host, Lost
from worldline.kernel.kernel import Kernel
from worldline.model.errors import InputError, misuse
from worldline.services import programs
from worldline.services.instance import Instance
from worldline.services.setup import run_setup

CRASH = "crash"


def kind_of(name: str) -> type[Instance]:
    found: type[Instance] = getattr(
        importlib.import_module(f"worldline.services.{name}"), name.title()
    )
    return found


class ServerLauncher:
    """Starts the broker, and sees its server set up."""

    def __init__(self, name: str, server: Server, roles: Sequence[str], line: str) -> None:
        self.files: set[str] = set()
        try:
            kind_of(server.kind).program()
            programs.compiler()
            process, self.control = start_python("worldline.services.broker")
            self.close = weakref.finalize(self, _stop, process, self.control, os.getpid())
            self._set_up(name, server, roles)
        except InputError as error:
            raise misuse(f"{name}: {error}", line) from None

    def _set_up(self, name: str, server: Server, roles: Sequence[str]) -> None:
        setup = callable(server.setup) or server.setup
        try:
            children.send(self.control, pickle.dumps((name, server.kind, setup, list(roles))))
            while (said := pickle.loads(children.receive(self.control)[0])) is not None:
                if isinstance(said, InputError):
                    raise said
                assert callable(server.setup)
                run_setup(server.setup, *said)
                children.send(self.control, b".")
        except BaseException as error:
            self.close()
            if isinstance(error, EOFError | ConnectionError):
                raise InputError("the process that starts its server has gone.") from None
            raise


def _stop(process: subprocess.Popen[bytes], control: socket.socket, owner: int) -> None:
    if os.getpid() == owner:
        control.close()
        process.terminate()
        process.wait()


class Database:
    """What `trace.state` shows of a server."""

    def __init__(self, ask: Callable[..., Any]) -> None:
        self._ask = ask

    def query(self, *arguments: Any, params: Any = None) -> Any:
        """PostgreSQL takes a statement and its parameters, and Redis the words of a command."""
        answer = self._ask((*arguments, *[params] * (params is not None)))
        if isinstance(answer, ValueError):
            raise answer
        return answer


class ServerHost(DistantHost):
    def __init__(self, name: str, launcher: ServerLauncher) -> None:
        super().__init__(name, launcher.files)
        self._launcher = launcher
        self._ticks: list[int] = []  # Of each input in its history.
        self._queried: tuple[int, int] | None = None  # The tick and the history that it was at.

    def handle(self, kernel: Kernel, given: Any) -> None:
        if self._queried:
            self.release()
        self._ticks.append(kernel.now)
        super().handle(kernel, given)

    def _ask(self, request: Request) -> Reply:
        reply: Reply = pickling.loads(self._exchange(request, len(self._history)))
        return reply

    def _exchange(self, message: Any, done: int) -> bytes:
        """If another world has had the server since, the first `done` inputs are given again."""
        for _ in range(2):
            messages = [message]
            with suppress(EOFError, ConnectionError):
                if self._channel is None:
                    self._channel = new_channel(self._launcher.control, b".")
                    messages[:0] = self._history[:done]
                for each in messages:
                    children.send(self._channel, pickling.dumps(each))
                    answer = children.receive(self._channel)[0]
                return answer
            self.release()
        raise Lost(children.ProcessDied(f"the server {self._name} has gone"))

    def crashed(self, kernel: Kernel, role: str) -> Host:
        self._exchange(CRASH, len(self._history))
        self._history.append(CRASH)
        self._ticks.append(kernel.now)
        return self

    def as_of(self, tick: int) -> Database:
        return Database(partial(self._query, tick, bisect_right(self._ticks, tick)))

    def _query(self, tick: int, done: int, arguments: tuple[Any, ...]) -> Any:
        """Queries may follow one another, but any other input needs the server as it was."""
        if (self._queried or (tick, len(self._history))) != (tick, done):
            self.release()
        answer = pickle.loads(self._exchange((tick, arguments), done))
        self._queried = (tick, done)
        return answer

    def release(self, unwinds: bool = True, unwinds_crashed: bool = True) -> None:
        if self._channel is not None:
            self._channel.close()
        self._channel = self._queried = None
