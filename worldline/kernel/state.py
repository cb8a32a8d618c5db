"""All that one world holds between two steps, in parts, and how to copy it.

The modules beside this one hold the rules that change it. `keys.py` must account for each field
that the future depends on.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from worldline.api.invariants import STEP, Invariant, failing
from worldline.api.world import Plan
from worldline.kernel.agenda import Agenda
from worldline.kernel.disk import Disk
from worldline.kernel.ends import EndName, Ends
from worldline.kernel.entries import Feed, Launch, Message, Route, Signal, Timer, Turn
from worldline.kernel.groups import groups_of
from worldline.kernel.host import Host, Runaway
from worldline.model.actions import DOWN, HALTING, Stop
from worldline.model.effects import Emit, Output, Stream
from worldline.model.events import Log
from worldline.model.file_trees import Tree
from worldline.model.inputs import Input
from worldline.model.interventions import Applied, Intervention
from worldline.model.targets import FOREVER, Link, Site, Target
from worldline.model.values import Body, Value
from worldline.model.verdicts import Verdict
from worldline.protocols.conversation import Conversation

MAX_PENDING = 250_000
RAISED = "raised"


class Constants:
    """What all copies of a world share."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.last = FOREVER if plan.stop is None else plan.stop
        self.heal = FOREVER if plan.heal is None else plan.heal
        self.facts = sorted(plan.facts, key=itemgetter(0))
        self.guards = tuple([check for check in plan.invariants if check.mode == STEP])
        self.kinds = frozenset([fault.kind for fault in plan.faults])
        self.names_outputs = any(f.names_bodies and f.kind in HALTING for f in plan.faults)
        free = [fault for fault in plan.faults if fault.is_free]
        self.raced = frozenset([role for fault in free for role in plan.roles if fault.races(role)])
        self.groups = groups_of(plan) if self.raced else {}
        self.routes: dict[tuple[str, str, type], Route] = {}
        self.samples: list[Body] = []  # The first body that took each route.
        self.addresses: dict[tuple[str, str, str], int] = {}

    def races(self, role: str, tick: int) -> bool:
        return role in self.raced and any(fault.races(role, tick) for fault in self.plan.faults)

    def group_of(self, role: str) -> str:
        """A name for the role's group, or for the role if it is in none."""
        return min(self.groups.get(role, (role,)))


@dataclass(slots=True)
class History:
    """What has happened."""

    log: Log = field(default_factory=Log)
    facts: list[int] = field(default_factory=list)  # Positions in the log, as is the next.
    decided: list[int] = field(default_factory=list)
    counts: dict[Hashable, int] = field(default_factory=dict)  # For each address, the last `nth`.
    this_tick: dict[Hashable, object] = field(default_factory=dict)  # For noticing ties.
    unvaried: frozenset[tuple[str, str]] = frozenset()  # See `model/assumptions.py`.
    cause: int = -1  # The position of the record that the present step follows from.

    def count(self, address: Hashable) -> int:
        nth = self.counts[address] = self.counts.get(address, 0) + 1
        return nth

    def note(self, what: str, role: str) -> None:
        """Record that the world depended on something which no schedule varies."""
        if (what, role) not in self.unvaried:
            self.unvaried |= {(what, role)}

    def copy(self) -> History:
        return History(
            self.log.copy(),
            self.facts[:],
            self.decided[:],
            self.counts.copy(),
            self.this_tick.copy(),
            self.unvaried,
        )


class Absence(NamedTuple):
    status: str
    until: int | None  # None if the role never comes back.


UNBORN = Absence(DOWN, None)  # Of a process that has yet to start.


class Deferred(NamedTuple):
    """An output that a handler made after its role was paused."""

    cause: int
    output: Output


class GoOn(NamedTuple):
    """The point in a backlog at which the role's own code goes on: after its deferred outputs."""

    cause: int


Waiting = Message | Timer | Launch | Signal | Deferred | GoOn


