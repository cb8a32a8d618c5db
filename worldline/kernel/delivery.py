"""A message's way from falling due to its arrival: faults, cuts, feeds and overtaking.

A message's fault is decided when it falls due, not when it is sent. The world is the same either
way, since a message keeps its place in the order of sending. But a branch can fork later, and
the search knows what the recipient would have done with it.
"""

from __future__ import annotations

from itertools import chain
from typing import assert_never

from worldline.kernel.ends import EndName, other_end
from worldline.kernel.entries import (
    COPY,
    FRESH,
    LATE,
    RELEASED,
    Message,
    PlainMessage,
    Route,
    Timer,
    Turn,
    named,
)
from worldline.kernel.injection import offer, vary
from worldline.kernel.roles import receive
from worldline.kernel.sending import address_of, send_as_system
from worldline.kernel.state import Cut, State
from worldline.kernel.tcp import timeouts
from worldline.model.actions import (
    JOINED,
    Answer,
    Deliver,
    DeliverWithNext,
    Intercept,
    Lose,
    MessageAction,
    Park,
    Postpone,
    Repeat,
)
from worldline.model.assumptions import GAPS, NO_PROXY, OFFSETS
from worldline.model.filters import is_selected
from worldline.model.interventions import Intervention
from worldline.model.offsets import every_offset
from worldline.model.segments import Data, Eof, Expired, Probe, Window, Written
from worldline.model.targets import (
    FOREVER,
    LATE_FORM,
    MESSAGE_FORM,
    MessageTarget,
    PointTarget,
    Site,
)
from worldline.model.values import build


def fall_due_plainly(state: State, message: PlainMessage) -> None:
    """This is the hot path: a fresh message arrives at once, unless something may be in its way."""
    _, _, route, _, subject, nth, _, _, turn, _, _ = message
    injector, links = state.injector, state.links
    is_aimed_at = injector.shows_messages or (
        injector.armed
        and (route.sender, route.to, route.schema, subject, nth, MESSAGE_FORM) in injector.armed
    )
    if is_aimed_at or turn or links.parked or (links.cuts and _may_be_cut(state, route)):
        fall_due(state, build(Message, message))
    else:
        receive(state, message)


def _may_be_cut(state: State, route: Route) -> bool:
    link, now = (route.sender, route.to), state.agenda.now
    for cut in state.links.cuts:  # noqa: SIM110
        if cut.until <= now or link in cut.links:
            return True
    return False


def fall_due(state: State, message: Message) -> None:
    injector, processes = state.injector, state.processes
    if message.stage == RELEASED and message.turn is not None:
        return _take_turn(state, message.turn, message)
    if processes.withheld and _is_withheld(state, message):
        return _withhold(state, message)
    target = None
    if message.stage == FRESH and (injector.shows_messages or injector.armed):
        target = message.target
    elif message.stage == LATE and "wake" in injector.points:
        target = message.target._replace(form=LATE_FORM)
    if target is not None:
        target = address_of(state, target, message.body) if processes.conversations else target
        if injector.shows_messages or target in injector.armed:
            site = site_of(state, message, target)
            if processes.conversations and isinstance(message.body, Written):
                _note_gaps(state, site, message.route.sender)
            if offer(state, site, message, _act):
                return None
    _travel(state, message)


def _note_gaps(state: State, site: Site, sender: str) -> None:
    for fault in state.constants.plan.faults:
        if fault.kind in GAPS[OFFSETS] and fault.covers(site):
            if len(fault.amounts(site.body)) <= len(every_offset(site.body)):
                state.history.note(OFFSETS, sender)
        elif fault.kind in GAPS[NO_PROXY] and not fault.covers(site):
            # Would it strike the same message in plain HTTP/1.1?
            if (frame := site.body.frame) is not None:
                if fault.covers(site._replace(body=Data("", b"", frame._replace(stream=0)))):
                    state.history.note(NO_PROXY, sender)


