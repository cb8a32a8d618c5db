"""The host of a command. The program itself runs in other processes: see `command_server.py`."""

from __future__ import annotations

import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress

from worldline.api.commands import Command
from worldline.hosts import children
from worldline.hosts.remote.codec import Codec, pack
from worldline.hosts.remote.commands import Launcher, RemoteCommand
from worldline.hosts.remote.messages import KEEP, Reply, Request
from worldline.model.actions import PAUSE
from worldline.model.assumptions import SHARED_FILES
from worldline.model.effects import Note
from worldline.model.errors import REAL_FILE, Mistake
from worldline.model.inputs import Crash, Start


def python_launcher(
    name: str, command: Command, roles: Sequence[str], folders: Sequence[str]
) -> Launcher:
    # One hash seed gives its sets one order, in every process that runs this world.
    env = {"PYTHONHASHSEED": "0"} | dict(command.env) | {"PYTHONOPTIMIZE": ""}
    return Launcher("worldline.hosts.python.command_server", name, command, roles, folders, env)


class CommandHost(RemoteCommand):
    """If it is given an input after it was released, it is brought back from its history."""

    def __init__(self, name: str, launcher: Launcher, bodies: Mapping[str, type]) -> None:
        """`bodies` has the scenario's own classes, which stand for the command's of those names."""
        super().__init__(name, launcher, Codec(bodies))
        self._kept: tuple[socket.socket, int] | None = None  # A copy, and how many inputs it had.
        self._may_pause = False
        self._has_shared_files = False  # Whether it has written in a folder of the scenario's.

    def crash(self, given: Crash) -> None:
        self.history, self._kept, self._has_shared_files = [Request(given)], None, False

    def ask(self, request: Request) -> Reply:
        if isinstance(request.given, Start):  # After a crash, nothing shows that it ran on.
            self._may_pause = PAUSE in request.given.points
        reply = super().ask(request)
        self._has_shared_files |= Note(SHARED_FILES) in reply.effects
        return reply

    def can_stop(self) -> bool:
        return self._may_pause and not self._has_shared_files

    def ask_again(self, request: Request) -> Reply:
        if self._has_shared_files:
            reason = (
                f"{self.name} wrote in a folder of the scenario's, and must then be run again for "
                "this fault or choice. Give it a path under $WORLDLINE_FOLDER instead."
            )
            raise Mistake(REAL_FILE, reason)
        return super().ask_again(request)

    def exchange(self, request: Request) -> Reply:
        requests = [request]
        if self.channel is None and self._kept is not None:
            control, done = self._kept
            requests = [*self.history[done:], request]
            self.channel = children.new_channel(control, b".")
        elif self.channel is None:
            requests = [*self.history, request]
            count = 1 + next(n for n, each in enumerate(requests) if isinstance(each.given, Start))
            first = pack([each.encode(self.codec) for each in requests[:count]])
            self.channel, requests = (
                children.new_channel(self.launcher.control, first),
                requests[count:],
            )
            reply = self.next_reply(self.channel)
        for each in requests:
            children.send(self.channel, pack(each.encode(self.codec)))
            reply = self.next_reply(self.channel)
        return reply

    def suspend(self) -> bool:
        if self.channel is not None:
            control = children.new_channel(self.channel, KEEP)
            with suppress(EOFError):
                children.receive(control)
                self._kept = (control, len(self.history))
        return super().suspend()
