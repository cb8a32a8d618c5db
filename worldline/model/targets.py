"""What an intervention strikes, and the places in a run where one could.

Each kind of target ends in its `form`. That keeps targets of two kinds from comparing equal, and
lets one be rebuilt after it has travelled as a plain tuple.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from worldline.model.values import Token

BEFORE_START = -1  # The tick at which choices and skews apply.
FOREVER = 1 << 62
LATE_FORM = "late"  # Of a message that a fault put off, when it falls due at last.
SEED_FORM = "seed"  # Of a role's random seed, which is set before the start as its clock is.
RACE = "race"


class MessageTarget(NamedTuple):
    """`nth` counts from 1 among the sends with the same four other fields."""

    sender: str
    to: str
    schema: str
    subject: Token
    nth: int
    form: str = "message"

    @property
    def link(self) -> tuple[str, str]:
        return self.sender, self.to


class OutputTarget(NamedTuple):
    """The moment just after a role sends, decides or writes to its disk."""

    role: str
    output: str
    to: str | None
    schema: str | None
    subject: Token
    nth: int
    form: str = "output"


class PointTarget(NamedTuple):
    """A place inside a process, such as an await, that its host offers to one kind of fault."""

    role: str
    kind: str
    name: str
    nth: int
    form: str = "point"


class TickTarget(NamedTuple):
    """The start of a tick. Each kind of fault defines its own `who`."""

    at: int
    kind: str
    who: Any
    form: str = "tick"


class ClockTarget(NamedTuple):
    role: str
    form: str = "clock"


class ChoiceTarget(NamedTuple):
    name: str
    form: str = "choice"


Target = MessageTarget | OutputTarget | PointTarget | TickTarget | ClockTarget | ChoiceTarget

_FORMS: dict[str, Any] = {cls._field_defaults["form"]: cls for cls in Target.__args__}
_FORMS |= {LATE_FORM: MessageTarget, SEED_FORM: ClockTarget}


def target_from(fields: Sequence[Any]) -> Target:
    target: Target = _FORMS[fields[-1]](*fields)
    return target


class Site(NamedTuple):
    """A target as one run met it."""

    target: Target
    tick: int
    sent_at: int  # When the message was sent. For any other target, the same as `tick`.
    body: Any = None
    ordered: bool = False  # The link or stream keeps its order.
    crowded: bool = False  # The recipient is a process with another wake-up on this tick.
    variants: tuple[Any, ...] = ()  # The amounts of a free fault, which is the target's kind,
    usual: Any = None  # and what happens without it.


def settings_of(roles: Collection[str]) -> list[ClockTarget]:
    """What a fault can set before the start, in the order in which it does."""
    return [ClockTarget(role, form) for form in ("clock", SEED_FORM) for role in roles]


def site_at(target: Target, tick: int = BEFORE_START) -> Site:
    """The site of a target that has no body."""
    return Site(target, tick, tick)
