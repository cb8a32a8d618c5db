"""When an end of a connection gives up on a peer that it cannot reach: see tcp(7).

Acknowledgements, retransmissions and keep-alive probes are not messages. Their fate follows from
the faults in effect, so an end is on the agenda only while a fault could outlast its patience.
"""

from __future__ import annotations

from worldline.kernel.ends import End, EndName, other_end
from worldline.kernel.entries import COPY, DELIVERIES, TIMERS, Check, Message
from worldline.kernel.injection import offer
from worldline.kernel.sending import route_of, send_as_system
from worldline.kernel.state import State
from worldline.kernel.tcp.backoff import back_off, next_retransmission
from worldline.kernel.tcp.settings import CONNECT_MS, ORPHAN_MS, RETRANSMIT_MS
from worldline.model.effects import SetTimeouts
from worldline.model.segments import (
    Abort,
    Accept,
    Connect,
    Eof,
    Expired,
    Probe,
    Segment,
    Window,
    Written,
)
from worldline.model.targets import FOREVER, LATE_FORM, MessageTarget, Site

_DEFAULTS = SetTimeouts(("", ""), CONNECT_MS, RETRANSMIT_MS, 0, 0, 0)


def set_timeouts(state: State, role: str, timeouts: SetTimeouts) -> None:
    name = (role, *timeouts.stream)
    end = state.processes.ends.at(name, state.agenda.now)
    end.timeouts = timeouts
    if not end.unanswered_probes:
        end.probes_at = None
    _review(state, name)


def review_ends(state: State) -> None:
    """Look at each end again, since a link may have been cut or a host lost."""
    for name in state.processes.ends:
        _review(state, name)


def note_arrival(state: State, message: Message) -> None:
    """Its acknowledgement starts back, and may be cut off in its turn."""
    name, now = _sender_of(message), state.agenda.now
    if (end := state.processes.ends.get(other_end(name))) is not None:
        end.heard_at, end.unanswered_probes, end.is_connecting = now, 0, False
        end.awaits_window &= type(message.body) is not Window
        if type(message.body) is Abort:
            end.stop(now)
        elif end.is_closed or end.is_gone or (message.marking and message.marking.kind == "reset"):
            _note_refusal(state, message, end)
    if state.links.cuts:
        _show_crossing(state, other_end(name))
    if type(message.body) is not Accept:
        note_stall(state, message, max(now, _cut_until(state, name[1], name[0])))


def _note_refusal(state: State, message: Message, receiver: End) -> None:
    name, body = _sender_of(message), message.body
    sender = state.processes.ends.get(name)
    if sender and sender.refused_since is None and isinstance(body, Accept | Written | Eof):
        sender.refused_since = message.sent_at
    # A stack answers a stray write by itself, but cannot tell a stray FIN from an expected one.
    if type(body) is Eof and not body.is_closed and receiver.is_gone:
        if not state.roles.is_down(name[1]):
            role, peer, stream = other_end(name)
            state.history.cause = message.cause
            send_as_system(state, role, peer, Abort(stream))


def resend(state: State, message: Message, until: int) -> int:
    """The tick at which a segment gets through, if all that is sent before `until` is lost."""
    name, ends = _sender_of(message), state.processes.ends
    is_reset = type(message.body) is Abort
    if is_reset:  # It comes again only in answer to its receiver's retransmission.
        name = other_end(name)
    if (end := ends.get(name)) is None:
        return until
    if end.resent_at < until:  # Otherwise it follows an earlier one, whose timer is running.
        is_handshake = end.is_connecting or type(message.body) is Accept
        retransmission = next_retransmission(_first_due(message), until, is_handshake)
        end.resent_at = back_off(state, name, until, retransmission)
    since = end.heard_at if end.is_connecting else end.refused_since
    if is_reset and since is not None:
        _await_acknowledgement(state, name, since, end.resent_at)
    return end.resent_at


def is_sent_once(state: State, message: Message) -> bool:
    """Whether it is a reset, and its receiver is retransmitting nothing that would draw another."""
    if type(message.body) is not Abort:
        return False
    end = state.processes.ends.get(other_end(_sender_of(message)))
    return end is None or not (
        end.is_connecting
        or end.awaits_window
        or end.refused_since is not None
        or end.acknowledged_at > state.agenda.now
    )


def leave_half_open(state: State, reset: Message) -> None:
    _forget(state, _sender_of(reset))


def note_stall(state: State, message: Message, until: int, is_lost: bool = False) -> bool:
    """Nothing acknowledges a segment before `until`. True if its sender has given up by then."""
    name, body, ends = _sender_of(message), message.body, state.processes.ends
    if type(body) is Accept and (opener := ends.get(other_end(name))) is not None:
        _await_acknowledgement(state, other_end(name), opener.heard_at, until)
    if (end := ends.get(name)) is None or not isinstance(body, Connect | Written | Eof):
        return False
    _await_acknowledgement(state, name, message.sent_at, until)
    has_given_up = end.is_gone or (end.gives_up_at is not None and end.gives_up_at < until)
    end.is_cut_off |= is_lost and has_given_up
    return has_given_up


def is_abandoned(state: State, message: Message) -> bool:
    """Whether its sender gave up before it could send this segment, or an earlier one, again."""
    end = state.processes.ends.get(_sender_of(message))
    if end is None or not (end.is_cut_off or end.stopped_at < end.resent_at):
        return False
    return not isinstance(message.body, Abort | Expired)


def check(state: State, entry: Check) -> None:
    name, now = entry.end, state.agenda.now
    end, state.history.cause = state.processes.ends[name], entry.cause
    if end.is_gone:
        return
    if end.gives_up_at == now:
        _give_up(state, name, Expired)
    elif end.probes_at == now and not end.is_closed:
        end.probes_at = None
        if end.unanswered_probes or _next_probe(end, now) == now:
            _probe(state, name)
        _review(state, name)


