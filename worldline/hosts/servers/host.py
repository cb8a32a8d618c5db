"""The host of a real server. Its supervisor runs in another process, as a native command's does."""

from __future__ import annotations

import importlib
import os
import pickle
import socket
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from worldline.api.commands import Command
from worldline.api.servers import Server
from worldline.hosts import children
from worldline.hosts.native.host import NativeHost, require_platform
from worldline.hosts.remote.codec import pack, unpack
from worldline.hosts.remote.commands import Launcher
from worldline.hosts.remote.messages import QUERY
from worldline.hosts.servers import image
from worldline.hosts.servers.supervisor import ServerSupervisor
from worldline.machine.files import remove_tree
from worldline.model import scratch
from worldline.model.actions import follows_disk
from worldline.model.assumptions import OVERLAP
from worldline.model.effects import Emit, FindFiles, Note, Stream
from worldline.model.errors import InputError, misuse
from worldline.model.inputs import Crash, Input, Receive, Start
from worldline.model.segments import Data


def kind_of(name: str) -> type[ServerSupervisor]:
    module = importlib.import_module(f"worldline.hosts.servers.{name}")
    found: type[ServerSupervisor] = getattr(module, name.title())
    return found


class ServerLauncher(Launcher):
    """Runs the server's setup first."""

    def __init__(
        self, name: str, server: Server, roles: Sequence[str], folders: Sequence[str], line: str
    ) -> None:
        require_platform(name, line)
        self.kind, self._folder = kind_of(server.kind), scratch.new_folder()
        children.when_dropped(self, partial(remove_tree, self._folder))
        try:
            words = self.kind.command_line(dict(server.options))
            read = self.kind.make_image(name, server, self._folder)
        except InputError as error:
            raise misuse(f"{name}: {error}", line) from None
        command = Command(tuple(words), (), "/", True, is_for_shell=True)  # So `$` stays as it is.
        env = {image.VARIABLE: os.fspath(self._folder)}
        super().__init__(self.kind.__module__, name, command, roles, folders, env)
        self.files |= read

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "image"}

    @cached_property
    def image(self) -> image.Image:
        return image.Image(self._folder)


class Database:
    """What `trace.state` shows of a server."""

    def __init__(self, ask: Callable[..., Any]) -> None:
        self._ask = ask

    def query(self, *arguments: Any, params: Any = None) -> Any:
        """PostgreSQL takes a statement and its parameters, and Redis the words of a command."""
        return self._ask(arguments if params is None else (*arguments, params))


class _Moment(NamedTuple):
    """The server after one input: as the first `count_sent` of these messages left it."""

    tick: int
    messages: list[bytes]
    count_sent: int
    is_gone: bool = False


class ServerHost(NativeHost):
    launcher: ServerLauncher

    def __init__(self, name: str, launcher: ServerLauncher, afresh: bool) -> None:
        super().__init__(name, launcher, afresh)
        self._moments, self._skew = [_Moment(-1, [], 0)], 0
        # The last query's channel, and its tick and moment. More queries may follow it there.
        self._asked: tuple[socket.socket, tuple[int, int]] | None = None
        self._last_write: tuple[int, Stream] | None = None  # Its tick and its connection.

    def handle(self, given: Input, emit: Emit) -> None:
        if isinstance(given, Start):
            self._skew = given.skew
            if not given.is_restart and follows_disk(given.points):
                emit(FindFiles(self.launcher.image.boot))
        elif isinstance(given, Receive) and self.launcher.kind.runs_sessions_at_once:
            self._note_overlap(given, emit)
        try:
            super().handle(given, emit)
        finally:
            tick, is_gone = given.clock - self._skew, isinstance(given, Crash) and given.is_final
            self._moments.append(_Moment(tick, self.sent, len(self.sent), is_gone))

    def _note_overlap(self, given: Receive, emit: Emit) -> None:
        if type(given.body) is Data:
            last, stream = self._last_write, (given.sender or "", given.body.subject)
            if last is not None and last[0] == given.clock and last[1] != stream:
                emit(Note(OVERLAP))
            self._last_write = (given.clock, stream)

    def crash(self, given: Crash) -> None:
        super().crash(replace(given, boot=self.launcher.image.left_out_of(given.boot)))

    def as_of(self, tick: int) -> Database:
        number = bisect_right(self._moments, max(tick, 0), key=lambda moment: moment.tick) - 1
        return Database(partial(self._query, tick, number))

    def _query(self, tick: int, number: int, arguments: tuple[Any, ...]) -> Any:
        _, messages, count, is_gone = self._moments[number]
        if is_gone:
            raise ValueError(
                f"{self.name} has gone down for good, so it answers no query. Give the fault a "
                f"restart_after=, or first ask trace.alive({self.name!r})."
            )
        if self._asked is None or self._asked[1] != (tick, number):
            self._stop_asking()
            self._asked = (self.open_channel(messages[:count]), (tick, number))
        with self.noticing_loss():
            children.send(self._asked[0], pack([QUERY, tick + self._skew, pickle.dumps(arguments)]))
            said = unpack(children.receive(self._asked[0])[0])[0]
        if not isinstance(said, bytes):
            said = pickle.dumps(ValueError(f"{self.name} did not repeat what it did in the world"))
        if isinstance(answer := pickle.loads(said), ValueError | InputError):
            self._stop_asking()
            raise answer
        return answer

    def _stop_asking(self) -> None:
        if self._asked is not None:
            self._asked[0].close()
        self._asked = None

    def release(self, unwinds: bool = True, unwinds_crashed: bool = True) -> None:
        self._stop_asking()
        super().release(unwinds, unwinds_crashed)
