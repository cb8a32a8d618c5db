"""The sites inside a handler: just before and just after an output, and before a touch.

A site before an output says what the role has touched outside itself since its last site. If it
has touched nothing, a fault there does what it would have done at that last site.
"""

from __future__ import annotations

from worldline.kernel.injection import offer
from worldline.kernel.state import State
from worldline.model.assumptions import TOUCHES
from worldline.model.targets import BEFORE, OutputTarget, Site, Touched
from worldline.model.values import Body, Token

MAX_TOUCHES_IN_TICK = 200  # Of one role. Any more are no sites.


def touched_by(state: State, role: str) -> Touched:
    """A process is always taken to have read its clock, since each wait and timeout does."""
    found = state.history.this_tick.get((Touched, role))
    if isinstance(found, Touched):
        return found
    return Touched.READ if state.hosts[role].is_process else Touched.NOTHING


def mark(state: State, role: str, touched: Touched) -> None:
    if role in state.injector.watched:
        state.history.this_tick[Touched, role] = touched


def may_strike_before(state: State, role: str) -> bool:
    """False if no fault is armed or would be tried before this watched role's next output."""
    if role in state.roles.away:
        return False
    return bool(state.injector.armed or state.constants.names_outputs or touched_by(state, role))


def offer_before(state: State, target: OutputTarget, body: Body = None) -> None:
    touched, now = touched_by(state, target.role), state.agenda.now
    state.history.this_tick.pop((Touched, target.role), None)
    # An output that a pause held back comes here again.
    if target not in [applied.hit.target for applied in state.injector.applied]:
        offer(state, Site(target, now, now, body, touched=touched))


def before_output(
    state: State, role: str, output: str, schema: str | None, subject: Token, body: Body
) -> None:
    if role in state.injector.watched and may_strike_before(state, role):
        nth = state.history.counts.get((role, output, schema, subject), 0) + 1
        offer_before(state, OutputTarget(role, output, None, schema, subject, nth, BEFORE), body)


def after_output(
    state: State, role: str, output: str, schema: str | None, subject: Token, body: Body
) -> None:
    nth, now = state.history.count((role, output, schema, subject)), state.agenda.now
    if role in state.injector.watched:
        offer(state, Site(OutputTarget(role, output, None, schema, subject, nth), now, now, body))


def before_touch(state: State, role: str, what: str, subject: Token) -> None:
    """The role is about to read its clock, set a timer, or run a line that uses a shared object."""
    if role in state.roles.away:
        return
    history = state.history
    nth = history.count((role, what, subject))
    if role not in state.injector.watched:
        return
    target = OutputTarget(role, what, None, None, subject, nth, BEFORE)
    is_armed = target in state.injector.armed
    if history.count((role, TOUCHES, state.agenda.now)) <= MAX_TOUCHES_IN_TICK or is_armed:
        offer_before(state, target)
    else:
        history.note(TOUCHES, role)
    if role not in state.roles.away:
        mark(state, role, max(Touched.READ, touched_by(state, role)))
