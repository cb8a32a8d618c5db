"""A role whose state the kernel cannot see: it is in coroutine frames, or in another process."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from worldline.sim.context import Context


class Hosted(ABC):
    is_process = True  # Whether it has wake-ups of its own, and can be stuck at the end.

    @abstractmethod
    def on_finish(self, ctx: Context, quiet: bool) -> None:
        """The world is over. `quiet` says that nothing more was due."""

    @abstractmethod
    def visible(self) -> Any:
        """The plain data that invariants see in place of it."""

    @abstractmethod
    def release(self) -> None:
        """Let go of what it holds, after a crash or at the end."""


def visible(role: Any) -> Any:
    return role.visible() if isinstance(role, Hosted) else role


def is_process(role: Any) -> bool:
    return isinstance(role, Hosted) and role.is_process
