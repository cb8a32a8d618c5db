"""What the peers of a crashed process see. Its stack is gone, so the kernel answers for it."""

from __future__ import annotations

from worldline.kernel.entries import COPY, Message
from worldline.kernel.sending import send_as_system
from worldline.kernel.state import State
from worldline.kernel.tcp.timeouts import note_stall, resend, review_ends
from worldline.model.actions import END, RESET, SILENCE
from worldline.model.effects import Stream
from worldline.model.segments import Abort, Connect, Eof, Expired, Segment, Written
from worldline.model.targets import FOREVER


def end_streams(state: State, role: str, streams: list[Stream], peers: str) -> None:
    """Show the peers of a role that has just crashed a clean end, a reset or silence."""
    system = state.processes.system(role)
    system.is_silent = peers == SILENCE
    if peers == RESET:
        feeds = [feed for feed in state.links.joined if isinstance(feed, tuple)]
        streams = [(peer, name) for sender, peer, name in feeds if sender == role]
    for peer, name in () if peers == SILENCE else streams:
        is_clean = peers == END and (peer, name) not in system.unread
        send_as_system(state, role, peer, Eof(name, True) if is_clean else Abort(name))
    for (owner, _, _), end in state.processes.ends.items():
        if owner == role:
            end.is_closed = True
            if system.is_silent:
                end.is_gone = True
                end.stop(state.agenda.now)
    review_ends(state)
    system.unread, system.booted = (), len(state.history.log)


def open_streams(state: State, role: str) -> list[Stream]:
    """The connections that the role has used since it started, and has not ended."""
    system = state.processes.system(role)
    is_open: dict[Stream, bool] = {}
    for record in state.history.log[system.booted :]:
        body = record.body
        if record.kind == "send" and record.role == role != record.peer:
            if isinstance(body, Segment):
                stream = (record.peer, body.subject)
                is_closed = type(body) is Eof and stream not in system.unread
                has_ended = is_closed or isinstance(body, Abort)
                is_open[stream] = is_open.get(stream, True) and not has_ended
    return [stream for stream in is_open if is_open[stream]]


def refuse(state: State, message: Message) -> None:
    """Answer a message that has come to a role which is down."""
    role, sender, body = message.route.to, message.route.sender, message.body
    if not (sender and isinstance(body, Segment)) or isinstance(body, Abort | Expired):
        return
    if not (role in state.processes.systems and state.processes.systems[role].is_silent):
        return send_as_system(state, role, sender, Abort(body.subject))
    if sender != role and isinstance(body, Connect | Written):
        back = resend(state, message, state.roles.away[role].until or FOREVER)
        if not note_stall(state, message, back, is_lost=True) and back != FOREVER:
            state.agenda.next_order()  # The sender retransmits until then.
            state.agenda.schedule(message._replace(due=back, turn=None, stage=COPY))
