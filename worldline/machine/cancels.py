"""Offers the Cancel fault a site at each moment when a task can be cancelled."""

from __future__ import annotations

from collections import Counter
from typing import Any, Protocol

from worldline.machine.findings import task_frames
from worldline.model.sources import is_user_file


class Owner(Protocol):
    is_exiting: bool

    def point(self, kind: str, name: str) -> bool: ...


class Cancels:
    def __init__(self, process: Owner) -> None:
        self._process = process
        self._names: dict[Any, str | None] = {}
        self._counts: Counter[str] = Counter()
        self._waiting: dict[Any, None] = {}  # Tasks that wait for something from another task.

    def before_step(self, task: Any) -> None:
        self._waiting.pop(task, None)
        if task not in self._names:
            self._names[task] = self._name(task)
            self._offer(task, " starting")
        elif task._fut_waiter is not None and task._fut_waiter.done():
            self._offer(task, " waking")
        if self._names[task]:
            for other in list(self._waiting):
                if other.get_loop() is task.get_loop() and not other._fut_waiter.done():
                    self._offer(other, " waiting")

    def after_step(self, task: Any) -> None:
        if self._names[task] and not task.done():
            self._offer(task, " again" if task.cancelling() else "")
            frames = task_frames(task)
            if task._fut_waiter is not None and frames and frames[0].f_code.co_name != "sleep":
                self._waiting[task] = None

    def _offer(self, task: Any, moment: str) -> None:
        name = self._names[task]
        if name and not (task.done() or self._process.is_exiting):
            if self._process.point("cancel", name + moment):
                task.cancel()

    def _name(self, task: Any) -> str | None:
        """The task's name in a schedule. None for `main` and for a library's inner tasks."""
        code = getattr(task.get_coro(), "cr_code", None)
        name = task.get_name()
        if name.startswith("Task-"):
            if code is None or not is_user_file(code.co_filename):
                return None
            name = code.co_name
        self._counts[name] += 1
        return None if task is task.get_loop().tasks[0] else f"{name}#{self._counts[name]}"
