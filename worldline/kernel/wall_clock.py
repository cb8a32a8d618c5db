"""A process's wall clock, which `ClockStep` may set between any two of its reads."""

from __future__ import annotations

from worldline.kernel.injection import offer
from worldline.kernel.outputs import MAX_TOUCHES_IN_TICK
from worldline.kernel.state import State
from worldline.model.actions import BACK, CLOCK_STEP, FORWARD
from worldline.model.assumptions import TOUCHES
from worldline.model.targets import PointTarget, Site


def read_wall_clock(state: State, role: str, line: str) -> int:
    """Give the microseconds by which the clock has been set since this life last asked."""
    system = state.processes.system(role)
    if role not in state.roles.away:
        _offer_steps(state, role, line, system.clock_read_at)
        system.clock_read_at = state.agenda.now
    known, system.life.known_step = system.life.known_step, system.clock_step
    return 1_000 * (system.clock_step - known)


def _offer_steps(state: State, role: str, line: str, since: int) -> None:
    history, now = state.history, state.agenda.now
    nth = history.count((role, CLOCK_STEP, line))
    is_capped = history.count((role, CLOCK_STEP, now)) > MAX_TOUCHES_IN_TICK
    if is_capped:
        history.note(TOUCHES, role)
    for direction in (BACK, FORWARD):
        target = PointTarget(role, CLOCK_STEP, f"{direction} {line}", nth)
        if not is_capped or target in state.injector.armed:
            offer(state, Site(target, now, since))
