"""The host of a native command. Its supervisor runs in another process: see `server.py`."""

from __future__ import annotations

import itertools
import os
import platform
import sys
import time
from collections.abc import Sequence

from worldline.api.commands import Command
from worldline.hosts import children
from worldline.hosts.remote.codec import Codec, pack
from worldline.hosts.remote.commands import Launcher, RemoteCommand
from worldline.hosts.remote.messages import Reply, Request
from worldline.model.errors import misuse
from worldline.model.inputs import Crash

_CODEC = Codec()
_numbers = itertools.count()


def native_launcher(
    name: str, command: Command, roles: Sequence[str], folders: Sequence[str], line: str
) -> Launcher:
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise misuse(
            f"{name} needs the supervisor, which runs only on Linux for x86-64. Use a machine or "
            "a container of that kind.",
            line,
        )
    return Launcher("worldline.hosts.native.server", name, command, roles, folders, {})


class NativeHost(RemoteCommand):
    is_native = True

    def __init__(self, name: str, launcher: Launcher) -> None:
        super().__init__(name, launcher, _CODEC)
        # Its disk's name. A link on the disk may hold that, so all of its lives have the same one.
        self._folder = f"{os.getpid()}-{time.monotonic_ns()}-{next(_numbers)}"
        self._crash: Request | None = None

    def crash(self, given: Crash) -> None:
        self._crash = Request(given)

    def exchange(self, request: Request) -> Reply:
        if self.channel is None:
            self.channel = children.new_channel(self.launcher.control, self._folder.encode())
            if self._crash is not None:
                self._say(self._crash.encode(_CODEC))
        return self._say(request.encode(_CODEC))

    def answer(self, answer: int) -> Reply:
        with self.noticing_loss():
            return self._say(answer)

    def _say(self, message: object) -> Reply:
        assert self.channel is not None
        children.send(self.channel, pack(message))
        return self.next_reply(self.channel)

    def suspend(self) -> bool:
        return False
