"""A role's life: giving its host each input, and its pauses, crashes and restarts."""

from __future__ import annotations

from dataclasses import replace
from signal import SIGKILL, Signals

from worldline.api.servers import Server
from worldline.kernel import exits
from worldline.kernel.aftermath import crash_system
from worldline.kernel.effects import emitter
from worldline.kernel.entries import Launch, Message, PlainMessage, Signal, Timer
from worldline.kernel.host import Finding, as_raised
from worldline.kernel.races import note_tie
from worldline.kernel.sending import as_system
from worldline.kernel.state import RAISED, UNBORN, Life, State
from worldline.kernel.tcp.crashes import refuse
from worldline.kernel.tcp.parts import parts_of
from worldline.model.actions import (
    CLOCK_STEP,
    END,
    HALTING,
    KILL,
    OUT_OF_MEMORY,
    READ_FILES,
    Aftermath,
)
from worldline.model.assumptions import TIE
from worldline.model.errors import is_finding
from worldline.model.events import Raised
from worldline.model.file_trees import FIRST_BOOT
from worldline.model.inputs import Arrive, Crash, Input, Interrupt, Receive, Resume, Start, Timeout
from worldline.model.segments import Packet
from worldline.model.targets import PREEMPT
from worldline.model.values import build, stable_text
from worldline.model.verdicts import FAIL

_SLOW = frozenset({PREEMPT})
_SLOW_IF_NATIVE = _SLOW | HALTING | {CLOCK_STEP}


def call(state: State, role: str, given: Input) -> None:
    """Give one input to a role's host, and carry out its effects as they come."""
    emit = state.emitters[role] if state.emitters else emitter(state, role)
    injector = state.injector
    try:
        if injector.caller is not None:
            injector.caller(role, given, emit)
        elif role in injector.watched:
            state.hosts[role].handle(given, emit)
        else:
            state.hosts[role].handle_whole(given, emit)
    except BaseException as error:
        _on_error(state, role, error)
    if role in state.roles.away and state.roles.is_down(role):
        wipe(state, role)
    elif state.checks.guards:
        _check_guards(state, role)


def _on_error(state: State, role: str, error: BaseException) -> None:
    if not is_finding(error):
        raise error
    if not state.roles.is_down(role):  # Otherwise it had crashed before it got this far.
        exits.report(state, role, as_raised(role, error))
        if state.ended is not None and state.checks.errors is not None:
            cause = error.__cause__ if type(error) is Finding else None
            state.checks.errors.append(cause or error)


def receive(state: State, message: PlainMessage) -> None:
    """This is the hot path, so it calls out only for what is unusual."""
    rank, _, route, body, _, _, cause, sent_at, turn, _, marking = message
    role, sender, now, history = route.to, route.sender or None, state.agenda.now, state.history
    if role in state.roles.away:
        return _receive_while_away(state, build(Message, message))
    if state.ended:
        return None
    this_tick, log = history.this_tick, history.log
    if role in this_tick and (turn is None or turn.feed != this_tick[role]):
        note_tie(state, role, rank)
    this_tick[role] = turn and turn.feed
    history.cause = len(log)
    log.append(("receive", now, role, sender, body, cause, sent_at))
    clock = state.clock_of(role) if state.roles.skews else now
    call(state, role, build(Receive, (clock, sender, body, sent_at, marking)))


def _receive_while_away(state: State, message: Message) -> None:
    role, history = message.route.to, state.history
    if not state.roles.is_down(role):
        if state.hosts[role].is_process and isinstance(message.body, Packet):
            return _receive_while_paused(state, message)
        return state.roles.defer(role, message)
    history.cause = message.cause
    history.cause = state.record(
        "lost", role, message.route.sender or None, message.body, "it is down"
    )
    refuse(state, message)


def _receive_while_paused(state: State, message: Message) -> None:
    """A pause stops a process, and not its operating system."""
    role, sender = message.route.to, message.route.sender
    state.history.cause = message.cause
    state.history.cause = state.record("receive", role, sender, message.body, message.sent_at)
    with as_system(state, role):
        for part in parts_of(message.body, message.marking):
            call(state, role, Arrive(state.clock_of(role), sender, part))


def fire(state: State, timer: Timer) -> None:
    role, history, roles = timer.role, state.history, state.roles
    if roles.timers.get((role, timer.name)) is not timer:
        return None
    if role in roles.away:
        return roles.defer(role, timer)
    del roles.timers[role, timer.name]
    if role in history.this_tick and history.this_tick.get((TIE, role)) != timer.rank:
        note_tie(state, role, timer.rank)
    history.this_tick[role] = None
    history.cause = len(history.log)
    history.log.append(("timer", state.agenda.now, role, None, None, timer.cause, timer.name))
    call(state, role, Timeout(state.clock_of(role), timer.name))


