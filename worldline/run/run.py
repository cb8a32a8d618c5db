"""One finished world: its trace, and the verdicts on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any

from worldline.api.context import read_disk
from worldline.api.invariants import STEP, Invariant
from worldline.api.servers import Server
from worldline.api.trace import Event, Trace
from worldline.api.world import Plan
from worldline.check import knowledge
from worldline.check.judge import Conclusion, judge, witness_item
from worldline.kernel.delivery import stranded
from worldline.kernel.entries import FRESH, Message
from worldline.kernel.host import Host
from worldline.kernel.kernel import Kernel
from worldline.kernel.sending import address_of
from worldline.kernel.state import RAISED
from worldline.model import events
from worldline.model.errors import MISTAKES, Mistake
from worldline.model.file_trees import FILE
from worldline.model.interventions import Schedule
from worldline.model.outcomes import SKIPPED, XFAILED
from worldline.model.verdicts import FAIL, PASS, UNKNOWN, Fail, Unknown, Verdict
from worldline.run.past_states import PastStates
from worldline.run.printed import Printed

STEP_LIMIT = "world.ends"
CRASH_UNDONE = "crash.loses_memory"


class Run:
    """One finished world, and what was concluded of it."""

    def __init__(self, runner: Any, schedule: Schedule, kernel: Kernel) -> None:
        """`runner` is the Runner that made it, which can replay its past."""
        self.runner, self.schedule = runner, schedule
        state, history = kernel.state, kernel.state.history
        self.plan: Plan = state.constants.plan
        self.log, self.facts, self.decided = history.log, history.facts, history.decided
        self.struck = state.injector.applied  # Each intervention with its site, in order.
        self.ended, self.last_tick = state.ended, state.agenda.now
        self.steps, self.scheduled = state.agenda.steps, state.agenda.order
        self.unvaried, self.has_varied = history.unvaried, state.injector.has_varied
        self.stranded = stranded(state)
        self.hosts: dict[str, Host] = kernel.hosts  # Empty if it ran in another process.
        self.reads: set[str] = set()
        # For each invariant that failed: its own share of the trace's `focus`, and of `reads`.
        self.read_by: dict[str, set[tuple[str, str | None]]] = {}
        self.trace = Trace(self)
        self.conclusions: list[Conclusion] = []  # Only those that are not a PASS.
        self.held: list[str] = []  # The `sometimes` that held here.
        # Another order of its tied decisions under which it does not pass, with the conclusions.
        self.other_order: tuple[Schedule, list[Conclusion]] | None = None
        self.touched: tuple[str, str] | None = None
        self.output: Printed = []  # Only if it failed, or was asked for.
        self.past: PastStates | None = None  # A second run, for `trace.state` at earlier ticks.
        self._disks, self._systems = state.roles.stored, state.processes.systems
        self._down = [role for role in state.roles.away if state.roles.is_down(role)]
        self._in_flight = [
            address_of(state, entry.target, entry.body)
            for entry in (state.agenda.pending() if state.injector.armed else ())
            if isinstance(entry, Message) and entry.stage == FRESH
        ]

    @property
    def applied(self) -> Schedule:
        """The interventions that were injected, in that order."""
        return tuple([intervention for intervention, _ in self.struck])

    @property
    def unapplied(self) -> Schedule:
        found = {each.target for each in self.applied}.union(self._in_flight)
        return tuple(each for each in self.schedule if each.target not in found)

    @property
    def is_stale(self) -> bool:
        """Whether it was given interventions, and none of them found a target."""
        return bool(self.schedule) and not self.struck

    @property
    def void(self) -> bool:
        """Whether a reordered message was never overtaken, so that the schedule did not apply."""
        return bool(self.stranded)

    @property
    def is_endless(self) -> bool:
        return self.ended not in (None, RAISED)

    def names(self, verdict: str) -> list[str]:
        return [c.invariant for c in self.conclusions if c.verdict.name == verdict]

    @property
    def unknown(self) -> tuple[tuple[str, str], ...]:
        """Each check that is UNKNOWN, with its reason."""
        return tuple([(name, v.reason) for name, v in self.conclusions if v.name == UNKNOWN])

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

    def files(self) -> dict[str, bytes]:
        """The files of each process but the servers, and those in the scenario's folders."""
        found = {
            f"{role}:{path}": content
            for role, system in self._systems.items()
            if not isinstance(self.plan.roles[role], Server)
            for path, _, kind, content in system.disk.boot().tree
            if kind == FILE
        }
        return {**found, **self.runner.folders.files()}

    @property
    def references(self) -> Any:
        return self.runner.references_for(self.schedule)

    def alive(self, role: str) -> bool:
        return role not in self._down

    def state(self, role: str, at: int | None) -> Any:
        if at is None:
            at = self.plan.stop if self.plan.stop is not None and not self.ended else self.last_tick
        if self.hosts and (known := self.hosts[role].as_of(at)) is not None:
            return known
        if self.hosts and at >= self.last_tick:
            return self.hosts[role].visible()
        # Keeping every past state would slow every world, so it is replayed instead.
        return self.runner.state_at(self, role, at)

    def conclude(self, kernel: Kernel, refusal: Mistake | None) -> None:
        """Judge the world. `refusal` is set if a plain role tried to change a real file."""
        mistakes = [*self.runner.template(self.schedule).mistakes]
        if refusal is not None:
            mistakes.append(Conclusion(refusal.name, Unknown(refusal.reason)))
        if mistakes:
            self.conclusions.append(mistakes[0])
        else:
            self._judge(kernel)
        if self.plan.has_processes:
            doubts = (host.doubt for host in self.hosts.values() if host.doubt)
            self.conclusions += [Conclusion(CRASH_UNDONE, Unknown(doubt)) for doubt in doubts]
            if self.names(FAIL) or self.runner.keeps_output:
                hosts = self.hosts.items()
                lines = [(tick, name, text) for name, host in hosts for tick, text in host.output()]
                self.output = sorted([*self.output, *lines], key=itemgetter(0))

    def judged_again(self, kernel: Kernel) -> list[Conclusion]:
        """What its checks conclude now that `decided` is in another order. It had passed."""
        self._judge(kernel)
        found, self.conclusions, self.held = self.conclusions, [], [*dict.fromkeys(self.held)]
        return found

    def _judge(self, kernel: Kernel) -> None:
        if self.ended == RAISED:
            raised = next(record.detail for record in reversed(self.log) if record.kind == "raise")
            is_undecided = raised.invariant in (SKIPPED, XFAILED, *MISTAKES)
            found = Unknown(raised.reason) if is_undecided else Fail(raised.reason, raised.lines)
            self.conclusions.append(Conclusion(raised.invariant, found))
            return
        if self.ended is not None:
            self.conclusions.append(Conclusion(STEP_LIMIT, Unknown(self.ended)))
            return
        self.conclusions += knowledge.check_citations(self, self.plan.tolerated)
        self.conclusions += knowledge.check_secrets(self, self.plan.secrets, self.plan.tolerated)
        self.conclusions += [Conclusion(*pair) for pair in kernel.state.checks.undecided.items()]
        for invariant in (each for each in self.plan.invariants if each.mode != STEP):
            verdict = self._judge_one(
                invariant, invariant.mode == "eventually" and kernel.is_unsettled()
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
        """Leave out the user's live objects, which cannot go to another process."""
        conclusions = [
            Conclusion(name, Fail(verdict.reason, [_portable(item) for item in verdict.witness]))
            if verdict.name == FAIL
            else Conclusion(name, Unknown(verdict.reason))
            for name, verdict in self.conclusions
        ]
        plan = self.runner.plan(self.schedule)
        return vars(self) | {
            "hosts": {},
            "_systems": {},
            "past": None,
            "other_order": None,
            "plan": plan,
            "conclusions": conclusions,
        }


def _portable(item: Any) -> Any:
    return item if isinstance(item, Event) else witness_item(item)["text"]
