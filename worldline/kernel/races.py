"""Under `Race`: which role takes the next step of this tick, and which of its inputs goes next."""

from __future__ import annotations

from collections import Counter
from heapq import heapify

from worldline.kernel.entries import (
    COPY,
    Fact,
    Feed,
    Launch,
    Message,
    Return,
    Route,
    Stored,
    Timer,
    named,
)
from worldline.kernel.injection import offer
from worldline.kernel.state import State
from worldline.model.assumptions import TIE
from worldline.model.segments import Written
from worldline.model.targets import RACE, TURN, PointTarget, Site
from worldline.model.values import subject_of

_OTHERS = "another statement"


def recipient(state: State, entry: Stored) -> str | None:
    """The role to which an entry of the agenda is an input."""
    if isinstance(route := entry[2], Route):
        return route.to
    if isinstance(entry, Timer):
        return entry.role if state.roles.timers.get((entry.role, entry.name)) is entry else None
    return entry.role if isinstance(entry, Fact | Launch | Return) else None


def race(state: State, usual: Stored) -> Stored:
    """`usual` has just left the heap. Gives the entry that is taken in its place."""
    role = recipient(state, usual)
    if role is None or role not in state.injector.raced:
        return usual
    nth = state.history.count((role, RACE, TURN))
    if (role in state.constants.groups or state.injector.armed) and state.agenda.due:
        role, usual = _race_roles(state, role, nth, usual)
    if isinstance(usual, Launch | Return) or state.roles.is_down(role):
        return usual
    return _race_inputs(state, role, usual)


def _race_roles(state: State, role: str, nth: int, usual: Stored) -> tuple[str, Stored]:
    constants, now = state.constants, state.agenda.now
    firsts = {recipient(state, entry): entry for entry in sorted(state.agenda.due, reverse=True)}
    others = sorted([other for other in firsts if other is not None and other != role])
    group = constants.groups.get(role, ()) if constants.races(role, now) else ()
    offered = tuple([other for other in others if other in group and constants.races(other, now)])
    target = PointTarget(role, RACE, TURN, nth)
    if not offered and target not in state.injector.armed:
        return role, usual
    state.history.cause, state.injector.has_varied = -1, True
    if not offer(state, Site(target, now, now, variants=offered, usual=others)):
        return role, usual
    first = state.injector.applied[-1].hit.amount
    return first, _swap(state, usual, firsts[first])


def _race_inputs(state: State, role: str, usual: Stored) -> Stored:
    agenda, history = state.agenda, state.history
    entries = [usual, *sorted([other for other in agenda.due if recipient(state, other) == role])]
    is_offered = state.constants.races(role, agenda.now)
    if is_offered and state.injector.raced.issuperset(state.constants.groups.get(role, ())):
        history.this_tick[RACE, role] = [entry[0] for entry in entries]
    if len(entries) == 1:
        return usual
    rivals = _rivals(entries)
    first, *others = rivals
    if not others:
        return usual
    history.cause, state.injector.has_varied = -1, True
    target = PointTarget(role, RACE, first, history.count((role, RACE, first)))
    offered = tuple(others) if is_offered else ()
    if not offer(state, Site(target, agenda.now, agenda.now, variants=offered, usual=others)):
        return usual
    return _swap(state, usual, rivals[state.injector.applied[-1].hit.amount])


def offer_overlap(state: State, role: str, name: str) -> bool:
    """A server is about to finish a statement. True if the others of this tick are to go first."""
    agenda = state.agenda
    inputs = (named(entry) for entry in agenda.due if recipient(state, entry) == role)
    if not any(isinstance(each, Message) and isinstance(each.body, Written) for each in inputs):
        return False
    state.injector.has_varied = True
    target = PointTarget(role, RACE, name, state.history.count((role, RACE, name)))
    offered = (_OTHERS,) if state.constants.races(role, agenda.now) else ()
    return offer(state, Site(target, agenda.now, agenda.now, variants=offered, usual=[_OTHERS]))


def _swap(state: State, usual: Stored, chosen: Stored) -> Stored:
    """Put `usual` back on the heap, and take `chosen` off it."""
    due = state.agenda.due
    due[:] = [usual if entry is chosen else entry for entry in due]
    heapify(due)
    return chosen


def _rivals(entries: list[Stored]) -> dict[str, Stored]:
    """Those that may go first, by name. Of each feed, only the earliest may."""
    rivals: dict[str, Stored] = {}
    feeds, counts = set[Feed](), Counter[str]()
    for stored in entries:
        entry = named(stored)
        if isinstance(entry, Message) and entry.turn is not None:
            if entry.turn.feed in feeds:
                continue
            feeds.add(entry.turn.feed)
        if not isinstance(entry, Message | Timer | Fact):
            continue
        counts[name := _name(entry)] += 1
        rivals[name if counts[name] == 1 else f"{name} #{counts[name]}"] = stored
    return rivals


def _name(entry: Message | Timer | Fact) -> str:
    if isinstance(entry, Timer):
        return f"timer {entry.name!r}"
    subject = subject_of(entry.body)
    name = type(entry.body).__name__ + ("" if subject is None else f"({subject})")
    if isinstance(entry, Fact):
        return name
    return f"{'a copy of ' if entry.stage == COPY else ''}{name} from {entry.route.sender}"


def note_tie(state: State, role: str, rank: int) -> None:
    """An input follows another on its tick. That is an assumption, unless the two raced."""
    raced = state.history.this_tick.get((RACE, role))
    if not (isinstance(raced, list) and rank in raced):
        state.history.note(TIE, role)
