"""A command, from the kernel's side. It runs in processes of its own: see `command_server.py`."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import weakref
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from worldline.api.commands import Command
from worldline.hosts import children, pickling
from worldline.kernel.host import Finding, Host, Lost, Runaway
from worldline.kernel.kernel import Kernel
from worldline.kernel.systems import FIRST_BOOT, Boot
from worldline.machine.process import Ended
from worldline.model.errors import InputError
from worldline.model.events import Fields

KEEP = b"keep"  # Asks a copy to become the one that later copies are forked from.

Stored = tuple[dict[Any, bytes], Boot]  # The `ctx.disk` and the folder that it starts with.


class Request(NamedTuple):
    """One input. The same requests in the same order give the same replies."""

    given: Fields
    clock: int
    marking: Any
    points: tuple[str, ...]  # The kinds of fault that it offers points to.
    seed: int = 0
    struck: tuple[int, ...] = ()  # The kernel's answers to the reply's first points and choices.


class Reply(NamedTuple):
    effects: list[tuple[str, tuple[Any, ...]]]
    output: list[tuple[int, str]]
    files: tuple[str, ...]  # The user's source and data files that it has newly opened.
    problem: tuple[Any, ...] = ()  # What it raised: a word for the kind, and then its arguments.


def start_python(
    module: str, *arguments: str, **options: Any
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Run a module's `main` in a new interpreter. Gives the other end of `children.control()`."""
    ours, theirs = socket.socketpair()
    home = str(Path(__file__).parents[2])
    code = f"import sys; sys.path.append({home!r}); import {module} as m; sys.path.pop(); m.main()"
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", code, *arguments],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            **options,
        )
    return process, ours


class Launcher:
    """Starts the interpreter from which each world's copy of one command is forked."""

    def __init__(self, name: str, command: Command, roles: Sequence[str]) -> None:
        self.files: set[str] = set()
        process, self._control = start_python(
            "worldline.hosts.command_server",
            json.dumps([name, command, list(roles)]),
            cwd=command.cwd,
            # One hash seed gives its sets one order, in every process that runs this world.
            env=os.environ | {"PYTHONHASHSEED": "0"} | dict(command.env),
        )
        weakref.finalize(self, _stop, process, self._control, os.getpid())

    def connect(self, first: Request, stored: Stored) -> socket.socket:
        return new_channel(self._control, pickling.dumps((first, stored)))


def new_channel(control: socket.socket, data: bytes) -> socket.socket:
    ours, theirs = socket.socketpair()
    with theirs:
        children.send(control, data, [theirs.fileno()])
    return ours


def _stop(process: subprocess.Popen[bytes], control: socket.socket, owner: int) -> None:
    """Each of its processes ends when the one before it stops listening."""
    if os.getpid() == owner:
        control.shutdown(socket.SHUT_RDWR)
        control.close()
        process.kill()
        process.wait()


class DistantHost(Host):
    """Its role runs in another process, which its history of requests can bring back."""

    is_process = True

    def __init__(self, name: str, files: set[str]) -> None:
        self._name, self._files = name, files
        self._channel: socket.socket | None = None
        self._history: list[Any] = []
        self._output: list[tuple[int, str]] = []
        self._has_exited = False

    @abstractmethod
    def _ask(self, request: Request) -> Reply: ...

    def output(self) -> list[tuple[int, str]]:
        return self._output

    def suspend(self) -> bool:
        self.release()
        return True

    def handle(self, kernel: Kernel, given: Fields) -> None:
        clock = kernel.clock_of(self._name, kernel.now)
        points, seed = tuple(sorted(kernel.points)), kernel.seeds.get(self._name, 0)
        request = Request(given, clock, kernel.marking, points, seed)
        reply, done, answers = self._ask(request), 0, []
        while done < len(reply.effects):
            action, arguments = reply.effects[done]
            done += 1
            if action not in ("point", "choose"):
                self._carry_out(kernel, action, arguments)
                continue
            answers.append(int(getattr(kernel, action)(self._name, *arguments)))
            if answers[-1]:
                # It ran on as if nothing struck there, so it runs again from its start.
                request = request._replace(struck=tuple(answers))
                self.release()
                reply = self._ask(request)
        self._history.append(request)
        self._output += reply.output
        self._files.update(reply.files)
        if reply.problem:
            kind, *details = reply.problem
            raise {"finding": Finding, "refusal": InputError, "runaway": Runaway}[kind](*details)

    def _carry_out(self, kernel: Kernel, action: str, arguments: Sequence[Any]) -> None:
        self._has_exited |= action == "exit"
        if action == "note":
            kernel.note(arguments[0], self._name)
        else:
            getattr(kernel, action)(self._name, *arguments)


class CommandHost(DistantHost):
    def __init__(self, name: str, launcher: Launcher, bodies: Mapping[str, type]) -> None:
        """`bodies` has the scenario's own classes, which stand for the command's of those names."""
        super().__init__(name, launcher.files)
        self._launcher, self._bodies = launcher, bodies
        self._stored: Stored = ({}, FIRST_BOOT)
        self._kept: tuple[socket.socket, int] | None = None  # With how much history it has had.

    def _ask(self, request: Request) -> Reply:
        requests = [request]
        try:
            if self._channel is None and self._kept is not None:
                control, done = self._kept
                requests = [*self._history[done:], request]
                self._channel = new_channel(control, b".")
            elif self._channel is None:
                first, *requests = [*self._history, request]
                self._channel = self._launcher.connect(first, self._stored)
                reply = self._reply(self._channel)
            for each in requests:
                children.send(self._channel, pickling.dumps(each))
                reply = self._reply(self._channel)
        except (EOFError, ConnectionError):
            raise Lost(children.ProcessDied(f"the interpreter for {self._name} has gone")) from None
        return reply

    def _reply(self, channel: socket.socket) -> Reply:
        answer = pickling.loads(children.receive(channel)[0], known=self._bodies)
        if isinstance(answer, children.Death):
            raise Lost(answer.error(self._name))
        return answer  # type: ignore[no-any-return]

    def crashed(self, kernel: Kernel, role: str) -> Host:
        self.release()
        self._history, self._kept = [], None
        self._stored = (dict(kernel.disks.get(role, {})), kernel.boot(role))
        return self

    def visible(self) -> Ended:
        return Ended(self._has_exited, None)

    def suspend(self) -> bool:
        if self._channel is not None:
            control = new_channel(self._channel, KEEP)
            with suppress(EOFError):
                children.receive(control)
                self._kept = (control, len(self._history))
        return super().suspend()

    def release(self, unwinds: bool = True, unwinds_crashed: bool = True) -> None:
        """End its process. If it is given another input, it is brought back from its history."""
        if self._channel is not None:
            with self._channel, suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)
                while self._channel.recv(1 << 16):  # The next copy needs the same folder.
                    pass
            self._channel = None
