"""The host of a command. The program itself runs in other processes: see `lives.py`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from worldline.api.commands import Command
from worldline.hosts.remote.codec import Codec
from worldline.hosts.remote.commands import Launcher, RemoteCommand
from worldline.hosts.remote.messages import Reply, Request
from worldline.machine import tls_randomness
from worldline.model.actions import PAUSE
from worldline.model.assumptions import SHARED_FILES
from worldline.model.effects import Note
from worldline.model.errors import REAL_FILE, UNREPEATABLE, Mistake
from worldline.model.inputs import Crash, Start


def python_launcher(
    name: str, command: Command, roles: Sequence[str], folders: Sequence[str]
) -> Launcher:
    # One hash seed gives its sets one order, in every process that runs this world.
    env = {"PYTHONHASHSEED": "0"} | dict(command.env) | {"PYTHONOPTIMIZE": ""}
    return Launcher("worldline.hosts.python.lives", name, command, roles, folders, env)


class CommandHost(RemoteCommand):
    def __init__(
        self, name: str, launcher: Launcher, bodies: Mapping[str, type], afresh: bool
    ) -> None:
        """`bodies` has the scenario's own classes, which stand for the command's of those names."""
        super().__init__(name, launcher, Codec(bodies), afresh)
        self._may_pause = False
        self._has_shared_files = False  # Whether it has written in a folder of the scenario's.
        self._can_repeat = True  # Whether running it again would give the same ciphertext.

    def crash(self, given: Crash) -> None:
        super().crash(given)
        self._has_shared_files, self._can_repeat = False, True

    def ask(self, request: Request) -> Reply:
        if isinstance(request.given, Start):  # After a crash, nothing shows that it ran on.
            self._may_pause = PAUSE in request.given.points
        reply = super().ask(request)
        self._has_shared_files |= Note(SHARED_FILES) in reply.effects
        self._can_repeat &= tls_randomness.can_repeat(reply.effects)
        return reply

    def suspend(self) -> bool:
        return self._can_repeat and super().suspend()

    def can_stop(self) -> bool:
        return self._may_pause and self._can_repeat and not self._has_shared_files

    def ask_again(self, request: Request) -> Reply:
        if self._has_shared_files:
            reason = (
                f"{self.name} wrote in a folder of the scenario's, and must then be run again for "
                "this fault or choice. Give it a path under $WORLDLINE_FOLDER instead."
            )
            raise Mistake(REAL_FILE, reason)
        if not self._can_repeat:
            reason = (
                f"{self.name} used TLS, and must be run again for this fault or choice. That takes "
                "a Python whose OpenSSL is a shared library, such as Debian's or conda-forge's."
            )
            raise Mistake(UNREPEATABLE, reason)
        return super().ask_again(request)
