"""What the kernel knows of one end of a connection. `tcp/timeouts.py` has the rules for it."""

from __future__ import annotations

from dataclasses import dataclass

from worldline.model.effects import SetTimeouts
from worldline.model.segments import Abort, Connect, Eof, Probe, Segment, far_name
from worldline.model.targets import FOREVER

EndName = tuple[str, str, str]  # Its role, the peer, and the name under which it sends.


@dataclass(slots=True)
class End:
    heard_at: int  # When its peer last showed a sign of life.
    timeouts: SetTimeouts | None = None  # None for the defaults.
    is_connecting: bool = False
    is_closed: bool = False
    # Of its writes, the last to be acknowledged was sent at the first tick, and is at the second.
    unacknowledged_since: int = -1
    acknowledged_at: int = -1
    gives_up_at: int | None = None
    probes_at: int | None = None  # The tick of the next keep-alive probe that is on the agenda.
    unanswered_probes: int = 0
    is_gone: bool = False  # It has ended, and its peer was not told.
    is_cut_off: bool = False  # It gives up before a lost segment is sent again.
    resent_at: int = -1  # When its lost segments get through,
    stopped_at: int = FOREVER  # unless it has stopped sending them by then.
    refused_since: int | None = None  # When it sent a segment that only a reset can answer.
    awaits_window: bool = False

    def stop(self, now: int) -> None:
        self.is_closed, self.stopped_at = True, min(self.stopped_at, now)

    def note_sent(self, body: Segment, now: int) -> None:
        if type(body) is Connect:
            self.is_connecting = True
        elif type(body) is Probe:
            self.awaits_window = True
        elif type(body) is Abort:
            self.stop(now)
        elif type(body) is Eof and body.is_closed:
            self.is_closed = True
            if self.is_connecting:
                self.stop(now)
        self.is_cut_off |= self.is_gone  # A pause kept this back until after it had given up.


class Ends(dict[EndName, End]):
    def __init__(self) -> None:
        self.backs_off: dict[str, bool] = {}  # What `tcp/backoff.py` has chosen for each role.

    def at(self, name: EndName, now: int) -> End:
        if name not in self:
            self[name] = End(now)
        return self[name]


def other_end(name: EndName) -> EndName:
    role, peer, stream = name
    return peer, role, far_name(stream) if role == peer else stream
