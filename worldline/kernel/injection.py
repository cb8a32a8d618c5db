"""Offering a site to the schedule or the search, and what a fault then does to roles and links."""

from __future__ import annotations

from collections.abc import Callable

from worldline.kernel.entries import INJECTED, Fact, Message
from worldline.kernel.exits import begin_to_stop, halt, kill_one
from worldline.kernel.state import UNBORN, Cut, State
from worldline.model.actions import (
    DOWN,
    PAUSED,
    CutLinks,
    Halt,
    Inform,
    KillOne,
    MessageAction,
    RoleAction,
    SetSeed,
    SkewClock,
    StepClock,
    Stop,
)
from worldline.model.faults import KINDS, Impact
from worldline.model.interventions import Applied
from worldline.model.targets import FOREVER, Amount, Site, Target, TickTarget, links_of, role_of


def offer(
    state: State,
    site: Site,
    message: Message | None = None,
    act_on_message: Callable[[State, Message, MessageAction], None] | None = None,
) -> bool:
    """Apply the intervention that is armed or chosen at `site`. False if there is none."""
    injector = state.injector
    hit = injector.armed.get(site.target) if injector.armed else None
    if hit is not None and not hit.fault.applies(site, hit.amount):
        hit = None
    if injector.chooser is not None:
        hit = injector.chooser(site, hit)
    if hit is None:
        return False
    injector.armed.pop(site.target, None)
    injector.applied.append(Applied(hit, site))
    if message is not None:
        route, now = message.route, state.agenda.now
        fault = ("fault", now, route.to, route.sender, message.body, message.cause, hit)
        state.history.log.append(fault)
    elif state.agenda.now >= 0:
        state.record("fault", hit.role, detail=hit)
    for action in hit.fault.apply(site, hit.amount, state.constants.plan.faults):
        if isinstance(action, RoleAction):
            _act(state, action)
        elif message is not None and act_on_message is not None:
            act_on_message(state, message, action)
    for hook in injector.after_fault:
        hook()
    return True


def vary(state: State, target: Target, usual: Amount, *variants: Amount) -> Amount:
    """Offer the search a choice that costs no budget, and give what it chose."""
    now = state.agenda.now
    state.injector.has_varied = True
    is_varied = offer(state, Site(target, now, now, variants=variants, usual=usual))
    return state.injector.applied[-1].hit.amount if is_varied else usual


def _act(state: State, action: RoleAction) -> None:
    agenda, roles = state.agenda, state.roles
    match action:
        case CutLinks(links, schemas, subject, loses, ticks):
            until = state.ending(agenda.now + ticks)
            state.links.cuts += (Cut(links, schemas, subject, loses, until),)
        case Halt(role, status, ticks):
            halt(
                state, role, status, state.ending(FOREVER if ticks is None else agenda.now + ticks)
            )
        case KillOne(role) if state.hosts[role].is_native:
            kill_one(state, role)
        case Stop(role) if state.hosts[role].is_process:
            begin_to_stop(state, action)
        case Stop(role, _, ticks):
            _act(state, Halt(role, DOWN, ticks))
        case StepClock(role, ticks) if state.hosts[role].is_process:
            state.processes.system(role).clock_step += ticks
        case SkewClock(role, ticks) | StepClock(role, ticks):
            roles.skews = roles.skews | {role: roles.skews.get(role, 0) + ticks}
        case SetSeed(role, seed):
            roles.seeds = roles.seeds | {role: seed}
        case Inform(role, body):
            agenda.schedule(Fact(INJECTED + agenda.next_order(), agenda.now, role, body, -1))


def opens_at(state: State, target: TickTarget) -> int:
    """The first tick at whose start a fault can strike this, if no other fault comes first."""
    effect, role = KINDS[target.kind].impact, role_of(target)
    if role is None:
        exists = all(name in state.hosts for link in links_of(target) for name in link)
        return 0 if exists else FOREVER
    if effect is Impact.INFORMS:  # Its body comes from the scenario, which must declare it.
        faults = (fault for fault in state.constants.plan.faults if fault.kind == target.kind)
        return 0 if any(target.who in fault.spots(()) for fault in faults) else FOREVER
    if role not in state.hosts or role in state.processes.exited:
        return FOREVER
    absence = state.roles.away.get(role)
    if absence is UNBORN:  # It may start at any later tick.
        return state.agenda.now + 1
    if absence is None or effect is Impact.SHIFTS_CLOCK:
        return 0
    if absence.status == PAUSED and effect is Impact.KILLS:
        return 0
    # A role returns after the faults of its last tick, so one tick is added.
    return FOREVER if absence.until is None else absence.until + 1