def start(state: State, launch: Launch, is_restart: bool = False) -> None:
    role, roles = launch.role, state.roles
    if roles.away.get(role) is UNBORN:
        port = state.constants.plan.starts[role].after
        if port and port not in state.processes.listening:
            return state.processes.held.append(launch)
        roles.bring_back(role)
    if role not in roles.away:
        state.history.cause = state.record("restart" if is_restart else "start", role)
        call(state, role, _start_of(state, role, is_restart))
    elif not roles.is_down(role):
        roles.defer(role, launch)


def go_on(state: State, role: str) -> None:
    """Tell a role that its pause is over."""
    if role not in state.roles.away:
        if (cause := state.roles.unstop(role)) is not None:
            state.history.cause = cause
        call(state, role, Resume(state.clock_of(role)))


def _start_of(state: State, role: str, is_restart: bool) -> Start:
    clock, plan = state.clock_of(role), state.constants.plan
    skew, seed = clock - state.agenda.now, state.roles.seeds.get(role, 0)
    given = Start(clock, is_restart, skew, seed, _points(state, role))
    if state.hosts[role].is_process:
        booted_at = state.processes.system(role).booted_at
        given.booted = None if booted_at is None else booted_at + skew
        given.is_service = role in plan.restarts
        given.tolerated = frozenset([finding for finding, whose in plan.tolerated if whose == role])
        if plan.clients and not isinstance(plan.roles[role], Server):
            given.points |= {READ_FILES}
    return given


def send_signal(state: State, signal: Signal) -> None:
    role = signal.role
    if not exits.is_coming(state, signal):
        return None
    if role in state.roles.away and signal.number != SIGKILL:
        return state.roles.defer(role, signal)
    state.processes.system(role).life.signals.remove(signal)
    state.history.cause = signal.cause
    name = Signals(SIGKILL if signal.number == OUT_OF_MEMORY else signal.number).name
    state.history.cause = state.record("signal", role, detail=name)
    is_kill = signal.number == SIGKILL
    number = int(SIGKILL) if is_kill else exits.take_signal(state, role)
    call(state, role, Interrupt(state.clock_of(role), number))
    if not is_kill or state.ended is not None:
        return None
    exits.on_exit(state, role, "was ended by SIGKILL")
    wipe(state, role)


def _points(state: State, role: str) -> frozenset[str]:
    """Some sites are slow to offer, so only a role that their fault may strike hears of it."""
    injector, faults = state.injector, state.constants.plan.faults
    slow = injector.points & (_SLOW_IF_NATIVE if state.hosts[role].is_native else _SLOW)
    if not slow:
        return injector.points
    armed = {hit.kind for hit in injector.armed.values() if hit.role == role}
    return injector.points - (slow - armed - {f.kind for f in faults if f.takes_role(role)})


def wipe(state: State, role: str) -> None:
    """Take the memory, the timers and the backlog of a role that has just gone down."""
    host, roles = state.hosts[role], state.roles
    boot = FIRST_BOOT
    if host.is_process:
        system = state.processes.system(role)
        boot = crash_system(state, role, Aftermath(KILL, END) if system.life.has_left else None)
        state.processes.signalled.pop(role, None)
        state.processes.chores.pop(role, None)
        system.life = Life(len(state.history.log))
    is_final = roles.away[role].until is None
    crash = Crash(state.clock_of(role), dict(roles.stored.get(role, ())), boot, is_final)
    host.handle(crash, emitter(state, role))
    roles.timers = {key: timer for key, timer in roles.timers.items() if timer.role != role}
    roles.backlogs.pop(role, None)
    roles.unstop(role)
    if state.checks.guards:
        _check_guards(state, role)


def _check_guards(state: State, role: str) -> None:
    """Check each `always`, once all of the plain roles have had their start."""
    now, checks = state.agenda.now, state.checks
    plain = {name: host for name, host in state.hosts.items() if not host.is_process}
    is_starting = not now and any(type(e) is Launch and e.role in plain for e in state.agenda.due)
    if state.ended is not None or is_starting:
        return
    live = {name: host for name, host in plain.items() if not state.roles.is_down(name)}
    broken = checks.judge(checks.guards, live)
    if broken and state.roles.stopped:  # A role's state may be half changed in mid-handler.
        others = {name: host for name, host in live.items() if name not in state.roles.stopped}
        still = dict(checks.judge(checks.guards, others))
        broken = [(name, verdict) for name, verdict in broken if name in still]
    for name, verdict in broken:
        if verdict.name != FAIL:
            undecided = {name: verdict} | state.checks.undecided
            state.checks = replace(checks, undecided=undecided)
        elif state.ended is None:
            reason = verdict.reason or f"{name} stopped holding at tick {now}"
            lines = tuple(map(stable_text, verdict.witness))
            state.record("raise", role, detail=Raised(name, reason, lines))
            state.ended = RAISED