def _sender_of(message: Message) -> EndName:
    return message.route.sender, message.route.to, message.body.subject


def _first_due(message: Message) -> int:
    return message.sent_at + message.route.latency


def _cut_until(state: State, sender: str, to: str) -> int:
    """The tick before which nothing that `sender` sends is answered by `to`. It may be past."""
    whole = (cut for cut in state.links.cuts if not (cut.schemas or cut.subject))
    ticks = [cut.until for cut in whole if (sender, to) in cut.links]
    if state.roles.is_down(to) and state.processes.system(to).is_silent:
        ticks.append(state.roles.away[to].until or FOREVER)
    return max(ticks, default=0)


def _show_crossing(state: State, name: EndName) -> None:
    """Let a search see that a cut has a probe or an acknowledgement to lose, and so is not idle."""
    if _cut_until(state, name[0], name[1]) > (now := state.agenda.now):
        target = MessageTarget(name[0], name[1], Probe.__name__, name[2], 0, LATE_FORM)
        offer(state, Site(target, now, now, Probe(name[2])))


def _silent_until(state: State, name: EndName) -> int:
    return max(_cut_until(state, name[0], name[1]), _cut_until(state, name[1], name[0]))


def _review(state: State, name: EndName) -> None:
    end, now = state.processes.ends[name], state.agenda.now
    if end.is_closed or end.is_gone:
        return
    until = _silent_until(state, name)
    if end.acknowledged_at > now:
        _await_acknowledgement(state, name, end.unacknowledged_since, end.acknowledged_at)
    if (end.timeouts or _DEFAULTS).idle_ms and end.probes_at is None:
        tick = _next_probe(end, now)
        if tick < until or (tick < FOREVER and _is_forgotten(state, name)):
            end.probes_at = tick
            _schedule(state, name, tick)


def _await_acknowledgement(state: State, name: EndName, since: int, until: int) -> None:
    end, timeouts = state.processes.ends[name], state.processes.ends[name].timeouts or _DEFAULTS
    until = max(until, _cut_until(state, name[1], name[0]))
    limit = timeouts.connect_ms if end.is_connecting else timeouts.retransmit_ms
    tick = max(since + (min(limit, ORPHAN_MS) if end.is_closed else limit), state.agenda.now)
    if state.links.cuts and until <= tick and _loses_acknowledgements(state, name, until):
        # A lost one comes again only after a retransmission, which matters if that is too late.
        if tick < (retransmission := next_retransmission(since, until, end.is_connecting)):
            until = back_off(state, name, until, retransmission)
    if until > end.acknowledged_at:
        end.unacknowledged_since, end.acknowledged_at = since, until
    if tick < until and not end.is_gone and (end.gives_up_at is None or tick < end.gives_up_at):
        end.gives_up_at = tick
        _schedule(state, name, tick)


def _loses_acknowledgements(state: State, name: EndName, until: int) -> bool:
    back = name[1], name[0]
    cuts = (cut for cut in state.links.cuts if cut.loses and not (cut.schemas or cut.subject))
    return any(state.agenda.now < cut.until == until and back in cut.links for cut in cuts)


def _next_probe(end: End, now: int) -> int:
    """An end probes only when all that it wrote is acknowledged, and again after each answer."""
    idle, since = (end.timeouts or _DEFAULTS).idle_ms, max(end.heard_at, end.acknowledged_at)
    if not idle or end.is_connecting:
        return FOREVER
    return since + idle * max(1, -((since - now) // idle))


def _probe(state: State, name: EndName) -> None:
    end, now = state.processes.ends[name], state.agenda.now
    timeouts = end.timeouts or _DEFAULTS
    if not timeouts.idle_ms or end.acknowledged_at > now:
        end.unanswered_probes = 0
    elif end.unanswered_probes >= timeouts.probes:
        _give_up(state, name, Expired)
        if _cut_until(state, name[0], name[1]) <= now:
            send_as_system(state, name[0], name[1], Abort(name[2]))
    elif _silent_until(state, name) > now:
        _show_crossing(state, name)
        _show_crossing(state, other_end(name))
        end.unanswered_probes, end.probes_at = end.unanswered_probes + 1, now + timeouts.interval_ms
        _schedule(state, name, now + timeouts.interval_ms)
    elif _is_forgotten(state, name):
        _give_up(state, name, Abort)
    else:
        end.heard_at, end.unanswered_probes = now, 0


def _is_forgotten(state: State, name: EndName) -> bool:
    other = state.processes.ends.get(other_end(name))
    return other is not None and other.is_gone


def _schedule(state: State, name: EndName, tick: int) -> None:
    log = state.history.log
    cause = next((n for n in reversed(range(len(log))) if log[n].kind == "fault"), -1)
    state.agenda.schedule(Check(TIMERS + state.agenda.next_order(), tick, name, cause))


def _give_up(state: State, name: EndName, how: type[Segment]) -> None:
    """Tell the end's process at once. Its peer finds out only when it next writes or probes."""
    (peer, role, stream), now = other_end(name), state.agenda.now
    body = how(stream)
    route, sent = route_of(state, peer, role, body), state.record("send", peer, role, body, 0)
    rank = DELIVERIES + state.agenda.next_order()
    state.agenda.schedule(Message(rank, now, route, body, stream, 0, sent, now, None, COPY, None))
    _forget(state, name)


def _forget(state: State, name: EndName) -> None:
    state.processes.ends[name].is_gone = True
    if other_end(name) in state.processes.ends:
        _review(state, other_end(name))
