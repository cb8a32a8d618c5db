"""What can fall due. Within a tick, entries run in order of `rank`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from worldline.model.interventions import Intervention
from worldline.model.values import Token

# A rank is one of these phases, plus a number that grows as entries are scheduled.
# DELIVERIES is 0, because small ints are the quickest to compare.
FAULTS, STARTS, INJECTED, DELIVERIES, TIMERS = (phase << 48 for phase in range(-3, 2))

# A fault can strike only a FRESH message. A LATE one was put off, and a COPY is a duplicate.
FRESH, LATE, COPY = range(3)

PAUSED, DOWN = "paused", "down"


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    """What all messages of one class on one link have in common."""

    address: int  # The same for all routes with this sender, recipient and schema.
    sender: str
    to: str
    schema: str
    fields: tuple[str, ...]
    latency: int
    is_stream: bool
    ordered: bool


class Place(NamedTuple):
    """A message's turn in a feed: a stream, or all the ordered links into one role."""

    feed: Any
    number: int


class Marking(NamedTuple):
    """A fault that the recipient's host carries out as it reads the message."""

    kind: str
    amount: Any


JOINED = Marking("wake", 1)  # It is read once all of its tick's deliveries are in.


class Message(NamedTuple):
    """Until something asks about it, it is on the agenda as a plain tuple, which is quicker."""

    rank: int
    due: int
    route: Route
    body: Any
    subject: Token
    nth: int
    cause: int  # The position of its send in the log.
    sent_at: int
    place: Place | None
    stage: int
    marking: Marking | None


class Timer(NamedTuple):
    rank: int
    due: int
    role: str
    name: str
    cause: int


class Start(NamedTuple):
    rank: int
    due: int
    role: str


class Fact(NamedTuple):
    rank: int
    due: int
    role: str | None
    body: Any
    number: int  # Its place among the declared facts, or -1 for one that a fault injects.


class Strike(NamedTuple):
    """An intervention at the start of a tick. All have one rank, so they go by kind and target."""

    rank: int
    due: int
    hit: Intervention


class Return(NamedTuple):
    """The end of a pause, or a restart."""

    rank: int
    due: int
    role: str
    status: str
    cause: int


Entry = Message | Timer | Start | Fact | Strike | Return


def named(entry: Any) -> Any:
    return tuple.__new__(Message, entry) if type(entry) is tuple else entry


class Output(NamedTuple):
    """Something that a handler did after its role was paused: a kernel method and its arguments."""

    cause: int
    action: str
    arguments: tuple[Any, ...]


Waiting = Message | Timer | Start | Output


class Absence(NamedTuple):
    status: str
    until: int | None  # None if the role never comes back.


UNBORN = Absence(DOWN, None)  # Of a process that has yet to start.


class Cut(NamedTuple):
    """Links that hold or lose their traffic until a tick."""

    links: tuple[tuple[str, str], ...]
    schemas: tuple[str, ...]  # Empty for all.
    loses: bool
    until: int