@dataclass(slots=True)
class Roles:
    """What the kernel keeps for each role, beside its host."""

    timers: dict[tuple[str, str], Timer] = field(default_factory=dict)
    stored: dict[str, dict[Value, bytes]] = field(default_factory=dict)  # Each `ctx.disk`.
    backlogs: dict[str, list[Waiting]] = field(default_factory=dict)  # Until a pause ends.
    # These are replaced and never changed in place, so copies share them.
    away: dict[str, Absence] = field(default_factory=dict)
    skews: dict[str, int] = field(default_factory=dict)
    seeds: dict[str, int] = field(default_factory=dict)
    stopped: dict[str, int] = field(default_factory=dict)  # In mid-step, with the step's cause.

    def is_down(self, role: str) -> bool:
        return role in self.away and self.away[role].status == DOWN

    def bring_back(self, role: str) -> None:
        self.away = {name: absence for name, absence in self.away.items() if name != role}

    def unstop(self, role: str) -> int | None:
        """Gives the cause of the step in which the role was stopped, if it was."""
        cause = self.stopped.get(role)
        self.stopped = {name: other for name, other in self.stopped.items() if name != role}
        return cause

    def defer(self, role: str, waiting: Waiting) -> None:
        """Keep something for a paused role. What comes to a role that is down is lost."""
        backlog = self.backlogs.setdefault(role, [])
        backlog.append(waiting)
        if len(backlog) > MAX_PENDING:
            raise Runaway(f"more than {MAX_PENDING:,} outputs waited for {role!r}")

    def copy(self) -> Roles:
        stored = {role: disk.copy() for role, disk in self.stored.items()} if self.stored else {}
        backlogs = {role: rest[:] for role, rest in self.backlogs.items()} if self.backlogs else {}
        shared = self.away, self.skews, self.seeds, self.stopped
        return Roles(self.timers.copy(), stored, backlogs, *shared)


class Cut(NamedTuple):
    """Links that hold or lose their traffic until a tick."""

    links: tuple[Link, ...]
    schemas: tuple[str, ...]  # Empty for all.
    subject: str  # A glob. Empty for all.
    loses: bool
    until: int


@dataclass(slots=True)
class Links:
    """The messages that are off the agenda, and the order of each feed."""

    joined: dict[Feed, int] = field(default_factory=dict)  # How many have entered each feed,
    passed: dict[Feed, int] = field(default_factory=dict)  # and how many have left it.
    early: dict[Turn, Message | None] = field(default_factory=dict)  # None if it was lost.
    cuts: tuple[Cut, ...] = ()
    parked: tuple[Message, ...] = ()  # Waiting to be overtaken.

    def copy(self) -> Links:
        return Links(
            self.joined.copy(), self.passed.copy(), self.early.copy(), self.cuts, self.parked
        )


@dataclass
class Life:
    """One process, from a start until it goes down."""

    began: int = 0  # A position in the log.
    signals: list[Signal] = field(default_factory=list)  # Those still to come.
    stop: Stop | None = None  # Set once it has been told to stop.
    handles_sigterm: bool = False
    has_exited: bool = False
    has_left: bool = False  # Whether it went down by an exit, and not by a crash.
    known_step: int = 0  # As much of `clock_step` as it has been told.


@dataclass
class System:
    """The operating system under one process: what outlives its crash."""

    disk: Disk = field(default_factory=Disk)
    unread: tuple[Stream, ...] = ()
    booted: int = 0  # The length of the log at its last crash.
    is_silent: bool = False
    booted_at: int | None = None  # The tick at which it came back from its last power cut.
    life: Life = field(default_factory=Life)
    clock_step: int = 0  # How far its wall clock has been set forward,
    clock_read_at: int = 0  # and the tick at which that was last read.
    idle_exits: int = 0  # How many in a row had no work between them.
    files_at_exit: Tree = ()


@dataclass(slots=True)
class Processes:
    """Empty in a world of plain roles, which is the only kind that is copied."""

    systems: dict[str, System] = field(default_factory=dict)
    listening: set[tuple[str, int]] = field(default_factory=set)  # Each that ever has.
    held: list[Launch] = field(default_factory=list)  # Waiting for one of those ports.
    lock_waiters: list[str] = field(default_factory=list)  # For a lock on a file.
    signalled: dict[str, int] = field(default_factory=dict)  # What each has yet to hear of.
    exited: set[str] = field(default_factory=set)
    # When each next has background work, and whether it may crash.
    chores: dict[str, tuple[int, bool]] = field(default_factory=dict)
    conversations: dict[tuple[str, ...], Conversation] = field(default_factory=dict)
    withheld: set[EndName] = field(default_factory=set)  # A proxy discards what these write.
    ends: Ends = field(default_factory=Ends)
    named: dict[Stream, Body] = field(default_factory=dict)  # The last write that each has framed.

    def system(self, role: str) -> System:
        if role not in self.systems:
            self.systems[role] = System()
        return self.systems[role]


