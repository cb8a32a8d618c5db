"""What an intervention does to a world. A fault gives these, and the kernel carries them out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from worldline.model.targets import Link
from worldline.model.values import Body

PAUSED, DOWN = "paused", "down"
PAUSE = "pause"
TERMINATE = "terminate"
# The kinds of fault that can stop a role in mid-handler.
HALTING = frozenset({"crash", "oom", PAUSE, TERMINATE})
OOM = "oom"
OUT_OF_MEMORY = 137  # In place of a signal's number: one process of a command is to be killed.
KILL, POWER = "kill", "power"  # How a process crashes,
RESET, END, SILENCE = "reset", "end", "silence"  # and what its peers then see.
BACK, FORWARD = "back", "forward"
# The kinds of fault for which a process does more than offer a point.
CLOCK_STEP, NEW_PID = "clockstep", "newpid"


class Aftermath(NamedTuple):
    """How one crash of a process goes."""

    how: str
    peers: str
    keeps: tuple[str, ...] | None = None  # The unsynced changes that outlast a power cut.


class Marking(NamedTuple):
    """A fault that the recipient's host carries out as it reads the message."""

    kind: str
    amount: int | None


JOINED = Marking("wake", 1)  # It is read once all of its tick's deliveries are in.

# On the message at the site


@dataclass(slots=True)
class Deliver:
    """Let it go on, perhaps with another body or a marking."""

    body: Body = None
    marking: Marking | None = None


@dataclass(slots=True)
class DeliverWithNext:
    """Have it read together with the next write, if that arrives on this tick."""


@dataclass(slots=True)
class Lose:
    pass


@dataclass(slots=True)
class Postpone:
    ticks: int


@dataclass(slots=True)
class Repeat:
    """Deliver a copy later, next after the original in the order of sending."""

    ticks: int


@dataclass(slots=True)
class Park:
    """Hold it back until a later message on its link has arrived."""


@dataclass(slots=True)
class Intercept:
    """Keep back this write and the rest of its stream, and deliver other bytes or none."""

    instead: bytes | None


@dataclass(slots=True)
class Answer:
    """Write to its stream on behalf of its recipient, and then close it."""

    data: bytes


# On roles and links


@dataclass(slots=True)
class CutLinks:
    links: tuple[Link, ...]
    schemas: tuple[str, ...]  # Empty for all.
    subject: str  # A glob. Empty for all.
    loses: bool  # If not, it holds their traffic.
    ticks: int


@dataclass(slots=True)
class Halt:
    """Pause a role, or take it down. One that goes down loses its memory as the step ends."""

    role: str
    status: str
    ticks: int | None  # None for good.


@dataclass(slots=True)
class KillOne:
    """Kill one process of a native command."""

    role: str


@dataclass(slots=True)
class Stop:
    """Send a role SIGTERM, and SIGKILL `grace` ticks later."""

    role: str
    grace: int
    restart_after: int | None


@dataclass(slots=True)
class StepClock:
    """Add to a role's wall clock. A plain role has no other."""

    role: str
    ticks: int


@dataclass(slots=True)
class SkewClock:
    role: str
    ticks: int


@dataclass(slots=True)
class SetSeed:
    role: str
    seed: int


@dataclass(slots=True)
class Inform:
    """Make a fact true, and hand it to a role ahead of this tick's other deliveries."""

    role: str
    body: Body


MessageAction = Deliver | DeliverWithNext | Lose | Postpone | Repeat | Park | Intercept | Answer
RoleAction = CutLinks | Halt | KillOne | Stop | StepClock | SkewClock | SetSeed | Inform
Action = MessageAction | RoleAction


READ_FILES = "read files"  # No fault, but among a process's points if an invariant reads its disk.


def follows_disk(points: frozenset[str]) -> bool:
    """Whether the kernel needs a process's files: to crash it, or to show them to an invariant."""
    return not points.isdisjoint(("crash", TERMINATE, READ_FILES))