def site_of(state: State, message: Message, target: MessageTarget) -> Site:
    crowded = "wake" in state.injector.points and _is_crowded(state, message.route.to)
    ordered = message.turn is not None
    return Site(target, state.agenda.now, message.sent_at, message.body, ordered, crowded)


def _is_crowded(state: State, role: str) -> bool:
    """Whether a process has another wake-up on this tick."""
    return state.hosts[role].is_process and any(
        (entry.route.to == role and entry.stage <= LATE)
        if isinstance(entry, Message)
        else (isinstance(entry, Timer) and state.roles.timers.get((role, entry.name)) is entry)
        for entry in map(named, state.agenda.due)
    )


def _act(state: State, message: Message, action: MessageAction) -> None:
    """Do what a fault does to a message."""
    match action:
        case Postpone():
            _put_off(state, message, action.ticks)
        case Lose():
            _lose(state, message)
        case Repeat():
            copy = message._replace(rank=message.rank + 1, turn=None, stage=COPY)
            _put_off(state, copy, action.ticks)
        case Deliver(body, marking):
            body = message.body if body is None else body
            _travel(state, message._replace(body=body, marking=marking or message.marking))
        case DeliverWithNext():
            is_followed = _is_followed(state, message)
            _travel(state, message._replace(marking=JOINED) if is_followed else message)
        case Park():
            state.links.parked += (message,)
        case Intercept():
            _intercept(state, message, action.instead)
        case Answer():
            role, peer, name = other_end(_feed_of(message))
            send_as_system(state, role, peer, Data(name, action.data))
            send_as_system(state, role, peer, Eof(name, True))
        case _:
            assert_never(action)


def _put_off(state: State, message: Message, ticks: int, is_lost: bool = False) -> None:
    agenda = state.agenda
    agenda.next_order()
    due = state.ending(agenda.now + ticks)
    agenda.schedule(message.put_off(due))
    if message.route.is_stream:
        timeouts.note_stall(state, message, due, is_lost)
    if state.injector.on_put_off is not None:
        state.injector.on_put_off(message.rank)


def _lose(state: State, message: Message) -> None:
    if message.turn is not None:
        _take_turn(state, message.turn, None)


def _feed_of(message: Message) -> EndName:
    return message.route.sender, message.route.to, message.body.subject


def _intercept(state: State, message: Message, instead: bytes | None) -> None:
    """From now on the proxy discards what the message's sender and the client write."""
    feed, state.history.cause = _feed_of(message), len(state.history.log) - 1
    state.processes.withheld.add(feed)
    if instead is None:
        return _lose(state, message)
    state.processes.withheld.add(other_end(feed))
    send_as_system(state, feed[0], feed[1], Eof(feed[2], True))
    _travel(state, message._replace(body=Data(feed[2], instead)))


def _is_withheld(state: State, message: Message) -> bool:
    is_write = message.stage == FRESH and isinstance(message.body, Written | Probe)
    return is_write and _feed_of(message) in state.processes.withheld


def _withhold(state: State, message: Message) -> None:
    if isinstance(message.body, Probe):  # The proxy reads all, so that no writer waits for room.
        role, peer, name = other_end(_feed_of(message))
        state.history.cause = message.cause
        send_as_system(state, role, peer, Window(name, FOREVER))
    _lose(state, message)


def _travel(state: State, message: Message) -> None:
    """Carry a message through any cuts, and through its feed."""
    if state.links.cuts and (across := _cuts_across(state, message)):
        _cross(state, message, across)
    elif message.turn is None:
        _arrive(state, message)
    else:
        _take_turn(state, message.turn, message)


def _cross(state: State, message: Message, cuts: list[Cut]) -> None:
    """A stream retransmits all but a reset, so a cut that loses a segment only stalls it."""
    is_lost, until = any(cut.loses for cut in cuts), max(cut.until for cut in cuts)
    if is_lost and (not message.route.is_stream or timeouts.is_sent_once(state, message)):
        _record_loss(state, message, "cut off")
        if message.route.is_stream:
            timeouts.leave_half_open(state, message)
        return _lose(state, message)
    ticks = (timeouts.resend(state, message, until) if is_lost else until) - state.agenda.now
    _put_off(state, message, ticks, is_lost)


