"""A command, from its own side.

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
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from worldline.api.commands import Command
from worldline.api.world import ProcessSpec
from worldline.hosts import children, pickling
from worldline.hosts.answering import Answerer
from worldline.hosts.command import KEEP, Request, Stored
from worldline.kernel.host import Finding, as_raised
from worldline.machine import access, ambient, findings, guard
from worldline.machine.native import raw_fork
from worldline.machine.threads import unsupported
from worldline.machine.virtual import Machine
from worldline.model.errors import is_finding
from worldline.model.sources import is_user_file

MAX_KEPT_STARTS = 4
_PIPE_BYTES = 16_000  # Less than any pipe holds, so that a write never blocks.
_WRITES = os.O_WRONLY | os.O_RDWR


class Program:
    """One life of the command."""

    def __init__(self, name: str, command: Command, roles: list[str], stored: Stored) -> None:
        self._name, self._command = name, command
        spec = ProcessSpec(self._main, (), False, is_command=True)
        self._answerer = Answerer(name, spec, roles, stored[1])
        self._answerer.port.stored, self.host = stored[0], self._answerer.host
        self._root = ""  # The folder that holds all that it may write.
        self._opened: list[str] = []

    def _main(self) -> None:
        folder = access.folder()
        self._root = f"{folder.parent}{os.sep}"
        tempfile.tempdir = os.environ["TMPDIR"] = os.fspath(folder.with_name("tmp"))
        os.mkdir(tempfile.tempdir)
        os.environ["WORLDLINE_FOLDER"] = os.fspath(folder)

        def expanded(text: str) -> str:
            return string.Template(text.replace("$$", "$$$$")).safe_substitute(os.environ)

        own = {"WORLDLINE_FOLDER": os.fspath(folder)}
        for name, value in self._command.env:
            os.environ[name] = string.Template(value.replace("$$", "$$$$")).safe_substitute(own)
        sys.addaudithook(self._audit)
        try:
            _run(self._command, [expanded(word) for word in self._command.arguments])
        except BaseException as error:
            if isinstance(error, SystemExit) and not error.code:
                return
            if not is_finding(error) or isinstance(error, AssertionError):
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
            raise Finding(findings.EXITED, reason, raised.lines) from None

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """A file outside its folder would carry state from one world to the next."""
        if event not in ("open", "sqlite3.connect") or isinstance(arguments[0], int):
            return
        name = os.fsdecode(arguments[0])
        writes = (
            arguments[2] & _WRITES
            if event == "open"
            else "memory" not in name and "mode=ro" not in name
        )
        path = os.path.abspath(name.removeprefix("file:"))
        if (
            ambient.state.thread is None
            or not name
            or path.startswith((self._root, "/dev/", "/proc/"))
        ):
            return
        if writes and "__pycache__" not in path:
            what = f"writing to {name}, outside the command's own folder,"
            raise unsupported(what, "Give it a path under $WORLDLINE_FOLDER, in its line or env=")
        self._opened.append(path)

    def answer(self, request: Request) -> bytes:
        modules = len(sys.modules)
        signal.alarm(guard.MAX_SECONDS)
        reply = self._answerer.answer(request)
        signal.alarm(0)
        opened, self._opened = self._opened, []
        loaded = list(sys.modules.values())[modules:] if len(sys.modules) > modules else ()
        opened += [
            file for module in loaded if (file := getattr(module, "__dict__", {}).get("__file__"))
        ]
        files = tuple(filter(is_user_file, opened))
        return pickling.dumps(reply._replace(files=files))

    def serve(self, channel: socket.socket, first: bytes | None) -> None:
        """Answer one world, until it ends or asks for this copy to be kept."""
        try:
            if first is not None:
                children.send(channel, first)
            while (received := children.receive(channel))[0] != KEEP:
                children.send(channel, self.answer(pickling.loads(received[0])))
            control = socket.socket(fileno=received[1][0])
            if self.host.suspend():
                children.start(partial(self._keep, channel, control), raw_fork)
        finally:
            self.host.role.close_files()

    def _keep(self, channel: socket.socket, control: socket.socket) -> None:
        channel.close()
        children.send(control, b".")
        self.serve_copies((channel for _, channel in _requests(control)), None)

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
    form, program = command.form, command.program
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


def _requests(control: socket.socket) -> Iterator[tuple[bytes, socket.socket]]:
    with suppress(EOFError):
        while True:
            data, [descriptor] = children.receive(control)
            with socket.socket(fileno=descriptor) as channel:
                yield data, channel


def _supervise_alone(others: tuple[Any, ...], channel: Any, work: Any) -> None:
    for other in others:
        other.close()
    _supervise(channel, work)


def _supervise(channel: socket.socket, work: Any, fork: Any = os.fork) -> None:
    death = children.supervise(work, fork)
    with suppress(OSError):
        if death is not None:
            children.send(channel, pickling.dumps(death))
        channel.shutdown(socket.SHUT_WR)


def _start(
    program: Program, first: Request, channel: socket.socket, control: socket.socket
) -> None:
    """Run the program's start, tell the first process what it imported, and serve its copies."""
    modules = len(sys.modules)
    guard.confine()
    gc.disable()  # A finalizer that ran at an odd moment could close a connection.
    reply = program.answer(first)
    is_kept = first.given[0] == "start" and not first.struck and program.host.suspend()
    children.send(control, pickling.dumps((is_kept, children.libraries_since(modules))))
    if not is_kept:
        return program.serve(channel, reply)
    program.serve_copies(chain([channel], (later for _, later in _requests(control))), reply)


def main() -> None:
    name, command, roles = json.loads(sys.argv[1])
    control = children.control()
    kept: dict[bytes, socket.socket] = {}
    unloaded: list[str] = []
    ambient.state.running = True
    with Machine(has_libraries=True).entered():
        for data, channel in _requests(control):
            if data in kept:
                children.send(kept[data], b".", [channel.fileno()])
                continue
            children.load_ahead(unloaded)
            first, stored = pickling.loads(data)
            program = Program(name, Command(*command), roles, stored)
            ours, theirs = socket.socketpair()

            work = partial(_start, program, first, channel, theirs)
            children.start(
                partial(_supervise_alone, (control, ours, *kept.values()), channel, work)
            )
            theirs.close()
            is_kept, unloaded = False, []
            with suppress(EOFError):
                is_kept, unloaded = pickling.loads(children.receive(ours)[0])
            kept.update({data: ours} if is_kept else {})
            if not is_kept or len(kept) > MAX_KEPT_STARTS:
                kept.pop(data, ours).close()
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
