"""What the crash of a process leaves on its disk, and shows its peers."""

from __future__ import annotations

from worldline.kernel.effects import wake_lock_waiters
from worldline.kernel.injection import vary
from worldline.kernel.power_cuts import PowerCuts
from worldline.kernel.state import State
from worldline.kernel.tcp.crashes import end_streams, open_streams
from worldline.model.actions import END, KILL, POWER, RESET, SILENCE, Aftermath
from worldline.model.assumptions import POWER_CUT, SQLITE_COMMIT
from worldline.model.faults import Impact
from worldline.model.file_trees import Boot
from worldline.model.inputs import UPTIME
from worldline.model.targets import OutputTarget

MAX_SHORT_WRITES = 32


def crash_system(state: State, role: str, way: Aftermath | None = None) -> Boot:
    """Crash a process's disk and connections. Returns the files that it will restart with."""
    system, streams = state.processes.system(role), open_streams(state, role)
    how, peers, keeps = way or _aftermath(state, role, bool(streams))
    if how == POWER:
        system.disk.cut_power(PowerCuts(system.disk).kept_by(keeps))
        system.booted_at = state.roles.away[role].until
    elif keeps:
        system.disk.cut_write_short(keeps[0])
    end_streams(state, role, streams, peers)
    wake_lock_waiters(state)
    return system.disk.boot()


def _aftermath(state: State, role: str, has_streams: bool) -> Aftermath:
    """Offer each way in which the crash can go. Those that nothing could tell apart count once."""
    crashes = (each for each in reversed(state.injector.applied) if each.hit.impact is Impact.KILLS)
    hit, site = next(each for each in crashes if each.hit.role == role)
    faults, at = state.constants.plan.faults, hit.target
    allowed = [fault for fault in faults if fault.kind == hit.kind and fault.could_strike(site)]
    hows = {getattr(fault, "how", None) for fault in allowed} or {None}
    follows_change = isinstance(at, OutputTarget) and (at.output, at.form) == ("file", "output")
    disk = state.processes.system(role).disk
    is_dialled = has_streams or any(name == role for name, _ in state.processes.listening)
    ways = [Aftermath(POWER, RESET)] if None in hows else []
    does_kill_differ = has_streams or disk.pending or (UPTIME, role) in state.history.unvaried
    if hows != {POWER} and (None not in hows or does_kill_differ):
        ways.append(Aftermath(KILL, END))
    is_exhausted = True
    if hows != {KILL}:
        if None not in hows or is_dialled:
            ways.append(Aftermath(POWER, SILENCE))
        cuts = PowerCuts(disk)
        choices = cuts.choices(undoes_commits=POWER in hows, follows_change=follows_change)
        ways += [Aftermath(POWER, SILENCE, keeps) for keeps in choices]
        is_exhausted = cuts.are_exhausted()
        if cuts.commits and POWER not in hows:
            state.history.note(SQLITE_COMMIT, role)
    if hows != {POWER} and follows_change and is_exhausted:
        names = [*disk.short_writes()]
        step = 1 + len(names) // MAX_SHORT_WRITES
        ways += [Aftermath(KILL, END, (name,)) for name in names[::step]]
        is_exhausted = step == 1
    if not is_exhausted:
        state.history.note(POWER_CUT, role)
    target = hit.fault.detail_of(at)
    assert target is not None
    return Aftermath(*vary(state, target, *map(tuple, ways)))
