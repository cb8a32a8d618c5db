"""The entries of the agenda: what can fall due. Within a tick, they run in order of `rank`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Final, NamedTuple

from worldline.kernel.ends import EndName
from worldline.model.actions import Marking
from worldline.model.interventions import Intervention
from worldline.model.targets import MESSAGE_FORM, MessageTarget
from worldline.model.values import Body, Token, build

# A rank is one of these phases, plus a number that grows as entries are scheduled.
# DELIVERIES is 0, because small ints are the quickest to compare.
FAULTS, STARTS, INJECTED, DELIVERIES, TIMERS = (phase << 48 for phase in range(-3, 2))

# A fault can strike only a FRESH message. A LATE one was put off, and a COPY is a duplicate.
# A RELEASED one has waited for its turn in a feed, and now races with the rest of the tick.
FRESH, LATE, COPY, RELEASED = range(4)


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    """What all messages of one class on one link have in common."""

    address: int  # The same for all routes with this sender, recipient and schema.
    sender: str  # Empty for an observation.
    to: str
    schema: str
    fields: tuple[str, ...]
    latency: int
    is_stream: bool
    ordered: bool


Feed = str | tuple[str, str, str]  # All the ordered links into one role; or one way of a stream.


class Turn(NamedTuple):
    """A message's place in the order of its feed."""

    feed: Feed
    number: int


class Message(NamedTuple):
    rank: int
    due: int
    route: Route
    body: Body
    subject: Token
    nth: int
    cause: int  # The position of its send in the log.
    sent_at: int
    turn: Turn | None
    stage: int
    marking: Marking | None

    @property
    def target(self) -> MessageTarget:
        route = self.route
        fields = (route.sender, route.to, route.schema, self.subject, self.nth, MESSAGE_FORM)
        return build(MessageTarget, fields)

    def put_off(self, due: int) -> Message:
        return build(Message, (self.rank, due, *self[2:9], self.stage or LATE, self.marking))


# Until a fault asks about a message, it is a plain tuple, which is quicker to make and to read.
PlainMessage = tuple[int, int, Route, Body, Token, int, int, int, Turn | None, int, Marking | None]
MESSAGE_FIELDS: Final = 11  # No other entry has as many, so this tells a message in either form.


class Timer(NamedTuple):
    rank: int
    due: int
    role: str
    name: str
    cause: int


class Launch(NamedTuple):
    """A role's first start."""

    rank: int
    due: int
    role: str


class Fact(NamedTuple):
    rank: int
    due: int
    role: str | None
    body: Body
    number: int  # Its place among the declared facts, or -1 for one that a fault injects.


class Injection(NamedTuple):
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


class Check(NamedTuple):
    """A tick at which one end of a connection may probe its peer, or give up on it."""

    rank: int
    due: int
    end: EndName
    cause: int


class Chore(NamedTuple):
    """A turn for a process's background work."""

    rank: int
    due: int
    role: str


class Signal(NamedTuple):
    rank: int
    due: int
    role: str
    number: int
    cause: int


Entry = Message | Timer | Launch | Fact | Injection | Return | Check | Chore | Signal
Stored = Entry | PlainMessage


def named(entry: Stored) -> Entry:
    return build(Message, entry) if type(entry) is tuple else entry  # type: ignore[return-value]
