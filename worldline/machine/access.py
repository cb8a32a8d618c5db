"""`wl.context`, `wl.receive` and `wl.folder`: the calls that a process may make to its world."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from worldline.api.context import Context
from worldline.machine.ambient import state
from worldline.machine.patches import current
from worldline.machine.process import Process
from worldline.model.errors import PYTHON_HOST_ONLY, misuse


def _process(what: str) -> Process:
    process = current()
    if process is None:
        os.access(
            f"{PYTHON_HOST_ONLY}{what}", os.F_OK
        )  # If this is a native command, it ends here.
        raise misuse(f"wl.{what}() works only inside a process or a command.")
    return process


class _Tracked(Context):
    """Scans the folder before each output, so that a crash just after it finds the right files."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        if name in ("send", "decide", "disk") and (thread := state.thread) is not None:
            thread.process.signals.offer_sigterm(thread)
            thread.process.prepare_for_crash()
        return super().__getattribute__(name)


def context() -> Context:
    """This process's `ctx`: to decide, to send to a plain role, or to use the disk."""
    process = _process("context")
    return _Tracked(process.port) if process.may_crash else process.ctx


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
    return _process("folder").disk().path
