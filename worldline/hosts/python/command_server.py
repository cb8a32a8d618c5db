"""The processes in which a command runs.

The first process has imported nothing of the program. For each start it forks one that runs the
program until all of its threads wait. That one is then kept, and forks a copy for each world that
starts the same way, so a program is imported and started once.
"""

from __future__ import annotations

import gc
import json
import os
import runpy
import signal
import socket
import string
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from worldline.api.commands import Command
from worldline.api.context import Port
from worldline.api.world import ProcessSpec
from worldline.hosts import children
from worldline.hosts.python.process import ProcessHost
from worldline.hosts.remote.codec import ProgramCodec, pack, unpack
from worldline.hosts.remote.far_side import FarSide
from worldline.hosts.remote.messages import DIED, KEEP, Request
from worldline.kernel.host import Finding, as_raised
from worldline.machine import access, ambient, audit, confinement, file_events, guard
from worldline.machine.native import raw_fork
from worldline.machine.patches import Machine
from worldline.model import scratch
from worldline.model.assumptions import SHARED_FILES
from worldline.model.effects import Note
from worldline.model.errors import Mistake, is_finding
from worldline.model.findings import EXITED
from worldline.model.sources import is_user_file

MAX_KEPT_STARTS = 4
_CODEC = ProgramCodec()
_PIPE_BYTES = 16_000  # Less than any pipe holds, so that a write never blocks.


class Program:
    """One life of the command."""

    def __init__(self, name: str, command: Command, roles: list[str], folders: list[str]) -> None:
        """`folders` are those of the scenario's in which it may write."""
        self._name, self._command, self._folders = name, command, folders
        self.has_shared_files = False  # Whether it has written there. A fork would not repeat that.
        spec, port = ProcessSpec(self._main, (), False, is_command=True), Port(name, True)
        disk_root = scratch.root() / "disk"  # The same in each of its lives.
        self.host = ProcessHost(spec, port, roles, disk_root=disk_root)
        self._far_side = FarSide(name, self.host)
        self._opened: list[str] = []

    def _main(self) -> None:
        folder = access.folder()
        os.environb.update(
            self.host.process.folder_variables()
        )  # For code in C, which reads the real ones.
        os.environ["WORLDLINE_FOLDER"] = os.fspath(folder)

        def expanded(text: str) -> str:
            return string.Template(text.replace("$$", "$$$$")).safe_substitute(os.environ)

        own = {"WORLDLINE_FOLDER": os.fspath(folder)}
        for name, value in self._command.env:
            os.environ[name] = string.Template(value.replace("$$", "$$$$")).safe_substitute(own)
        audit.listen(("open", "sqlite3.connect"), self._note_file)
        try:
            _run(self._command, [expanded(word) for word in self._command.python[2:]])
        except BaseException as error:
            if isinstance(error, SystemExit) and not error.code:
                return
            if not is_finding(error) or isinstance(error, AssertionError | Mistake):
                raise
            raised = as_raised(self._name, error)
            reason = (
                f"{self._name} exited with status 1: {raised.reason.removeprefix(self._name + ' ')}"
            )
            if isinstance(error, SystemExit):
                status = (
                    f"status {error.code}"
                    if isinstance(error.code, int)
                    else f"status 1: {error.code}"
                )
                reason = f"{self._name} exited with {status}"
            raise Finding(EXITED, reason, raised.lines) from None

    def _note_file(self, event: str, arguments: tuple[Any, ...]) -> None:
        if ambient.state.thread is not None and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]).removeprefix("file:"))
            if not (confinement.may_change(path) or path.startswith(("/dev/", "/proc/"))):
                self._opened.append(path)

    def confine(self) -> None:
        file_events.listen()
        guard.confine_network()
        root = os.fspath(scratch.root())
        guard.confine_files([root, *self._folders], root)

    def answer(self, request: Request) -> bytes:
        modules = len(sys.modules)
        signal.alarm(guard.MAX_SECONDS)
        with confinement.confining(self._folders):
            reply = self._far_side.reply_to(request)
        self.has_shared_files |= Note(SHARED_FILES) in reply.effects
        signal.alarm(0)
        opened, self._opened = self._opened, []
        loaded = list(sys.modules.values())[modules:] if len(sys.modules) > modules else ()
        opened += [
            file for module in loaded if (file := getattr(module, "__dict__", {}).get("__file__"))
        ]
        reply.files = [*filter(is_user_file, opened)]
        return pack(reply.encode(_CODEC))

    def serve(self, channel: socket.socket, first: bytes | None) -> None:
        """Answer one world, until it ends or asks for this copy to be kept."""
        try:
            if first is not None:
                children.send(channel, first)
            while (received := children.receive(channel))[0] != KEEP:
                children.send(channel, self.answer(Request.decode(unpack(received[0]), _CODEC)))
            control = socket.socket(fileno=received[1][0])
            if self.host.suspend():
                children.start(partial(self._keep, channel, control), raw_fork)
        finally:
            self.host.process.close_files()

    def _keep(self, channel: socket.socket, control: socket.socket) -> None:
        channel.close()
        children.send(control, b".")
        self.serve_copies((channel for _, channel in children.requests(control)), None)

    def serve_copies(self, channels: Iterable[socket.socket], first: bytes | None) -> None:
        """Fork one for each world. A library that one had to import is loaded for the next."""
        reader, writer = os.pipe()
        os.set_blocking(reader, False)

        def copy(channel: socket.socket) -> None:
            modules = len(sys.modules)
            self.host.resume()
            try:
                self.serve(channel, first)
            finally:
                if len(sys.modules) > modules:
                    names = " ".join(children.libraries_since(modules)).encode()
                    os.write(writer, names[:_PIPE_BYTES] + b" ")

        for channel in channels:
            with channel:
                _supervise(channel, partial(copy, channel), raw_fork)
            with suppress(BlockingIOError):
                children.load_ahead(os.read(reader, 2 * _PIPE_BYTES).decode().split())


