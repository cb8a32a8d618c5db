"""Find the events that a failed invariant depends on."""

from __future__ import annotations

from worldline.api.invariants import Invariant
from worldline.kernel.state import RAISED
from worldline.machine import ambient
from worldline.model.verdicts import FAIL, PASS
from worldline.run.run import Run

MAX_DECISIONS = 150  # Each costs one more call of the invariant.


def invariant_of(run: Run, name: str) -> Invariant | None:
    return next((each for each in run.plan.invariants if each.name == name), None)


def roles_read(run: Run) -> list[str]:
    """Return the roles whose state or disk the invariants read."""
    return [role for role in run.plan.roles if ("state", role) in run.trace.focus]


def blamed(run: Run, name: str, cited: list[int]) -> list[int]:
    """Return the exception, or else the cited events and the decisions that the failure needs."""
    if run.ended == RAISED:
        return [max(n for n, record in enumerate(run.log) if record.kind == "raise")]
    invariant = invariant_of(run, name)
    cites_a_decision = any(run.log[n].kind == "decide" for n in cited)
    reads_state = any(kind == "state" for kind, _ in run.read_by.get(name, ()))
    if cites_a_decision or invariant is None or (reads_state and not run.hosts):
        return cited
    decided, template = run.decided, run.runner.template(run.schedule)
    try:
        with ambient.patched(), run.runner.inside(template):
            return cited + _needed(run, invariant)
    finally:
        run.decided = decided
        run.runner.globals.watch.restore()


def _needed(run: Run, invariant: Invariant) -> list[int]:
    """Find the shortest prefix of decisions that fails alike, and the ones that it needs."""

    def judge(decided: list[int]) -> tuple[str, str]:
        run.decided = decided
        verdict = invariant.verdict(run.trace)
        return verdict.name, verdict.reason

    every = run.decided
    whole = judge(every)
    if whole[0] != FAIL or not every:
        return []
    is_lacking = judge([]) == whole  # The failure may be a missing decision.
    low, high = len(every) if is_lacking else 0, len(every)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if judge(every[:middle]) == whole else (middle, high)
    first = every[:high]
    tried = first[-max(2, min(MAX_DECISIONS, 200_000 // high)) :]
    without = {n: judge([other for other in first if other != n]) for n in tried}
    return [n for n in tried if without[n][0] == PASS] or ([] if is_lacking else first[-1:])
