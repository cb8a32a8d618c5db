"""All that one world holds between two steps, and how to copy it."""

from __future__ import annotations

from collections.abc import Callable
from operator import itemgetter
from typing import Any, Self

from worldline.api.invariants import STEP
from worldline.api.world import Plan
from worldline.kernel.agenda import (
    DOWN,
    Absence,
    Cut,
    Marking,
    Message,
    Output,
    Place,
    Route,
    Start,
    Strike,
    Timer,
    Waiting,
)
from worldline.kernel.clock import Clock
from worldline.kernel.host import Host, Runaway
from worldline.model.events import Fields, Log
from worldline.model.interventions import Applied, Intervention
from worldline.model.targets import FOREVER, Site, Target
from worldline.model.verdicts import Verdict

MAX_PENDING = 250_000

# It is shown each site with the intervention armed there, and returns the one to apply.
Chooser = Callable[[Site, Intervention | None], Intervention | None]

# Calling a named tuple's class runs Python code. This builds the same tuple in a third of the time.
build: Any = tuple.__new__

NOTHING: frozenset[Any] = frozenset()


class Constants:
    """What all copies of a world share."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.last = FOREVER if plan.stop is None else plan.stop
        self.heal = FOREVER if plan.heal is None else plan.heal
        self.facts = sorted(plan.facts, key=itemgetter(0))
        self.guards = tuple([check for check in plan.invariants if check.mode == STEP])
        free = [fault for fault in plan.faults if fault.is_free]
        self.raced = frozenset([role for fault in free for role in plan.roles if fault.races(role)])
        self.routes: dict[tuple[str, str, type], Route] = {}
        self.samples: list[Any] = []  # The first body that took each route.
        self.addresses: dict[tuple[str, str, str], int] = {}


class State(Clock):
    """`keys.py` must account for each field that the future depends on."""

    __slots__ = (
        "after_fault",
        "after_step",
        "applied",
        "armed",
        "away",
        "backlogs",
        "busy",
        "caller",
        "cause",
        "chooser",
        "constants",
        "conversations",
        "counts",
        "cuts",
        "decided",
        "disks",
        "early",
        "ended",
        "errors",
        "exited",
        "facts",
        "guards",
        "has_varied",
        "held",
        "hosts",
        "joined",
        "listening",
        "log",
        "marking",
        "order",
        "parked",
        "passed",
        "plan",
        "points",
        "raced",
        "routes",
        "seeds",
        "skews",
        "step_limit",
        "steps",
        "systems",
        "timers",
        "undecided",
        "unvaried",
        "watched",
        "withheld",
    )  # fmt: skip

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        self.hosts: dict[str, Host] = {}
        self.constants = Constants(plan)
        self.routes = self.constants.routes
        self.order = 0  # Grows by two for each entry scheduled. Odd numbers are for duplicates.
        self.steps = self.step_limit = 0
        self.ended: str | None = None  # RAISED, or the limit that was met.
        self.timers: dict[tuple[str, str], Timer] = {}
        self.disks: dict[str, dict[Any, bytes]] = {}  # What a crash would leave.
        self.counts: dict[Any, int] = {}  # For each address, the last `nth`.
        self.joined: dict[Any, int] = {}  # For each feed, how many messages have entered it,
        self.passed: dict[Any, int] = {}  # and how many have left it.
        self.early: dict[Place, Message | None] = {}  # Waiting for its turn. None if it was lost.
        self.backlogs: dict[str, list[Waiting]] = {}  # What waits for a pause to end.

        # These are replaced and never changed in place, so copies share them.
        self.away: dict[str, Absence] = {}
        self.skews: dict[str, int] = {}
        self.seeds: dict[str, int] = {}
        self.undecided: dict[str, Verdict] = {}  # The first UNKNOWN of each `always`.
        self.cuts: tuple[Cut, ...] = ()
        self.parked: tuple[Message, ...] = ()  # Waiting to be overtaken.
        self.listening: frozenset[tuple[str, int]] = NOTHING  # Each role and port that ever has.
        self.held: tuple[Start, ...] = ()  # Waiting for one of those.
        self.exited: frozenset[str] = NOTHING
        # Only processes have these three, and their worlds are never copied.
        self.systems: dict[str, Any] = {}
        self.conversations: dict[Any, Any] = {}
        self.withheld: frozenset[Any] = NOTHING  # The messages that a proxy has kept back.

        self.log = Log()
        self.facts: list[int] = []  # Positions in the log, as is the next.
        self.decided: list[int] = []
        self.applied: list[Applied] = []
        self.unvaried: frozenset[tuple[str, str]] = NOTHING  # See `model/assumptions.py`.
        self.busy: dict[Any, Any] = {}  # What has happened on this tick, for noticing ties.
        self.unwatch()

    def unwatch(self) -> None:
        self.cause = -1  # The position of the record that the present step follows from.
        self.marking: Marking | None = None  # Of the message that a host is handling.
        self.armed: dict[Target, Intervention] = {}
        self.chooser: Chooser | None = None
        self.guards, self.raced = self.constants.guards, self.constants.raced
        self.has_varied = False  # Whether it has met a choice that costs no budget.
        self.watched: frozenset[str] = NOTHING  # The roles whose outputs are sites.
        self.points: frozenset[str] = NOTHING  # The kinds of fault that hosts offer points to.
        self.caller: Callable[[Host, Fields], None] | None = None  # Calls hosts in its place.
        self.errors: list[BaseException] | None = None  # For a debugger: what roles have raised.
        self.after_step: tuple[Callable[[], None], ...] = ()
        self.after_fault: tuple[Callable[[], None], ...] = ()

    def copy(self, hosts: dict[str, Host]) -> Self:
        """The same world over other hosts, with nothing armed and nobody watching."""
        other = object.__new__(type(self))
        self.copy_clock_to(other, Strike if self.armed else None)
        other.plan, other.constants, other.routes = self.plan, self.constants, self.routes
        other.hosts, other.order, other.ended = hosts, self.order, self.ended
        other.steps, other.step_limit, other.unvaried = self.steps, self.step_limit, self.unvaried
        other.away, other.skews, other.seeds = self.away, self.skews, self.seeds
        other.undecided = self.undecided
        other.cuts, other.parked = self.cuts, self.parked
        other.listening, other.held, other.exited = self.listening, self.held, self.exited
        other.systems, other.withheld = self.systems, self.withheld
        other.conversations = self.conversations
        other.timers, other.counts = self.timers.copy(), self.counts.copy()
        other.joined, other.passed = self.joined.copy(), self.passed.copy()
        other.early, other.busy = self.early.copy(), self.busy.copy()
        other.disks = {role: disk.copy() for role, disk in self.disks.items()} if self.disks else {}
        other.backlogs = {r: rest[:] for r, rest in self.backlogs.items()} if self.backlogs else {}
        other.log, other.facts, other.decided = self.log.copy(), self.facts[:], self.decided[:]
        other.applied = self.applied[:]
        other.unwatch()
        return other

    def size(self) -> int:
        """About how many dictionary entries' worth of memory a copy takes, without its hosts."""
        size = 60 + len(self.counts) + len(self.timers) + 2 * len(self.agenda) + len(self.log) // 4
        size += (self.order // 2 - self.steps) // 4
        if self.disks or self.backlogs or self.joined:
            stores = (*self.disks.values(), *self.backlogs.values(), self.joined, self.early)
            size += sum(map(len, stores))
        return size

    def record(
        self, kind: str, role: str | None, peer: Any = None, body: Any = None, detail: Any = None
    ) -> int:
        self.log.append((kind, self.now, role, peer, body, self.cause, detail))
        return len(self.log) - 1

    def count(self, address: Any) -> int:
        nth = self.counts[address] = self.counts.get(address, 0) + 1
        return nth

    def next_order(self) -> int:
        self.order += 2
        return self.order

    def note(self, what: str, role: str) -> None:
        """Record that the world depended on something which no schedule varies."""
        if (what, role) not in self.unvaried:
            self.unvaried |= {(what, role)}

    def clock_of(self, role: str, tick: int) -> int:
        """What a role's clock reads at a tick. A process's never goes back, so it is not healed."""
        if role not in self.skews or (
            tick >= self.constants.heal and not self.hosts[role].is_process
        ):
            return tick
        return tick + self.skews[role]

    def ending(self, tick: int) -> int:
        """When an effect that starts now, and would last until `tick`, ends."""
        return min(tick, self.constants.heal) if self.now < self.constants.heal else tick

    def is_down(self, role: str) -> bool:
        return role in self.away and self.away[role].status == DOWN

    def defer(self, role: str, waiting: Waiting) -> None:
        """Keep something for a paused role. What comes to a role that is down is lost."""
        backlog = self.backlogs.setdefault(role, [])
        backlog.append(waiting)
        if len(backlog) > MAX_PENDING:
            raise Runaway(f"more than {MAX_PENDING:,} outputs waited for {role!r}")

    def defer_output(self, role: str, action: str, *arguments: Any) -> None:
        """Python cannot suspend a handler, so it runs on while its outputs wait."""
        self.defer(role, Output(self.cause, action, arguments))

    def vary(self, target: Target, usual: Any, *variants: Any) -> Any:
        """Offer the search a choice that costs no budget, and give what it chose."""
        site = Site(target, self.now, self.now, variants=variants, usual=usual)
        self.has_varied = True
        return self.applied[-1].hit.amount if self.strike(site) else usual

    def strike(self, site: Site, message: Message | None = None) -> bool:
        """Apply the intervention that is armed or chosen at `site`, if there is one."""
        hit = self.armed.get(site.target) if self.armed else None
        if hit is not None and not hit.fault.applies(site, hit.amount):
            hit = None
        if self.chooser is not None:
            hit = self.chooser(site, hit)
        if hit is None:
            return False
        self.armed.pop(site.target, None)
        self.applied.append(Applied(hit, site))
        if message is not None:
            route = message.route
            record = ("fault", self.now, route.to, route.sender, message.body, message.cause, hit)
            self.log.append(record)
        elif self.now >= 0:
            self.record("fault", hit.role, detail=hit)
        hit.fault.apply(self, hit.target, hit.amount, message)
        for hook in self.after_fault:
            hook()
        return True