def _run(command: Command, arguments: list[str]) -> None:
    """As Python starts a program: https://docs.python.org/3/using/cmdline.html#interface-options"""
    form, program = command.python[:2]
    sys.argv[:] = ["-c" if form == "code" else program, *arguments]
    if form == "file":
        sys.path.insert(0, os.path.dirname(os.path.realpath(program)))
        runpy.run_path(os.path.abspath(program), run_name="__main__")
    elif form == "module":
        sys.path.insert(0, os.getcwd())
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        sys.path.insert(0, "")
        exec(program, {"__name__": "__main__"})


def _supervise_alone(
    others: Iterable[socket.socket], channel: socket.socket, work: Callable[[], object]
) -> None:
    for other in others:
        other.close()
    _supervise(channel, work)


def _supervise(
    channel: socket.socket, work: Callable[[], object], fork: Callable[[], int] = os.fork
) -> None:
    death = children.supervise(work, fork)
    with suppress(OSError):
        if death is not None:
            children.send(channel, pack([DIED, *death]))
        channel.shutdown(socket.SHUT_WR)


def _start(
    program: Program, first: list[Request], channel: socket.socket, control: socket.socket
) -> None:
    """Run the program's start, tell the first process what it imported, and serve its copies."""
    modules = len(sys.modules)
    program.confine()
    gc.disable()  # A finalizer that ran at an odd moment could close a connection.
    reply = [*map(program.answer, first)][-1]  # After a crash, the Crash comes before the Start.
    is_plain = len(first) == 1 and not (first[0].answers or program.has_shared_files)
    is_kept = is_plain and program.host.suspend()
    children.send(control, pack([is_kept, children.libraries_since(modules)]))
    if not is_kept:
        return program.serve(channel, reply)
    program.serve_copies(
        chain([channel], (later for _, later in children.requests(control))), reply
    )


def main() -> None:
    name, command, roles, folders, parents_root = json.loads(sys.argv[1])
    scratch.nest_in(parents_root)
    scratch.root()
    try:
        _serve(children.control(), partial(Program, name, Command(*command), roles, folders))
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)  # Its own group. A copy may be in an endless loop.


def _serve(control: socket.socket, new_program: Callable[[], Program]) -> None:
    kept: dict[bytes, socket.socket] = {}
    unloaded: list[str] = []
    ambient.state.running = True
    with Machine(has_libraries=True).entered():
        for data, channel in children.requests(control):
            if data in kept:
                children.send(kept[data], b".", [channel.fileno()])
                continue
            children.load_ahead(unloaded)
            first = [Request.decode(each, _CODEC) for each in unpack(data)]
            program = new_program()
            ours, theirs = socket.socketpair()

            work = partial(_start, program, first, channel, theirs)
            children.start(
                partial(_supervise_alone, (control, ours, *kept.values()), channel, work)
            )
            theirs.close()
            is_kept, unloaded = False, []
            with suppress(EOFError):
                is_kept, unloaded = unpack(children.receive(ours)[0])
            if is_kept:
                kept[data] = ours
            if not is_kept or len(kept) > MAX_KEPT_STARTS:
                kept.pop(data, ours).close()
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
