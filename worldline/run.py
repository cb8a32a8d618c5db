"""One finished world: its trace, and the verdicts on it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from worldline.api.trace import Trace
from worldline.check import knowledge
from worldline.check.judge import Conclusion, judge
from worldline.model import events
from worldline.model.interventions import Schedule
from worldline.model.verdicts import FAIL, PASS, UNKNOWN, Fail, Unknown
from worldline.sim.hosted import Hosted, visible
from worldline.sim.kernel import Kernel
from worldline.sim.node import DOWN

if TYPE_CHECKING:
    from worldline.runner import Runner

STEP_LIMIT = "world.ends"


class Run:
    """One finished world, and what was concluded of it."""

    def __init__(self, runner: Runner, schedule: Schedule, kernel: Kernel) -> None:
        self.runner, self.schedule, self.kernel = runner, schedule, kernel
        self.plan, self.log = kernel.plan, kernel.log
        self.facts, self.decided = kernel.facts, kernel.decided
        self.reads: set[str] = set()
        self.trace = Trace(self)
        self.conclusions: list[Conclusion] = []  # Only those that are not a PASS.
        self.held: list[str] = []  # The `sometimes` that held here.
        self.touched: tuple[str, str] | None = None
        # A reorder that nothing overtook found no target, so this is no world of its own.
        self.void = bool(kernel.network.stranded())
        self._past: Kernel | None = None

    @property
    def applied(self) -> Schedule:
        """The interventions that struck, in the order in which they did."""
        return tuple(hit for hit, _ in self.kernel.applied)

    @property
    def unapplied(self) -> Schedule:
        struck = {hit.target for hit in self.applied}
        if len(struck) < len(self.schedule):  # A message that was still on its way is a target.
            agenda = self.kernel.clock.agenda()
            struck |= {(*item[1], item[2]) for _, _, item in agenda if item[0] == "message"}
        return tuple(hit for hit in self.schedule if hit.target not in struck)

    def names(self, verdict: str) -> list[str]:
        return [c.invariant for c in self.conclusions if c.verdict.name == verdict]

    @property
    def verdict(self) -> str:
        return FAIL if self.names(FAIL) else UNKNOWN if self.conclusions else PASS

    @cached_property
    def digest(self) -> str:
        return events.digest(self.log)

    def role_names(self) -> Sequence[str]:
        return list(self.kernel.nodes)

    def received(self, role: str) -> Sequence[int]:
        return self.kernel.nodes[role].received

    def disk(self, role: str) -> dict[Any, Any]:
        return self.kernel.disk(role)

    def alive(self, role: str) -> bool:
        return self.kernel.nodes[role].status != DOWN

    def state(self, role: str, at: int | None) -> Any:
        if at is None or at >= self.kernel.now:
            return visible(self.kernel.nodes[role].role)
        # Keeping every past state would tax every world. Replay to it instead.
        if self._past is None or self._past.now > at:
            self.close_past()
            self._past = self.runner.start(self.applied)
        with self.runner.inside(self.plan):
            self._past.run(at)
        state = visible(self._past.nodes[role].role)
        try:
            return copy.deepcopy(state)
        except Exception:  # It cannot be copied, so that replay must go no further.
            self.close_past()
            return state

    def close_past(self) -> None:
        if self._past is not None:
            with self.runner.inside(self.plan):
                release(self._past)
            self._past = None


def release(kernel: Kernel) -> None:
    for node in kernel.nodes.values():
        if isinstance(node.role, Hosted):
            status, node.status = node.status, DOWN  # What it does as it unwinds is no output.
            node.role.release()
            node.status = status


def conclude(run: Run) -> None:
    kernel = run.kernel
    if kernel.ended == "raised":
        name, reason, lines = next(r[6] for r in reversed(run.log) if r[0] == "raise")
        run.conclusions.append(Conclusion(name, Fail(reason, lines)))
        return
    if kernel.ended is not None:
        run.conclusions.append(Conclusion(STEP_LIMIT, Unknown(kernel.ended)))
        return
    run.conclusions += knowledge.check_citations(run)
    run.conclusions += knowledge.check_secrets(run, run.plan.secrets)
    for invariant in run.plan.invariants:
        verdict = judge(invariant, run.trace, invariant.mode == "eventually" and kernel.unsettled())
        if invariant.mode == "sometimes" and verdict.name != UNKNOWN:
            if verdict:
                run.held.append(invariant.name)
        elif not verdict:
            run.conclusions.append(Conclusion(invariant.name, verdict))
