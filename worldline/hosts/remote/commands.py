"""What the two hosts of a command have in common: a launcher, and a channel for each life."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from worldline.api.commands import Command
from worldline.hosts import children
from worldline.hosts.remote.codec import Codec, pack, unpack
from worldline.hosts.remote.host import RemoteHost
from worldline.hosts.remote.messages import DIED, Reply, Request
from worldline.kernel.host import Lost
from worldline.machine.process import Ended
from worldline.model import schemas, scratch
from worldline.model.effects import Effect, Emit, Exit
from worldline.model.inputs import Crash, Input, Start


class Launcher:
    """Starts the interpreter that answers for one command in every world: see `cache_server.py`.

    Another interpreter can borrow it, given its descriptor and a pickle of it. A borrower gets only
    the replies that are known. If it needs another, its channel is closed.
    """

    is_borrowed = False

    def __init__(
        self,
        server: str,
        name: str,
        command: Command,
        roles: Sequence[str],
        folders: Sequence[str],
        env: dict[str, str],
    ) -> None:
        """`server` is the module that the interpreter runs, and `env` is added to its own."""
        self.files: set[str] = set()  # The user's files that the command has opened.
        setting = json.dumps([name, command, roles, folders, os.fspath(scratch.root())])
        process, self.control = children.start_python(
            server, setting, cwd=command.cwd, env=os.environ | env
        )
        children.when_dropped(self, partial(_stop, process, self.control))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"control": self.control.fileno(), "is_borrowed": True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, control=socket.socket(fileno=os.dup(state["control"])))


def _stop(process: subprocess.Popen[bytes], control: socket.socket) -> None:
    control.shutdown(socket.SHUT_RDWR)
    control.close()
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class RemoteCommand(RemoteHost):
    def __init__(self, name: str, launcher: Launcher, codec: Codec, afresh: bool) -> None:
        """With `afresh`, it uses no snapshot and no reply of an earlier world's."""
        super().__init__(name)
        self.launcher, self.codec, self._afresh = launcher, codec, afresh
        self.channel: socket.socket | None = None
        self.sent: list[bytes] = []  # The messages of this life. They undo a release.
        self._has_exited = False

    def crash(self, given: Crash) -> None:
        """The next life starts from this, in a process of its own."""
        self.sent = [pack(Request(given).encode(self.codec))]

    def handle(self, given: Input, emit: Emit) -> None:
        if isinstance(given, Crash):
            self.release()
            return self.crash(given)
        self._has_exited &= not isinstance(given, Start)

        def noting_exit(effect: Effect) -> int:
            self._has_exited |= isinstance(effect, Exit)
            return emit(effect)

        super().handle(given, noting_exit)

    def ask(self, request: Request) -> Reply:
        return self._say(request.encode(self.codec))

    def answer(self, answer: int) -> Reply:
        return self._say(answer)

    def ask_again(self, request: Request) -> Reply:
        self.release()
        self.sent.pop()
        return self.ask(request)

    def open_channel(self, earlier: Sequence[bytes], afresh: bool = False) -> socket.socket:
        channel = children.new_channel(self.launcher.control, b"")  # One write, as others share it.
        children.send(channel, pack([afresh, self.launcher.is_borrowed, earlier]))
        return channel

    @contextmanager
    def noticing_loss(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            raise Lost(children.ProcessDied(f"the interpreter for {self.name} has gone")) from None

    def _say(self, said: object) -> Reply:
        with self.noticing_loss():
            self.channel = self.channel or self.open_channel(self.sent, self._afresh)
            self.sent.append(pack(said))
            children.send(self.channel, self.sent[-1])
            message = unpack(children.receive(self.channel)[0])
        if message[0] == DIED:
            raise Lost(children.Death(*message[1:]).error(self.name))
        reply = Reply.decode(message, self.codec)
        if reply.files:
            self.launcher.files.update(reply.files)
            schemas.note_command_files(reply.files)
        return reply

    def visible(self) -> Ended:
        return Ended(self._has_exited, None)

    def release(self, unwinds: bool = True, unwinds_crashed: bool = True) -> None:
        """End its life, and wait until the cache has seen that."""
        if self.channel is not None:
            with self.channel, suppress(OSError):
                self.channel.shutdown(socket.SHUT_WR)
                while self.channel.recv(1 << 16):
                    pass
            self.channel = None
