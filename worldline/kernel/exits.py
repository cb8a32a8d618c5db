"""A process that ends by itself or is told to, and the service manager that starts it again."""

from __future__ import annotations

from signal import SIGKILL, SIGTERM

from worldline.api.commands import Command
from worldline.kernel.entries import INJECTED, STARTS, Return, Signal
from worldline.kernel.state import RAISED, Absence, State
from worldline.model.actions import DOWN, OUT_OF_MEMORY, Stop
from worldline.model.events import Raised, Record
from worldline.model.findings import CRASH_LOOP
from worldline.model.segments import Segment, Written
from worldline.model.targets import FOREVER

MAX_IDLE_EXITS = 5


def halt(state: State, role: str, status: str, end: int) -> None:
    """Pause a role or take it down, until tick `end`. The last record is the cause."""
    agenda, roles = state.agenda, state.roles
    roles.away = roles.away | {role: Absence(status, None if end == FOREVER else end)}
    if end != FOREVER:
        cause = len(state.history.log) - 1
        agenda.schedule(Return(STARTS + agenda.next_order(), end, role, status, cause))


def begin_to_stop(state: State, stop: Stop) -> None:
    agenda, life = state.agenda, state.processes.system(stop.role).life
    if life.has_exited:
        return None
    life.stop, cause = stop, len(state.history.log) - 1
    if not life.handles_sigterm:
        return on_exit(state, stop.role, "was ended by SIGTERM")
    state.processes.signalled[stop.role] = int(SIGTERM)
    for number, due in ((SIGTERM, agenda.now), (SIGKILL, agenda.now + stop.grace)):
        life.signals.append(Signal(INJECTED + agenda.next_order(), due, stop.role, number, cause))
        agenda.schedule(life.signals[-1])


def is_coming(state: State, signal: Signal) -> bool:
    """False once it has come, or its process has gone down."""
    return signal in state.processes.system(signal.role).life.signals


def kill_one(state: State, role: str) -> None:
    agenda, life = state.agenda, state.processes.system(role).life
    state.processes.signalled[role], cause = OUT_OF_MEMORY, len(state.history.log) - 1
    life.signals.append(
        Signal(INJECTED + agenda.next_order(), agenda.now, role, OUT_OF_MEMORY, cause)
    )
    agenda.schedule(life.signals[-1])


def take_signal(state: State, role: str) -> int:
    """Give the number of a signal that the role has yet to hear of, or else 0."""
    return state.processes.signalled.pop(role, 0)


def on_exit(state: State, role: str, how: str) -> None:
    """Take a process down if it was told to stop, or will be started again."""
    life, now, heal = state.processes.system(role).life, state.agenda.now, state.constants.heal
    life.has_exited, after = True, state.constants.plan.restarts.get(role)
    if life.stop is None and after is None:
        if isinstance(state.constants.plan.roles[role], Command):  # A crash cannot start it again.
            state.processes.exited.add(role)
        return
    state.record("exit", role, detail=how)
    if life.stop is None:
        _count_exit(state, role, how)
    else:
        after = life.stop.restart_after or after
    end = FOREVER if after is None else now + after
    life.has_left = True
    halt(state, role, DOWN, end if life.stop is None else min(end, max(heal, now + 1)))


def _count_exit(state: State, role: str, how: str) -> None:
    system = state.processes.system(role)
    files, before = system.disk.boot().tree, system.files_at_exit
    records = state.history.log[system.life.began :]
    has_worked = files != before or any(r.role == role and _is_work(r) for r in records)
    system.idle_exits, system.files_at_exit = 1 if has_worked else system.idle_exits + 1, files
    if system.idle_exits == MAX_IDLE_EXITS:
        reason = (
            f"{role} exited {MAX_IDLE_EXITS} times in a row, with no work between. "
            f"The last time, it {how}"
        )
        report(state, role, Raised(CRASH_LOOP, reason, ()))


def _is_work(record: Record) -> bool:
    """Opening or closing a connection is none."""
    if record.kind in ("send", "receive"):
        return isinstance(record.body, Written) or not isinstance(record.body, Segment)
    return record.kind in ("decide", "disk")


def report(state: State, role: str, raised: Raised) -> None:
    """Record a finding. It ends the world, unless the scenario tolerates it."""
    if (raised.invariant, role) in state.constants.plan.tolerated:
        state.record("tolerate", role, detail=raised)
    elif state.ended is None:
        state.record("raise", role, detail=raised)
        state.ended = RAISED
