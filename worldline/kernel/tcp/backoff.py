"""When a lost segment gets through: as its outage ends, or at the retransmission after that.

The first is the earliest that it can be, and the second is when Linux's timer sends it. The search
tries both, with one choice for each role in a world.
"""

from __future__ import annotations

from worldline.kernel.ends import EndName
from worldline.kernel.injection import vary
from worldline.kernel.state import State
from worldline.kernel.tcp.settings import FIRST_SYN_WAIT_MS, MAX_WAIT_MS, MIN_WAIT_MS
from worldline.model.assumptions import LATE_RETRANSMISSION
from worldline.model.targets import FOREVER, PointTarget


def next_retransmission(lost_at: int, until: int, is_handshake: bool) -> int:
    """The first at or after `until`. Data goes at 0.2, 0.4, 0.8 s, and a SYN at 1, 3, 7 s."""
    wait = FIRST_SYN_WAIT_MS if is_handshake else MIN_WAIT_MS
    tick = lost_at + wait
    wait *= 2 if is_handshake else 1
    while tick < until and wait < MAX_WAIT_MS:
        tick, wait = tick + wait, 2 * wait
    return tick if tick >= until else until + (tick - until) % MAX_WAIT_MS


def back_off(state: State, name: EndName, until: int, retransmission: int) -> int:
    """Choose between the end of an outage and this end's next retransmission."""
    (role, peer, _), chosen = name, state.processes.ends.backs_off
    tick, last = state.ending(retransmission), state.constants.last
    if tick <= until or until > last or until == FOREVER:
        return until
    if tick > last:  # No `eventually` could be judged in that world.
        state.history.note(LATE_RETRANSMISSION, role)
        state.history.note(LATE_RETRANSMISSION, peer)
        return until
    if role not in chosen:
        chosen[role] = vary(state, PointTarget(role, "backoff", "tcp", 1), False, None) is None
    return tick if chosen[role] else until
