"""The host of a native command. Its supervisor runs in another process: see `server.py`."""

from __future__ import annotations

import os
import platform
import socket
import sys
from collections.abc import Sequence
from typing import Any

from worldline.api.commands import Command
from worldline.hosts import children
from worldline.hosts.remote.codec import Codec, pack
from worldline.hosts.remote.commands import Launcher, RemoteCommand
from worldline.hosts.remote.messages import Reply, Request
from worldline.model.effects import Emit
from worldline.model.errors import misuse
from worldline.model.inputs import Crash, Finish, Input

_CODEC = Codec()


def require_platform(name: str, line: str) -> None:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise misuse(
            f"{name} needs the supervisor, which runs only on Linux for x86-64. Use a machine or "
            "a container of that kind.",
            line,
        )


class NativeLauncher(Launcher):
    """Another interpreter can borrow it, given its descriptor and a pickle of it.

    A borrower gets only the replies that are known. If it needs another, its channel is closed.
    """

    is_borrowed = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"control": self.control.fileno(), "is_borrowed": True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, control=socket.socket(fileno=os.dup(state["control"])))


def native_launcher(
    name: str, command: Command, roles: Sequence[str], folders: Sequence[str], line: str
) -> NativeLauncher:
    require_platform(name, line)
    return NativeLauncher("worldline.hosts.native.server", name, command, roles, folders, {})


class NativeHost(RemoteCommand):
    is_native = True
    launcher: NativeLauncher

    def __init__(self, name: str, launcher: NativeLauncher, afresh: bool) -> None:
        """With `afresh`, it uses no snapshot and no reply of an earlier world's."""
        super().__init__(name, launcher, _CODEC)
        self._afresh = afresh
        # The messages of this life. They bring it back after a release.
        self.sent: list[bytes] = []

    def handle(self, given: Input, emit: Emit) -> None:
        if not isinstance(given, Finish):  # It never says that it is stuck.
            super().handle(given, emit)

    def crash(self, given: Crash) -> None:
        self.sent = [pack(Request(given).encode(_CODEC))]

    def exchange(self, request: Request) -> Reply:
        return self._say(request.encode(_CODEC))

    def answer(self, answer: int) -> Reply:
        with self.noticing_loss():
            return self._say(answer)

    def open_channel(self, earlier: Sequence[bytes], afresh: bool = False) -> socket.socket:
        channel = children.new_channel(self.launcher.control, b"")  # One write, as others share it.
        children.send(channel, pack([afresh, self.launcher.is_borrowed, earlier]))
        return channel

    def _say(self, message: object) -> Reply:
        self.channel = self.channel or self.open_channel(self.sent, self._afresh)
        self.sent.append(pack(message))
        children.send(self.channel, self.sent[-1])
        return self.next_reply(self.channel)