# It is shown each site with the intervention armed there, and returns the one to apply.
Chooser = Callable[[Site, Intervention | None], Intervention | None]


@dataclass(slots=True)
class Injector:
    """Who picks the interventions, and those that have applied."""

    applied: list[Applied]
    armed: dict[Target, Intervention]
    raced: frozenset[str]  # The roles whose inputs may come in any order.
    points: frozenset[str]  # The kinds of fault that may strike, to which hosts offer points.
    chooser: Chooser | None = None
    shows_messages: bool = False  # Whether the chooser also sees those at which nothing is armed.
    watched: frozenset[str] = frozenset()  # The roles whose outputs are sites.
    has_varied: bool = False  # Whether it has met a choice that costs no budget.
    tries_orders: bool = False  # Whether to judge it under each order of its tied decisions.
    # Those who watch the world run may ask to hear of these.
    after_fault: tuple[Callable[[], None], ...] = ()
    after_step: tuple[Callable[[], None], ...] = ()
    on_put_off: Callable[[int], None] | None = None  # It is given the message's rank.
    caller: Callable[[str, Input, Emit], None] | None = None  # Calls each host in its place.


# Gives the name and the verdict of each `always` that does not hold of these roles' hosts.
Judge = Callable[[tuple[Invariant, ...], dict[str, Host]], list[tuple[str, Verdict]]]


def _judge(guards: tuple[Invariant, ...], hosts: dict[str, Host]) -> list[tuple[str, Verdict]]:
    return failing(guards, {name: host.visible() for name, host in hosts.items()})


@dataclass(slots=True)
class Checks:
    """The invariants that are checked after each step. It is replaced, and never changed."""

    guards: tuple[Invariant, ...]
    undecided: dict[str, Verdict] = field(default_factory=dict)  # The first UNKNOWN of each.
    judge: Judge = _judge
    errors: list[BaseException] | None = None  # For a debugger: what roles have raised.


@dataclass(slots=True)
class State:
    constants: Constants
    hosts: dict[str, Host]
    agenda: Agenda
    history: History
    roles: Roles
    links: Links
    processes: Processes
    injector: Injector
    checks: Checks
    ended: str | None = None  # RAISED, or the limit that was met.
    emitters: dict[str, Emit] | None = None  # Kept only during a run, since each holds this state.

    @classmethod
    def of(cls, plan: Plan) -> State:
        constants = Constants(plan)
        injector, checks = (
            Injector([], {}, constants.raced, constants.kinds),
            Checks(constants.guards),
        )
        parts = Agenda(), History(), Roles(), Links(), Processes()
        return cls(constants, {}, *parts, injector, checks)

    def copy(self) -> State:
        """The same world with no hosts, nothing armed and nobody watching."""
        return State(
            self.constants,
            {},
            self.agenda.copy(bool(self.injector.armed)),
            self.history.copy(),
            self.roles.copy(),
            self.links.copy(),
            self.processes,
            Injector(self.injector.applied[:], {}, self.constants.raced, self.injector.points),
            self.checks,
            self.ended,
        )

    def size(self) -> int:
        """About how many dictionary entries' worth of memory a copy takes, without its hosts."""
        agenda, history, roles, links = self.agenda, self.history, self.roles, self.links
        size = 60 + len(history.counts) + len(roles.timers) + 2 * len(agenda.ticks)
        size += len(history.log) // 4 + (agenda.order // 2 - agenda.steps) // 4
        if roles.stored or roles.backlogs or links.joined:
            stores = (*roles.stored.values(), *roles.backlogs.values(), links.joined, links.early)
            size += sum(map(len, stores))
        return size

    def record(
        self,
        kind: str,
        role: str | None,
        peer: str | None = None,
        body: Body = None,
        detail: object = None,
    ) -> int:
        """Add to the log, and give the record's position."""
        history = self.history
        history.log.append((kind, self.agenda.now, role, peer, body, history.cause, detail))
        return len(history.log) - 1

    def clock_of(self, role: str) -> int:
        """What a role's clock reads. A process's never goes back, so it is not healed."""
        now = self.agenda.now
        if now >= self.constants.heal and not self.hosts[role].is_process:
            return now
        return now + self.roles.skews.get(role, 0)

    def ending(self, tick: int) -> int:
        """When an effect that starts now, and would last until `tick`, ends."""
        heal = self.constants.heal
        return min(tick, heal) if self.agenda.now < heal else tick
