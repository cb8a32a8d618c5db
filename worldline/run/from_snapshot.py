"""Runs a world from a copy of the latest snapshot that it passes through."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

from worldline.kernel.kernel import Kernel
from worldline.memory.layouts import Uncaptured, is_constant
from worldline.model.interventions import Schedule
from worldline.model.values import Value
from worldline.run.leaks import watch_channels
from worldline.run.run import Run
from worldline.run.snapshots import Snapshot, Snapshots
from worldline.run.template import Template

RECORDS_BETWEEN_SNAPSHOTS = 64


def run_from_snapshot(
    template: Template,
    snapshots: Snapshots,
    schedule: Schedule,
    ticks: Sequence[int],
    finish: Callable[[Kernel], Run],
) -> Run | None:
    """Returns None if the world changed something outside its roles, which no snapshot holds."""
    aliases, origin = template.aliases, template.origin
    assert aliases is not None and origin is not None
    changed: list[object] = []

    def rebirth(name: str) -> Value:
        changed.extend(aliases.variables.changed())
        return template.copy_of(name)

    def check_bodies() -> None:
        """Forks share bodies, and a body can have mutable attributes besides its fields."""
        samples = kernel.state.constants.samples
        changed.extend(body for body in samples if not is_constant(body))
        samples.clear()

    def take_snapshot(tick: int) -> None:
        check_bodies()
        applied = [intervention for intervention, _ in kernel.injector.applied]
        if kernel.state.ended or changed or snapshots.has(applied, tick):
            return
        if not aliases.outside.changed():
            with suppress(Uncaptured):  # A later world then starts from an earlier snapshot.
                snapshots.add(applied, tick, Snapshot.of_world(kernel, aliases.fixed))

    done, start = snapshots.nearest(schedule, ticks) or (0, origin)
    try:
        kernel = start.fork(rebirth)
    except Uncaptured:  # One copy may keep the order of a set, and a copy of that copy may not.
        return None
    try:
        kernel.arm(schedule[done:])
        watch_channels(kernel, aliases, changed)
        steps, fork_tick = kernel.state.agenda.steps, ticks[-1] if ticks else 0
        kernel.run(fork_tick - 1)
        if kernel.state.agenda.steps > steps:
            take_snapshot(fork_tick)
        if not ticks:
            _snapshot_at_intervals(kernel, take_snapshot)
        run = finish(kernel)
        check_bodies()
    finally:
        kernel.close()
        changed += aliases.outside.restore()
    return None if changed else run


def _snapshot_at_intervals(kernel: Kernel, take_snapshot: Callable[[int], None]) -> None:
    """Snapshot the baseline between ticks, at intervals that widen with its length."""
    last = 0

    def after_step() -> None:
        nonlocal last
        if kernel.state.agenda.due or kernel.injector.applied:
            return
        if len(kernel.log) - last >= max(RECORDS_BETWEEN_SNAPSHOTS, last // 8):
            last = len(kernel.log)
            take_snapshot(kernel.now + 1)

    kernel.injector.after_step += (after_step,)