def _record_loss(state: State, message: Message, why: str) -> None:
    route, now = message.route, state.agenda.now
    state.history.log.append(
        ("lost", now, route.to, route.sender, message.body, message.cause, why)
    )


def _cuts_across(state: State, message: Message) -> list[Cut]:
    links, link = state.links, (message.route.sender, message.route.to)
    links.cuts = tuple([cut for cut in links.cuts if cut.until > state.agenda.now])
    across = (cut for cut in links.cuts if link in cut.links and type(message.body) is not Expired)
    return [cut for cut in across if is_selected(message.body, cut.schemas or None, cut.subject)]


def _take_turn(state: State, turn: Turn, message: Message | None) -> None:
    """Deliver as much of a feed as is now in order. None stands for a message that was lost."""
    (feed, number), early, passed = turn, state.links.early, state.links.passed
    if not early and message is not None and passed.get(feed, 0) == number:
        passed[feed] = number + 1
        return _arrive(state, message)
    early[turn] = message
    while (head := Turn(feed, passed.get(feed, 0))) in early:
        arriving, now = early.pop(head), state.agenda.now
        if arriving and arriving is not message and state.constants.races(arriving.route.to, now):
            return state.agenda.schedule(arriving._replace(due=now, stage=RELEASED))
        passed[feed] = head.number + 1
        if arriving is not None:
            _arrive(state, arriving)


def _arrive(state: State, message: Message) -> None:
    route, links = message.route, state.links
    if route.is_stream:
        if timeouts.is_abandoned(state, message):
            return _record_loss(state, message, "its sender has given up")
        timeouts.note_arrival(state, message)
        if message.sent_at + route.latency < state.agenda.now:
            message = _offer_to_join(state, message)
    receive(state, message)
    if links.parked and message.stage != COPY:
        overtaken = [
            other
            for other in links.parked
            if (other.route.sender, other.route.to) == (route.sender, route.to)
            and other.rank < message.rank
            and not other.due <= state.constants.heal < state.agenda.now
        ]
        ranks = {other.rank for other in overtaken}
        links.parked = tuple([other for other in links.parked if other.rank not in ranks])
        # Each follows its own successor, so a run of them comes out in reverse.
        for other in reversed(overtaken):
            _arrive(state, other)


def _offer_to_join(state: State, message: Message) -> Message:
    """Writes that a fault has brought together may be read at once, or one by one."""
    role, history = message.route.to, state.history
    key = (JOINED.kind, role, message.subject)
    if isinstance(message.body, Written) and not (message.marking or key in history.this_tick):
        if role not in state.roles.away and _is_followed(state, message):
            history.this_tick[key] = None
            target = PointTarget(role, "join", str(message.subject), history.count(key))
            if vary(state, target, False, None) is None:
                return message._replace(marking=JOINED)
    return message


def _is_followed(state: State, message: Message) -> bool:
    """Whether more of its stream is here on this tick."""
    route = message.route
    return any(
        isinstance(other, Message)
        and other.rank > message.rank
        and (other.route.sender, other.route.to) == (route.sender, route.to)
        and other.subject == message.subject
        and isinstance(other.body, Written)
        for other in chain(state.links.early.values(), map(named, state.agenda.due))
    )


def stranded(state: State) -> list[Intervention]:
    """What parked the messages that nothing overtook, or was about to when the world ended."""

    def was_followed(message: Message) -> bool:
        link, later = (
            (message.route.sender, message.route.to),
            state.history.log[message.cause + 1 :],
        )
        return any(record.kind == "send" and (record.role, record.peer) == link for record in later)

    parked = state.links.parked
    hits = {hit.target: hit for hit, _ in state.injector.applied} if parked else {}
    return [hits[m.target] for m in parked if state.ended is None or not was_followed(m)]
