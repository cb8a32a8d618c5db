"""One finished world: its trace, and the verdicts on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

from worldline.api.invariants import STEP, Invariant
from worldline.api.trace import Event, Trace
from worldline.api.world import Plan
from worldline.check import knowledge
from worldline.check.judge import Conclusion, judge, witness_item
from worldline.kernel.agenda import FRESH, Message
from worldline.kernel.context import read_disk
from worldline.kernel.host import Host
from worldline.kernel.kernel import RAISED, Kernel
from worldline.kernel.network import target_of
from worldline.model import events
from worldline.model.interventions import Schedule
from worldline.model.verdicts import FAIL, PASS, UNKNOWN, Fail, Unknown, Verdict

STEP_LIMIT = "world.ends"
CRASH_UNDONE = "crash.loses_memory"


class Run:
    """One finished world, and what was concluded of it."""

    def __init__(self, runner: Any, schedule: Schedule, kernel: Kernel) -> None:
        """`runner` is the Runner that made it, which can replay its past."""
        self.runner, self.schedule = runner, schedule
        self.plan: Plan = kernel.plan
        self.log, self.facts, self.decided = kernel.log, kernel.facts, kernel.decided
        self.struck = kernel.applied  # Each intervention with its site, in the order applied.
        self.ended, self.last_tick = kernel.ended, kernel.now
        self.steps, self.scheduled = kernel.steps, kernel.order
        self.unvaried, self.has_varied = kernel.unvaried, kernel.has_varied
        self.stranded = kernel.stranded()
        self.hosts: dict[str, Host] = kernel.hosts  # Empty if it ran in another process.
        self.reads: set[str] = set()
        # For each invariant that failed: its own share of the trace's `focus`, and of `reads`.
        self.read_by: dict[str, set[tuple[str, str | None]]] = {}
        self.trace = Trace(self)
        self.conclusions: list[Conclusion] = []  # Only those that are not a PASS.
        self.held: list[str] = []  # The `sometimes` that held here.
        self.touched: tuple[str, str] | None = None
        self.output: list[tuple[int, str, str]] = []  # If it failed: each tick, process and line.
        self.past: Any = None  # The runner's replay of it, as far as an invariant has asked.
        self._disks = kernel.disks
        self._down = [role for role in kernel.away if kernel.is_down(role)]
        pending = kernel.pending() if kernel.armed else ()
        self._on_their_way = [
            kernel.address(target_of(m), m.body)
            for m in pending
            if type(m) is Message and m.stage == FRESH
        ]

    @property
    def applied(self) -> Schedule:
        """The interventions that struck, in the order in which they did."""
        return tuple([hit for hit, _ in self.struck])

    @property
    def unapplied(self) -> Schedule:
        found = {hit.target for hit in self.applied}.union(self._on_their_way)
        return tuple(hit for hit in self.schedule if hit.target not in found)

    @property
    def void(self) -> bool:
        """A reorder that nothing overtook found no target, so this is no world of its own."""
        return bool(self.stranded)

    @property
    def is_endless(self) -> bool:
        return self.ended not in (None, RAISED)

    def names(self, verdict: str) -> list[str]:
        return [c.invariant for c in self.conclusions if c.verdict.name == verdict]

    @property
    def verdict(self) -> str:
        return FAIL if self.names(FAIL) else UNKNOWN if self.conclusions else PASS

    @cached_property
    def digest(self) -> str:
        return events.digest(self.log)

    def role_names(self) -> Sequence[str]:
        return list(self.plan.roles)

    @cached_property
    def _received(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for index, (kind, _, role, _, _, _, _) in enumerate(self.log.fields()):
            if kind == "receive":
                found[role].append(index)
        return found

    def received(self, role: str) -> Sequence[int]:
        return self._received[role]

    def disk(self, role: str) -> dict[Any, Any]:
        return read_disk(self._disks.get(role, {}))

    def alive(self, role: str) -> bool:
        return role not in self._down

    def state(self, role: str, at: int | None) -> Any:
        if at is None:
            at = self.plan.stop if self.plan.stop is not None and not self.ended else self.last_tick
        if self.hosts and (known := self.hosts[role].as_of(at)) is not None:
            return known
        if self.hosts and at >= self.last_tick:
            return self.hosts[role].visible()
        # Keeping every past state would tax every world, so it is replayed instead.
        return self.runner.state_at(self, role, at)

    def conclude(self, kernel: Kernel) -> None:
        self._judge(kernel)
        if self.plan.has_processes:
            doubts = (host.doubt for host in self.hosts.values() if host.doubt)
            self.conclusions += [Conclusion(CRASH_UNDONE, Unknown(doubt)) for doubt in doubts]
            if self.names(FAIL):
                lines = (
                    (t, name, text) for name, h in self.hosts.items() for t, text in h.output()
                )
                self.output = sorted(lines, key=itemgetter(0))

    def _judge(self, kernel: Kernel) -> None:
        if self.ended == RAISED:
            raised = next(record.detail for record in reversed(self.log) if record.kind == "raise")
            self.conclusions.append(Conclusion(raised.invariant, Fail(raised.reason, raised.lines)))
            return
        if self.ended is not None:
            self.conclusions.append(Conclusion(STEP_LIMIT, Unknown(self.ended)))
            return
        self.conclusions += knowledge.check_citations(self)
        self.conclusions += knowledge.check_secrets(self, self.plan.secrets)
        self.conclusions += [Conclusion(*pair) for pair in kernel.undecided.items()]
        for invariant in (each for each in self.plan.invariants if each.mode != STEP):
            verdict = self._judge_one(
                invariant, invariant.mode == "eventually" and kernel.unsettled()
            )
            if invariant.mode == "sometimes" and verdict.name != UNKNOWN:
                if verdict:
                    self.held.append(invariant.name)
            elif not verdict:
                self.conclusions.append(Conclusion(invariant.name, verdict))

    def _judge_one(self, invariant: Invariant, unsettled: bool) -> Verdict:
        trace = self.trace
        focus, reads, trace.focus, self.reads = trace.focus, self.reads, set(), set()
        try:
            verdict = judge(invariant, trace, unsettled)
            if verdict.name == FAIL:
                self.read_by[invariant.name] = trace.focus | {(x, None) for x in self.reads}
            return verdict
        finally:
            trace.focus |= focus
            self.reads |= reads

    def __getstate__(self) -> dict[str, Any]:
        """It leaves its process without the user's live objects."""
        conclusions = [
            Conclusion(name, Fail(verdict.reason, [_portable(item) for item in verdict.witness]))
            if verdict.name == FAIL
            else Conclusion(name, Unknown(verdict.reason))
            for name, verdict in self.conclusions
        ]
        plan = self.runner.plan(self.schedule)
        return vars(self) | {"hosts": {}, "past": None, "plan": plan, "conclusions": conclusions}


def _portable(item: Any) -> Any:
    return item if isinstance(item, Event) else witness_item(item)["text"]
