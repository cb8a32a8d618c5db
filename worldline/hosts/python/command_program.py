"""Runs a command's program as a process of the simulated machine, in this interpreter."""

from __future__ import annotations

import os
import runpy
import string
import sys
from pathlib import Path
from typing import Any

from worldline.api.commands import Command
from worldline.api.context import Port
from worldline.api.world import ProcessSpec
from worldline.hosts import children
from worldline.hosts.python.process import ProcessHost
from worldline.hosts.remote.far_side import FarSide
from worldline.hosts.remote.messages import Reply, Request, Setting
from worldline.kernel.host import Finding, as_raised
from worldline.machine import access, ambient, audit, confinement
from worldline.model.errors import Mistake, is_finding
from worldline.model.findings import EXITED
from worldline.model.sources import is_user_file


class CommandProgram:
    def __init__(self, setting: Setting, disk_root: Path) -> None:
        name, self._command, roles, self._folders = setting
        spec, port = ProcessSpec(self._main, (), False, is_command=True), Port(name, True)
        self._name, self.host = name, ProcessHost(spec, port, roles, disk_root=disk_root)
        self._far_side = FarSide(name, self.host)
        self._opened: list[str] = []

    def _main(self) -> None:
        folder = access.folder()
        os.environb.update(self.host.process.folder_variables())  # Code in C reads the real ones.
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

    def reply_to(self, request: Request) -> Reply:
        modules = len(sys.modules)
        with confinement.confining(self._folders):
            reply = self._far_side.reply_to(request)
        loaded = (getattr(module, "__dict__", {}) for _, module in children.modules_since(modules))
        self._opened += [file for names in loaded if (file := names.get("__file__"))]
        reply.files, self._opened = [*filter(is_user_file, self._opened)], []
        return reply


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
