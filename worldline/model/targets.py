"""What an intervention strikes, and the places in a run where one could.

Each kind of target ends in its `form`. That keeps targets of two kinds from comparing equal, and
lets one be rebuilt after it has travelled as a plain tuple.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias, get_args

from worldline.model.values import Body, Token, Value

BEFORE_START = -1  # The tick at which choices and skews apply.
FOREVER = 1 << 62
MESSAGE_FORM = "message"
LATE_FORM = "late"  # Of a message that a fault put off, when it falls due at last.
SEED_FORM = "seed"  # Of a role's random seed, which is set before the start as its clock is.
BEFORE = "before"  # The form of the moment just before an output.
RACE = "race"
TURN = "turn"  # The name of a race between roles.
PREEMPT = "preempt"
CONFLICT = "conflict"  # A kind of point that no fault strikes. It says that an earlier one matters.

Link = tuple[str, str]
# Links, and the schemas and the glob of subjects that it is limited to.
Severance = tuple[tuple[Link, ...], tuple[str, ...], str]
Who = str | Severance | tuple[str, str]  # A role; links; or a role, and the text of a body for it.
Amount: TypeAlias = Value  # Ticks; or a value of the user's, to choose or to corrupt a field with.


class MessageTarget(NamedTuple):
    """`nth` counts from 1 among the sends with the same four other fields."""

    sender: str
    to: str
    schema: str
    subject: Token
    nth: int
    form: str = MESSAGE_FORM

    @property
    def link(self) -> Link:
        return self.sender, self.to


class OutputTarget(NamedTuple):
    """The moment just after a role sends, decides or writes to its disk, or else just before."""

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
    """The start of a tick."""

    at: int
    kind: str
    who: Who
    form: str = "tick"


class ClockTarget(NamedTuple):
    role: str
    form: str = "clock"


class ChoiceTarget(NamedTuple):
    name: str
    form: str = "choice"


Target = MessageTarget | OutputTarget | PointTarget | TickTarget | ClockTarget | ChoiceTarget

_FORMS: dict[str, Callable[..., Target]] = {
    **{cls._field_defaults["form"]: cls for cls in get_args(Target)},
    LATE_FORM: MessageTarget,
    BEFORE: OutputTarget,
    SEED_FORM: ClockTarget,
}


def target_from(fields: Sequence[object]) -> Target:
    return _FORMS[str(fields[-1])](*fields)


def role_of(target: Target) -> str | None:
    """The role that it strikes: for a message, the recipient."""
    if isinstance(target, MessageTarget):
        return target.to
    if isinstance(target, TickTarget):
        first = target.who if isinstance(target.who, str) else target.who[0]
        return first if isinstance(first, str) else None
    return None if isinstance(target, ChoiceTarget) else target.role


def struck_role(target: Target) -> str:
    """For a target that is known to have a role."""
    role = role_of(target)
    assert role is not None
    return role


def links_of(target: Target) -> tuple[Link, ...]:
    """The links that it strikes as a whole."""
    if isinstance(target, TickTarget) and isinstance(links := target.who[0], tuple):
        return links
    return ()


class Touched(IntEnum):
    """The most that a role has done outside itself since its last site."""

    NOTHING = 0
    READ = 1  # Its clock, or a shared object.
    CHANGED = 2


class Site(NamedTuple):
    """A target as one run met it."""

    target: Target
    tick: int
    sent_at: int  # When the message was sent. For any other target, the same as `tick`.
    body: Body = None
    ordered: bool = False  # The link or stream keeps its order.
    crowded: bool = False  # The recipient is a process with another wake-up on this tick.
    variants: tuple[Amount, ...] = ()  # The amounts of a free fault, which is the target's kind,
    usual: Amount = None  # and what happens without it.
    touched: Touched = Touched.NOTHING  # Known only before an output.


def settings_of(roles: Collection[str]) -> list[ClockTarget]:
    """What a fault can set before the start, in the order in which it does."""
    return [ClockTarget(role, form) for form in ("clock", SEED_FORM) for role in roles]


def site_at(target: Target, tick: int = BEFORE_START) -> Site:
    """The site of a target that has no body."""
    return Site(target, tick, tick)
