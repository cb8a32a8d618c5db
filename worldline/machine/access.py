"""What a process may ask of the world. Code that is shipped needs none of it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from worldline.kernel.context import Context
from worldline.machine import tracking
from worldline.machine.ambient import outside
from worldline.machine.files import Folder
from worldline.machine.process import Process
from worldline.machine.virtual import current
from worldline.model.errors import misuse


def _process(what: str) -> Process:
    process = current()
    if process is None:
        raise misuse(f"wl.{what}() works only inside a process or a command.")
    return process


class _Tracked(Context):
    """A crash just after one of its outputs must find the folder as it then was."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        if name in ("send", "decide", "disk") and (tracker := tracking.current()) is not None:
            tracker.look()
        return super().__getattribute__(name)


def context() -> Context:
    """This process's `ctx`: to decide, to send to a plain role, or to use the disk."""
    process = _process("context")
    return _Tracked(process.ctx._port) if process.may_crash else process.ctx


async def receive() -> tuple[Any, Any]:
    """The next (sender, body) from a plain role, or from `world.observe`."""
    process = _process("receive")
    process.receiving += 1
    try:
        return await process.inbox().get()
    finally:
        process.receiving -= 1


def folder() -> Path:
    """A folder for this process's files. A power cut may lose what `os.fsync` had not saved."""
    process = _process("folder")
    if process.folder is None:
        with outside():
            process.folder = Folder(process.boot.tree)
            process.tracker = tracking.Tracker(process) if process.may_crash else None
    return process.folder.path
