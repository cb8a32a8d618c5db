"""The kernel: takes what is due next, and gives one input to one host.

Replay, sampling, guided search, the model checker and attestation all step this class. They differ
in the hosts behind the roles, and in who picks the interventions: `arm` or `watch`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from typing import Any

from worldline.api.invariants import failing
from worldline.api.world import Plan
from worldline.kernel.agenda import (
    DELIVERIES,
    DOWN,
    FAULTS,
    FRESH,
    INJECTED,
    LATE,
    PAUSED,
    STARTS,
    TIMERS,
    UNBORN,
    Absence,
    Fact,
    Message,
    Output,
    Place,
    Return,
    Route,
    Start,
    Strike,
    Timer,
    named,
)
from worldline.kernel.host import FINISH, Finding, Runaway, as_raised
from worldline.kernel.races import Races
from worldline.kernel.state import Chooser, build
from worldline.model.assumptions import DECISION_TIE, TIE
from worldline.model.errors import is_finding, misuse
from worldline.model.events import Alarm, Fields, Grounds, Raised, Record
from worldline.model.interventions import CHOOSE, Intervention
from worldline.model.targets import (
    FOREVER,
    RACE,
    ChoiceTarget,
    ClockTarget,
    OutputTarget,
    PointTarget,
    Site,
    Target,
    TickTarget,
    settings_of,
    site_at,
)
from worldline.model.values import Token, stable_text, subject_of, token
from worldline.model.verdicts import FAIL, Verdict

MAX_STEPS_IN_TICK = 300_000
MAX_EVENTS_IN_STEP = 1_000_000
RAISED = "raised"


class Kernel(Races):
    __slots__ = ()

    def __init__(self, plan: Plan) -> None:
        """The caller then gives it a host for each role, in `hosts`."""
        super().__init__(plan)
        for role in plan.roles:
            at = plan.starts[role].at if role in plan.starts else 0
            self.schedule(Start(STARTS + self.next_order(), at, role))
        if plan.has_processes:
            self.away = dict.fromkeys(plan.starts, UNBORN)
            self.points = frozenset([fault.kind for fault in plan.faults])
        self.order += 2 * len(plan.facts)
        self._schedule_facts(0)

    # Picking interventions

    def arm(self, interventions: Iterable[Intervention]) -> None:
        """Have each apply when its target is met. None may be due before the present tick."""
        early = False
        for hit in interventions:
            target = hit.target
            self.armed[target] = hit
            if type(target) is TickTarget:
                self.schedule(Strike(FAULTS, target.at, hit))
            elif type(target) is OutputTarget:
                self.watched |= {target.role}
            elif type(target) is ChoiceTarget or type(target) is ClockTarget:
                early = True
            elif hit.kind == RACE:
                self.raced |= {hit.role or ""}
            if self.plan.has_processes:
                self.points |= {hit.kind}
        if early:  # Choices apply first, then skews and seeds, each as declared.
            first: list[Target] = [*map(ChoiceTarget, self.plan.chosen)]
            first += settings_of(self.hosts)
            for target in first:
                if target in self.armed:
                    self.strike(site_at(target))

    def watch(self, chooser: Chooser) -> None:
        """Show `chooser` every message, output and point that an allowed fault could strike.

        It sees what any earlier chooser picked.
        """
        first = self.chooser
        self.chooser = (
            chooser if first is None else lambda site, hit: chooser(site, first(site, hit))
        )
        for fault in self.plan.faults:
            self.watched = self.watched.union(fault.output_roles(list(self.hosts)))

    # The loop

    def run(self, until: int = FOREVER) -> None:
        """Take every step up to and including tick `until`."""
        until = min(until, self.constants.last)
        try:
            while self.ended is None and (self.due or self.open_tick(until)):
                self.step(whole_tick=True)
        except Runaway as runaway:
            self.ended = f"the world did not end: at tick {self.now}, {runaway}"

    def open_tick(self, until: int) -> bool:
        """Go on to the next tick at which something is due. False if none is, up to `until`."""
        if not self.advance(until):
            return False
        self.step_limit = min(self.steps + MAX_STEPS_IN_TICK, self.plan.max_steps)
        self.busy.clear()
        return True

    def step(self, whole_tick: bool = False) -> None:
        """Take the first entry of the present tick, or all of them."""
        due = self.due
        while due and self.ended is None:
            if self.steps >= self.step_limit:
                whole = self.steps >= self.plan.max_steps
                limit = f"{self.steps:,} steps" if whole else f"{MAX_STEPS_IN_TICK:,} in one tick"
                raise Runaway(f"it met the step limit of {limit}")
            self.steps += 1
            entry = self.race(heappop(due)) if self.raced else heappop(due)
            if type(entry) is not tuple:
                self._take(entry)
            elif self.armed or self.chooser or self.cuts or self.parked or self.joined:
                self.fall_due(build(Message, entry))
            else:
                self.deliver(entry)  # type: ignore[arg-type]
            if self.after_step:
                for hook in self.after_step:
                    hook()
            if not whole_tick:
                break

    def _take(self, entry: Any) -> None:
        if type(entry) is Message:
            return self.fall_due(entry)
        self.cause = -1
        if type(entry) is Timer:
            self._fire(entry)
        elif type(entry) is Start:
            self._start(entry)
        elif type(entry) is Fact:
            self._fact(entry)
        elif type(entry) is Return:
            self._come_back(entry)
        else:
            self._strike_at_tick(entry.hit)

    def finish(self) -> None:
        """Let processes say whether they are stuck."""
        if self.plan.has_processes:
            if self.held and not self.applied and self.ended is None:
                role = self.held[0].role
                host, port = self.plan.starts[role].after or ("", 0)
                advice = "Check after=, and that the world lasts long enough."
                if said := self.hosts[host].output()[-3:]:
                    advice += f" {host} last said: {' '.join(line for _, line in said)}"
                raise misuse(
                    f"{role} never started: {host}:{port} never listened. {advice}",
                    self.plan.lines[role],
                )
            quiet = not any(map(self.is_live, self.pending()))
            for role in self.hosts:
                if self.ended is None and self.hosts[role].is_process and role not in self.away:
                    self.cause = -1
                    self._call(role, Record(FINISH, self.now, role, None, None, -1, quiet))

    def close(self, unwinds: bool = True, unwinds_crashed: bool = True) -> None:
        """Let the hosts go. What they do as they unwind is no output."""
        hosts, self.hosts = self.hosts, {}
        if self.plan.has_processes:
            self.hosts, self.away = hosts, dict.fromkeys(hosts, Absence(DOWN, None))
            for host in hosts.values():
                host.release(unwinds, unwinds_crashed)
        self.unwatch()

    # Inputs

    def deliver(self, message: Message) -> None:
        rank, _, route, body, _, _, cause, sent_at, place, _, self.marking = message
        to, busy, log = route.to, self.busy, self.log
        if self.away or self.ended:
            if self.is_down(to):
                log.append(Record("lost", self.now, to, route.sender, body, cause, "it is down"))
                self.cause = len(log) - 1
                return self.refuse(message)
            if to in self.away:
                return self.defer(to, named(message))
            if self.ended:
                return None
        if to in busy and (place is None or place.feed != busy[to]):
            self.note_tie(to, rank)
        busy[to] = place and place.feed
        self.cause = len(log)
        receipt = ("receive", self.now, to, route.sender, body, cause, sent_at)
        log.append(receipt)
        try:  # This is `_call`, written out because it is the hot path.
            if self.caller is None:
                self.hosts[to].handle(self, receipt)
            else:
                self.caller(self.hosts[to], receipt)
        except BaseException as error:
            self._raised(to, error)
        if self.away and self.is_down(to):
            self._wipe(to)
        if self.guards:
            self._guard(to)

    def _call(self, role: str, given: Fields) -> None:
        try:
            if self.caller is None:
                self.hosts[role].handle(self, given)
            else:
                self.caller(self.hosts[role], given)
        except BaseException as error:
            self._raised(role, error)
        if self.away and self.is_down(role):
            self._wipe(role)
        if self.guards:
            self._guard(role)

    def _guard(self, role: str | None) -> None:
        """Check each `always`, once all of the plain roles have had their start."""
        if self.ended is None and (self.now or not any(map(self._starts_plain_role, self.due))):
            live = (name for name, host in self.hosts.items() if not host.is_process)
            for name, verdict in self.verdicts([name for name in live if not self.is_down(name)]):
                if verdict.name != FAIL:
                    self.undecided = {name: verdict} | self.undecided
                elif self.ended is None:
                    reason = verdict.reason or f"{name} stopped holding at tick {self.now}"
                    lines = tuple(map(stable_text, verdict.witness))
                    self.record("raise", role, detail=Raised(name, reason, lines))
                    self.ended = RAISED

    def _starts_plain_role(self, entry: Any) -> bool:
        return type(entry) is Start and not self.hosts[entry.role].is_process

    def verdicts(self, live: list[str]) -> list[tuple[str, Verdict]]:
        """Of each `always` that does not pass."""
        return failing(self.guards, {name: self.hosts[name].visible() for name in live})

    def _raised(self, role: str, error: BaseException) -> None:
        if not is_finding(error):
            raise error
        if not self.is_down(role):  # Otherwise it had crashed before it got this far.
            self.record("raise", role, detail=as_raised(role, error))
            self.ended = RAISED
            if self.errors is not None:
                self.errors.append((error.__cause__ if type(error) is Finding else None) or error)

    def _start(self, start: Start, kind: str = "start") -> None:
        if self.away.get(start.role) is UNBORN:
            if (port := self.plan.starts[start.role].after) and port not in self.listening:
                self.held += (start,)
                return
            self.away = {name: absence for name, absence in self.away.items() if name != start.role}
        if start.role not in self.away:
            self.cause = self.record(kind, start.role)
            self._call(start.role, self.log.last())
        elif not self.is_down(start.role):
            self.defer(start.role, start)

    def _fire(self, timer: Timer) -> None:
        rank, _, role, name, cause = timer
        if self.timers.get((role, name)) is not timer:
            return None
        if role in self.away:
            return self.defer(role, timer)
        del self.timers[role, name]
        if role in self.busy and self.busy.get((TIE, role)) != rank:
            self.note_tie(role, rank)
        self.busy[role] = None
        self.cause = len(self.log)
        fired = ("timer", self.now, role, None, None, cause, name)
        self.log.append(fired)
        self._call(role, fired)

    def _fact(self, fact: Fact) -> None:
        after = self.constants.facts[fact.number + 1 : fact.number + 2] if fact.number >= 0 else ()
        if after and after[0][0] > self.now:
            self._schedule_facts(fact.number + 1)
        position = self.record("truth", fact.role, None, fact.body)
        self.facts.append(position)
        if fact.role is not None:
            route = Route(-1, None, fact.role, "", (), 0, False, False)  # type: ignore[arg-type]
            now = self.now
            self.deliver(
                Message(fact.rank, now, route, fact.body, None, 0, position, now, None, FRESH, None)
            )

    def _schedule_facts(self, first: int) -> None:
        """The declared facts of one tick are on the agenda at a time, which keeps copies small."""
        facts, number = self.constants.facts, first
        while number < len(facts) and facts[number][0] == facts[first][0]:
            self.schedule(Fact(DELIVERIES + number, *facts[number], number))
            number += 1

    # Effects, which hosts ask for. `send` is the network's.

    def set_timer(self, role: str, name: str, after: int) -> None:
        if self._must_wait(role):
            return self.defer_output(role, "set_timer", name, after)
        if (role, name) in self.timers:
            self.cancel_timer(role, name)
        log, due = self.log, self.now + after
        order = self.order = self.order + 2
        timer = self.timers[role, name] = build(Timer, (TIMERS + order, due, role, name, len(log)))
        log.append(("set", self.now, role, None, None, self.cause, build(Alarm, (name, due))))
        heappush(self.agenda.get(due) or self.entries_at(due), timer)
        if not after:  # It follows from this step, so the two are not a tie.
            self.busy[TIE, role] = timer.rank

    def cancel_timer(self, role: str, name: str) -> None:
        if self._must_wait(role):
            return self.defer_output(role, "cancel_timer", name)
        if (timer := self.timers.pop((role, name), None)) is not None:
            self.record("cancel", role, detail=build(Alarm, (name, timer.due)))

    def decide(self, role: str, body: Any, grounds: Grounds) -> None:
        if self._must_wait(role):
            return self.defer_output(role, "decide", body, grounds)
        self.decided.append(self.record("decide", role, None, body, grounds))
        if (first := self.busy.setdefault((DECISION_TIE,), role)) != role:
            self.note(DECISION_TIE, first)
            self.note(DECISION_TIE, role)
        self._after_output(role, "decide", type(body).__name__, subject_of(body), body)

    def write(self, role: str, key: Any, data: bytes | None) -> None:
        """Make a value durable. None deletes the key."""
        if self._must_wait(role):
            return self.defer_output(role, "write", key, data)
        disk = self.disks.setdefault(role, {})
        if data is None:
            disk.pop(key, None)
        else:
            disk[key] = data
        self.record("disk", role, detail=token(key))
        self._after_output(role, "disk", None, token(key), None)

    def file(self, role: str, action: str, *arguments: Any) -> None:
        """Pass on a change or a sync to a process's volume. Neither is an event."""
        if self._must_wait(role):
            return self.defer_output(role, "file", action, *arguments)
        getattr(self.system(role).volume, action)(*arguments)
        if not action.startswith("sync"):
            self._after_output(role, "file", None, arguments[0], None)

    def listen(self, role: str, port: int) -> None:
        """A port has started to listen. Processes that were held for it may now start."""
        if not self.is_down(role):
            self.listening |= {(role, port)}
            held, self.held = self.held, ()
            for start in held:
                self.schedule(start._replace(due=self.now))

    def exit(self, role: str) -> None:
        """A command has ended by itself."""
        if not self.is_down(role):
            self.exited |= {role}

    def point(self, role: str, kind: str, name: str) -> bool:
        """Offer a place inside a process to one kind of fault. The host carries the fault out."""
        if role in self.away:
            return False
        target = PointTarget(role, kind, name, self.count((role, kind, name)))
        return self.strike(site_at(target, self.now))

    def choose(self, role: str, name: str, tokens: Sequence[Token]) -> int:
        """The position of the value that `ctx.choose` gives."""
        if len(tokens) == 1 or self.is_down(role):
            return 0
        target = PointTarget(role, CHOOSE, name, self.count((role, CHOOSE, name)))
        return [*map(repr, tokens)].index(repr(self.vary(target, *tokens)))

    def _must_wait(self, role: str) -> bool:
        if len(self.log) - self.cause > MAX_EVENTS_IN_STEP and self.cause >= 0:
            raise Runaway(f"one handler made more than {MAX_EVENTS_IN_STEP:,} events")
        return role in self.away

    def _after_output(self, role: str, output: str, schema: Any, subject: Any, body: Any) -> None:
        nth = self.count((role, output, schema, subject))
        if role in self.watched:
            target = OutputTarget(role, output, None, schema, subject, nth)
            self.strike(Site(target, self.now, self.now, body))

    # What a fault can do to a role

    def _strike_at_tick(self, hit: Intervention) -> None:
        who = hit.target.who  # type: ignore[union-attr]
        if hit.fault.opens_at(self, who) > self.now:
            self.steps -= 1  # It found no target, so this world is the same as one without it.
            return
        were_down = [role for role in self.away if self.is_down(role)]
        self.next_order()
        self.strike(site_at(hit.target, self.now))
        for role in self.away:
            if self.is_down(role) and role not in were_down:
                self._wipe(role)
                if self.guards:
                    self._guard(role)

    def halt(self, role: str, status: str, ticks: int | None) -> None:
        """Pause a role, or take it down. One that goes down loses its memory as the step ends."""
        end = self.ending(FOREVER if ticks is None else self.now + ticks)
        until = None if end == FOREVER else end
        self.away = self.away | {role: Absence(status, until)}
        if until is not None:
            fault = len(self.log) - 1
            self.schedule(Return(STARTS + self.next_order(), until, role, status, fault))

    def skew(self, role: str, ticks: int) -> None:
        self.skews = self.skews | {role: ticks}

    def reseed(self, role: str, seed: int) -> None:
        self.seeds = self.seeds | {role: seed}

    def inject(self, role: str | None, body: Any) -> None:
        """Make a fact true, and hand it to `role` ahead of this tick's other deliveries."""
        self.schedule(Fact(INJECTED + self.next_order(), self.now, role, body, -1))

    def _wipe(self, role: str) -> None:
        if self.hosts[role].is_process:
            self.crash_system(role)
        self.hosts[role] = self.hosts[role].crashed(self, role)
        self.timers = {key: timer for key, timer in self.timers.items() if timer.role != role}
        self.backlogs.pop(role, None)

    def _come_back(self, back: Return) -> None:
        role = back.role
        if self.away.get(role) != (back.status, self.now):
            return None  # A crash overtook this pause.
        self.away = {name: absence for name, absence in self.away.items() if name != role}
        self.cause = back.cause
        if back.status == DOWN:
            return self._start(Start(back.rank, back.due, role), "restart")
        self.record("resume", role)
        backlog = self.backlogs.pop(role, [])
        for position, waiting in enumerate(backlog):
            if role in self.away and self.away[role].status == PAUSED:
                return self.backlogs.setdefault(role, []).extend(backlog[position:])
            if self.ended:
                return None
            if type(waiting) is Message and waiting.route.is_stream:
                waiting = self.joining(waiting, backlog)
            self._catch_up(role, waiting)

    def _catch_up(self, role: str, waiting: Any) -> None:
        self.cause = getattr(waiting, "cause", -1)
        if type(waiting) is Message:  # A backlog keeps its order, as a feed does.
            self.deliver(waiting._replace(place=Place(role, 0)))
        elif type(waiting) is Timer:
            self._fire(waiting)
        elif type(waiting) is Start:
            self._start(waiting)
        elif type(waiting) is Output and role not in self.away:
            getattr(self, waiting.action)(role, *waiting.arguments)
            if self.is_down(role):
                self._wipe(role)
                if self.guards:
                    self._guard(role)

    # Questions about the state

    def is_live(self, entry: Any) -> bool:
        """False for a timer that was cancelled, replaced or lost, and for an armed fault."""
        if type(entry) is Timer:
            return self.timers.get((entry.role, entry.name)) is entry
        return type(entry) is not Strike

    def is_crowded(self, role: str) -> bool:
        """Whether a process has another wake-up on this tick."""
        return self.hosts[role].is_process and any(
            (entry.route.to == role and entry.stage <= LATE)
            if type(entry) is Message
            else (type(entry) is Timer and entry.role == role and self.is_live(entry))
            for entry in map(named, self.due)
        )

    def unsettled(self) -> bool:
        """Whether a fault is still in effect."""
        return (
            any(absence.until is not None for absence in self.away.values())
            or any(type(entry) is Message and entry.stage == LATE for entry in self.pending())
            or any(cut.until > self.constants.last for cut in self.cuts)
        )
