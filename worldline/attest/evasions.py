"""Detect changes that hide a failure without fixing it.

Each function describes what it found, or returns an empty string.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from random import Random

from worldline.kernel.kernel import Kernel
from worldline.model.events import is_effect
from worldline.model.interventions import Schedule
from worldline.model.segments import frame_of
from worldline.model.targets import MessageTarget, OutputTarget
from worldline.model.values import Body, schemas_of
from worldline.model.verdicts import FAIL, PASS
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.search.executor import Executor
from worldline.search.tasks import OPENINGS, Task

COMPARED_WORLDS, COMPARED_FORKED_WORLDS = 16, 6
MAX_EXTENSIONS = 3  # Work that was put off may set a timer of its own.
MAX_LATE_STEPS = 20_000


def _sent(runs: Iterable[Run]) -> list[Body]:
    return [record.body for run in runs for record in run.log if record.kind == "send"]


def _schemas(sent: Iterable[Body]) -> set[str]:
    bodies = {(type(body), (frame_of(body) or " ")[0]): body for body in sent}
    return {name for body in bodies.values() for name in schemas_of(body)}


def lost_targets(base: Runner, candidate: Runner, schedules: Sequence[Schedule]) -> str:
    """Find what a fault or a known schedule names, and the candidate no longer sends."""
    targets = [each.target for schedule in schedules for each in schedule]
    named = {t.schema for t in targets if isinstance(t, MessageTarget | OutputTarget)}
    named.update(name for fault in base.plan().faults for name in fault.on or ())
    before, after = (_sent(map(side.replay, [(), *schedules])) for side in (base, candidate))
    gone = sorted((_schemas(before) - _schemas(after)).intersection(named))
    for fault in base.plan().faults:
        if fault.subject and any(map(fault.takes, before)) and not any(map(fault.takes, after)):
            gone.append(f"a message with the subject {fault.subject}")
    return f"nothing sends {', '.join(gone)} any more, so no fault can strike it" if gone else ""


def _pending_at_stop(runner: Runner, schedule: Schedule) -> tuple[Run, int]:
    """Run a schedule. Return the run, and the last tick at which its pending work is due."""
    dues = [0]

    def drive(kernel: Kernel) -> None:
        kernel.run()
        dues.extend(entry.due for entry in kernel.pending())

    return runner.run(schedule, None, lambda: drive), max(dues)


def put_off(make: Callable[[], Runner], schedule: Schedule) -> str:
    """Find a failure that was only postponed, by running past the stop until nothing is pending."""
    run, due = _pending_at_stop(make(), schedule)
    stop, steps = run.plan.stop, run.steps
    liveness = {check.name for check in run.plan.invariants if check.mode == "eventually"}
    for _ in range(MAX_EXTENSIONS):
        if stop is None or due <= run.plan.stop:  # type: ignore[operator]
            return ""
        runner = make()
        runner.overrides = {"stop": due, "max_steps": 4 * steps + MAX_LATE_STEPS}
        run, due = _pending_at_stop(runner, schedule)
        if failed := [name for name in run.names(FAIL) if name not in liveness]:
            return f"{failed[0]} fails once the work that is pending at the stop, {stop}, is done"
        if run.is_endless:
            return f"work is pending at the stop, {stop}, and is too far off to be run"
    return ""


def _effects(run: Run) -> list[int]:
    """Return the tick of each effect."""
    return [record.tick for record in run.log if is_effect(record)]


def lost_progress(base: Runner, candidate: Runner, seed: int) -> str:
    """Find whether the candidate stalls after a fault in most worlds where the base goes on."""
    executor, random = Executor(base), Random(seed)
    counts, compared, stalled = executor.execute(Task(detail=OPENINGS)).site_counts, 0, []
    for _ in range(COMPARED_FORKED_WORLDS if base.forks(()) else COMPARED_WORLDS):
        task = Task(sample=("count", random.getrandbits(62), counts))
        run = base.replay(executor.execute(task).world(task)[0])
        faults = [(each, site.tick) for each, site in run.struck if not each.is_free]
        before = _effects(run)
        if faults and run.verdict == PASS and before and before[-1] >= faults[0][1]:
            compared += 1
            after = _effects(candidate.replay(run.applied))
            if len(after) < len(before) and not (after and after[-1] >= faults[0][1]):
                stalled.append("; ".join(each.phrase() for each, _ in faults))
    if 2 * len(stalled) <= compared:
        return ""
    return (
        f"in {len(stalled)} of {compared} worlds where the base went on to decide or to write, it "
        f"does neither after the first fault, as under: {min(stalled, key=len)}"
    )
