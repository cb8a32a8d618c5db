"""What the kernel gives a host, one at a time. Each `clock` is the role's own.

Nothing changes one after it is made. They are not frozen, since that takes three times as long,
and the commonest is a tuple, which `build` makes quicker still.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from worldline.model.actions import Marking
from worldline.model.file_trees import Boot
from worldline.model.values import Body, Value

UPTIME = "uptime"  # A process notes this when it reads the monotonic clock.
BACKGROUND = "background"  # The name of the `Timeout` that a `WakeLater` asks for.


@dataclass(slots=True)
class Start:
    clock: int
    is_restart: bool
    skew: int  # How far its clock is from the world's, as it starts.
    seed: int  # 0, unless the role was reseeded.
    points: frozenset[str]  # The kinds of fault that may strike, to which it offers its points.
    booted: int | None = None  # What its clock read as it came back from its last power cut.
    is_service: bool = False  # Whether it is started again when it exits.
    tolerated: frozenset[str] = frozenset()  # The findings that it runs on past.


class Receive(NamedTuple):
    clock: int
    sender: str | None  # None for an observation.
    body: Body
    sent_at: int
    marking: Marking | None


@dataclass(slots=True)
class Arrive:
    """A packet for a paused process. Its operating system takes it, and no thread runs."""

    clock: int
    sender: str
    body: Body


@dataclass(slots=True)
class Timeout:
    clock: int
    name: str


@dataclass(slots=True)
class Resume:
    """A pause is over. A plain role hears so only if the pause stopped its handler."""

    clock: int


@dataclass(slots=True)
class Interrupt:
    """A signal for a process. At SIGKILL it only says what had gone wrong, and runs no code."""

    clock: int
    number: int  # 0 if it has had this one already, as the answer to an output.


@dataclass(slots=True)
class Finish:
    """A process's last input, at which it says whether it is stuck."""

    clock: int
    is_quiet: bool  # Whether nothing more was due.


@dataclass(slots=True)
class Crash:
    """The role loses its memory. This is all that it will have if it restarts."""

    clock: int
    stored: dict[Value, bytes]  # Its `ctx.disk`.
    boot: Boot
    is_final: bool = False  # Whether it will never be started again.


Input = Start | Receive | Arrive | Timeout | Interrupt | Resume | Finish | Crash
