"""What stands behind a role. The kernel gives it one input at a time, and it calls back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from worldline.model.errors import Abandon, origin, summary, user_traceback
from worldline.model.events import Fields, Raised

ROLE_RAISED = "role.raised"
LINE = "line"  # A kind of point that no fault strikes. It names the line of the send that follows.
FINISH = "finish"  # The kind of a process's last input. Its detail says if nothing more was due.


class Runaway(Abandon):
    """Ends a world that will not stop."""


class Lost(Abandon):
    """The process behind a host has died. Its argument is the error to raise outside the world."""


class Finding(Exception):
    """Raised by a host to fail the world under a name of its own."""

    def __init__(self, name: str, reason: str, lines: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.raised = Raised(name, reason, tuple(lines))


def as_raised(role: str, error: BaseException, name: str = ROLE_RAISED) -> Raised:
    if isinstance(error, Finding):
        return error.raised
    where = f" at {line}" if (line := origin(error)) else ""
    return Raised(name, f"{role} raised {summary(error)}{where}", tuple(user_traceback(error)))


class Host(ABC):
    __slots__ = ()

    is_process = False  # Whether it has wake-ups of its own, and can be stuck at the end.
    doubt: str | None = None  # Why its world cannot pass.

    @abstractmethod
    def handle(self, kernel: Any, given: Fields) -> None:
        """Take a start, a restart, a receipt or a timer, and pass each effect to the kernel."""

    @abstractmethod
    def crashed(self, kernel: Any, role: str) -> Host:
        """The host of the same role once it has lost its memory."""

    def visible(self) -> Any:
        """What `trace.state` shows."""
        return None

    def as_of(self, tick: int) -> Any:
        """What `trace.state` shows at any tick, if it can say without a replay of the world."""
        return None

    def output(self) -> list[tuple[int, str]]:
        """The lines that it printed or logged, each with its tick."""
        return []

    def suspend(self) -> bool:
        """Let go of what a fork of this process would not copy. False if it cannot."""
        return True

    def resume(self) -> None:  # noqa: B027
        """Take that up again, in a fork."""

    def release(self, unwinds: bool = True, unwinds_crashed: bool = True) -> None:  # noqa: B027
        """Let go of what it holds at the end of the world. To unwind runs `finally` blocks."""
