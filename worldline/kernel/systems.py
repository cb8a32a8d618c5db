"""The operating system under each process: what outlives its crash, and what its peers then see.

The times are Linux's defaults, from tcp(7) and the kernel's ip-sysctl document.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from worldline.kernel.agenda import COPY, DELIVERIES, Message, named
from worldline.kernel.network import Network
from worldline.kernel.volume import Tree, Volume
from worldline.model.assumptions import POWER_CUT
from worldline.model.faults import Effect
from worldline.model.segments import Abort, Connect, Eof, Expired, Segment, Written

KILL, POWER = "kill", "power"
RESET, END, SILENCE = "reset", "end", "silence"
CONNECT_MS, RETRANSMIT_MS = 127_000, 924_600  # When a sender gives up on a silent peer.
FILE_ACTIONS = ("write", "rename", "sync_file", "sync_folder", "sync_all")

Stream = tuple[str, str]  # The peer, and the name under which this end sends.


class Outcome(NamedTuple):
    """How one crash goes."""

    how: str
    peers: str
    keeps: tuple[str, ...] | None = None  # The unsynced changes that outlast a power cut.


class Boot(NamedTuple):
    """The folder that a process starts with."""

    tree: Tree = ()
    unused_inode: int = 1


FIRST_BOOT = Boot()


@dataclass
class System:
    volume: Volume = field(default_factory=Volume)
    unread: tuple[Stream, ...] = ()
    keep_alives: dict[Stream, tuple[int, int]] = field(default_factory=dict)
    booted: int = 0  # The length of the log at its last crash.
    is_silent: bool = False


class Systems(Network):
    __slots__ = ()

    def system(self, role: str) -> System:
        if role not in self.systems:
            self.systems = self.systems | {role: System()}
        found: System = self.systems[role]
        return found

    def boot(self, role: str) -> Boot:
        volume = self.system(role).volume
        return Boot(volume.tree(), volume.unused_inode())

    # What a process tells it, while it may crash

    def leave_unread(self, role: str, streams: tuple[Stream, ...]) -> None:
        if not self.is_down(role):
            self.system(role).unread = streams

    def keep_alive(self, role: str, stream: Stream, idle: int, probing: int) -> None:
        """It probes after `idle` ticks of silence, and gives up `probing` ticks later."""
        self.system(role).keep_alives[stream] = (idle, probing)

    # A crash

    def crash_system(self, role: str) -> None:
        system, streams = self.system(role), self._open_streams(role)
        how, peers, keeps = self._outcome(role, bool(streams))
        if how == POWER:
            system.volume.cut_power(keeps)
        system.is_silent = peers == SILENCE
        if peers == RESET:
            feeds = [feed for feed in self.joined if type(feed) is tuple and feed[0] == role]
            streams = [feed[1:] for feed in feeds]
        for peer, name in streams:
            if peers == SILENCE:
                if probes := self.system(peer).keep_alives.get((role, name)):
                    self._give_up(role, peer, name, *probes)
            else:  # A socket that is closed with bytes unread is reset (RFC 2525, section 2.17).
                is_clean = peers == END and (peer, name) not in system.unread
                self._send_as_system(role, peer, Eof(name, True) if is_clean else Abort(name))
        system.unread, system.booted = (), len(self.log)

    def _open_streams(self, role: str) -> list[Stream]:
        system = self.system(role)
        is_open: dict[Stream, bool] = {}
        for kind, _, sender, peer, body, _, _ in self.log[system.booted :]:
            if kind == "send" and sender == role != peer and isinstance(body, Segment):
                stream = (peer, body.subject)
                ends = isinstance(body, Abort) or (
                    type(body) is Eof and stream not in system.unread
                )
                is_open[stream] = is_open.get(stream, True) and not ends
        return [stream for stream in is_open if is_open[stream]]

    def _outcome(self, role: str, has_streams: bool) -> Outcome:
        """Crashes that nothing could tell apart are offered once."""
        hit, site = next(
            a for a in reversed(self.applied) if a.hit.effect is Effect.KILLS and a.hit.role == role
        )
        allowed = [f for f in self.plan.faults if f.kind == hit.kind and f.could_strike(site)]
        hows = {getattr(fault, "how", None) for fault in allowed} or {None}
        volume = self.system(role).volume
        is_dialled = has_streams or any(name == role for name, _ in self.listening)
        usual = [Outcome(POWER, RESET)] * (None in hows)
        kills, cuts = [Outcome(KILL, END)], [Outcome(POWER, SILENCE)]
        if usual and not has_streams and volume.is_clean():
            kills = []
        if usual and not is_dialled:
            cuts = []
        if hows != {KILL}:
            cuts += [Outcome(POWER, SILENCE, keeps) for keeps in volume.power_cuts()]
            if not volume.is_exhausted():
                self.note(POWER_CUT, role)
        outcomes = usual + kills * (hows != {POWER}) + cuts * (hows != {KILL})
        return Outcome(*self.vary(hit.fault.detail_of(hit.target), *map(tuple, outcomes)))

    def refuse(self, message: Message) -> None:
        """A message has come to a role that is down."""
        _, _, route, body, *_ = message = named(message)
        role, sender = route.to, route.sender
        if not (sender and isinstance(body, Segment)) or isinstance(body, Abort | Expired):
            return
        if not (role in self.systems and self.systems[role].is_silent):
            return self._send_as_system(role, sender, Abort(body.subject))
        if sender != role and isinstance(body, Connect | Written):
            patience = CONNECT_MS if isinstance(body, Connect) else RETRANSMIT_MS
            back = self.away[role].until
            if back is not None and back < self.now + patience:  # It is sent again until then.
                self.next_order()
                self.schedule(message._replace(due=back, place=None, stage=COPY))
            else:
                self._time_out(role, sender, Expired(body.subject), self.now + patience)

    def _give_up(self, role: str, peer: str, name: str, idle: int, probing: int) -> None:
        back, last = self.away[role].until, self.now + idle + probing
        if back is not None and back < last:
            self._time_out(role, peer, Abort(name), max(back, self.now + idle))
        else:
            self._time_out(role, peer, Expired(name), last)

    def _time_out(self, role: str, to: str, body: Segment, tick: int) -> None:
        route = self.routes.get((role, to, type(body))) or self._new_route(role, to, body)
        rank, sent = DELIVERIES + self.next_order(), self.record("send", role, to, body, 0)
        self.schedule(
            Message(rank, tick, route, body, body.subject, 0, sent, tick, None, COPY, None)
        )
