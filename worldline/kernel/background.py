"""A server's background work, such as flushing its log or collecting keys that have expired.

It would go on for ever, so it never keeps a world going, and its turns are not in the trace.
"""

from __future__ import annotations

from collections.abc import Callable, Sized

from worldline.kernel import roles
from worldline.kernel.entries import TIMERS, Chore
from worldline.kernel.state import State
from worldline.model.inputs import BACKGROUND, Timeout


def schedule_first(state: State, until: int, pending: Callable[[], Sized]) -> None:
    """Put on the agenda the work that comes before the next tick, if anything could tell.

    Only a crash could if nothing is pending. Whether one is armed must make no difference, since a
    world may be copied before it is.
    """
    agenda, chores = state.agenda, state.processes.chores
    limit = min(until, min((tick for tick in agenda.ticks if tick > agenda.now), default=-1))
    due = {role: max(tick, agenda.now + 1) for role, (tick, _) in chores.items()}
    due = {role: tick for role, tick in due.items() if tick <= limit}
    if due and not pending():
        due = {role: tick for role, tick in due.items() if chores[role][1]}
    first = min(due.values(), default=None)
    for role, tick in due.items():
        if tick == first:
            del chores[role]
            agenda.schedule(Chore(TIMERS + agenda.next_order(), tick, role))


def run(state: State, chore: Chore) -> None:
    """One that is paused asks again when it goes on."""
    if chore.role not in state.roles.away:
        roles.call(state, chore.role, Timeout(state.clock_of(chore.role), BACKGROUND))
