"""Keeps track of each task that may hold an error, and of each error that was asked for."""

from __future__ import annotations

import asyncio
import concurrent.futures
import sys
from typing import Any

from worldline.machine.ambient import state
from worldline.machine.loop import TickLoop
from worldline.machine.native import Attributes, Change, Constructor
from worldline.model.sources import is_user_file

_real_exception = concurrent.futures.Future.exception
_real_init = asyncio.Task.__init__
_asked_for: dict[int, BaseException] = {}


def was_asked_for(error: BaseException) -> bool:
    return id(error) in _asked_for


def _exception(future: Any, timeout: float | None = None) -> BaseException | None:
    """A library that asks may only log the error, as a server does."""
    error = _real_exception(future, timeout)
    if isinstance(error, AssertionError) and is_user_file(sys._getframe(1).f_code.co_filename):
        _asked_for[id(error)] = error
    return error


def _init_task(task: Any, *args: Any, **options: Any) -> None:
    """List a task with its loop, whether that made it, or a factory, or `Task()` itself."""
    loop = options.get("loop") or (state.thread and asyncio.get_event_loop())
    if not isinstance(loop, TickLoop):
        return _real_init(task, *args, **options)
    if options.get("name") is None:
        options["name"] = f"Task-{len(loop.tasks) + 1}"
    loop.tasks.append(task)  # An eager task takes its first step in `__init__`.
    try:
        _real_init(task, *args, **options)
    except TypeError:
        loop.tasks.remove(task)
        raise


class _Forget:
    def apply(self) -> None:
        pass

    def undo(self) -> None:
        _asked_for.clear()


def changes() -> list[Change]:
    return [
        Attributes(concurrent.futures.Future, exception=_exception),
        Constructor(asyncio.Task, _init_task),
        _Forget(),
    ]
