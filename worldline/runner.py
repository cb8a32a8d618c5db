"""Scenario + schedule → trace → verdicts."""

from __future__ import annotations

import gc
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from worldline.api.scenario import Scenario
from worldline.api.trace import EVERYTHING
from worldline.api.world import Plan, ProcessSpec
from worldline.check import knowledge
from worldline.check.judge import Conclusion
from worldline.model.interventions import Intervention, Schedule
from worldline.run import Run, conclude, release
from worldline.sim import ambient
from worldline.sim.fingerprint import Opaque, fingerprint
from worldline.sim.kernel import FOREVER, Kernel
from worldline.sim.sharing import Sharing
from worldline.sim.snapshot import Snapshot, Snapshots, dump, snapshot

STEPS_BETWEEN_SNAPSHOTS = 64

Driver = Callable[[Kernel], None]


def animate(role: Any, names: Sequence[str]) -> Any:
    """The object whose handlers the kernel calls."""
    if isinstance(role, ProcessSpec):
        from worldline.aio.process import Process

        return Process(role, names)
    return role


def _picks(schedule: Schedule) -> Schedule:
    return tuple(sorted((hit for hit in schedule if hit.kind == "choose"), key=lambda h: h.target))


class _Template:
    """A plan that is never run itself, so that copies of it can be."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.sharing = None if plan.has_processes else Sharing(plan)
        self.origin: Snapshot | None = None
        self.roles: dict[str, bytes | None] = {}


class Runner:
    """Runs the worlds of one case of one scenario."""

    def __init__(self, scenario: Scenario, case: str | None = None, budget: int | None = None):
        self.scenario, self.case, self.budget = scenario, scenario.case(case), budget
        self.forks = True
        self._templates: dict[str, _Template] = {}
        self._snapshots = Snapshots()

    def build(self, schedule: Schedule = ()) -> Plan:
        plan = self.scenario.build(self.case, {h.target[1]: h.amount for h in _picks(schedule)})
        if self.budget is not None:
            plan.budget = self.budget
        return plan

    def plan(self, schedule: Schedule = ()) -> Plan:
        return self._template(schedule).plan

    @property
    def unit(self) -> str:
        return self.scenario.unit or ("ms" if self.plan().has_processes else "s")

    def may_use_sets(self) -> bool:
        sharing = self._template(()).sharing
        return sharing is None or sharing.uses_sets

    def _template(self, schedule: Schedule) -> _Template:
        key = repr(picks) if (picks := _picks(schedule)) else ""
        template = self._templates.get(key)
        if template is None:
            if len(self._templates) > 256:
                self._templates.clear()
            template = self._templates[key] = _Template(self.build(schedule))
            if template.sharing is not None:
                kernel = self._kernel(template.plan, schedule)
                template.origin = _checked(snapshot(kernel, template.sharing.objects))
                template.roles = {name: dump(role) for name, role in template.plan.roles.items()}
        return template

    def _kernel(self, plan: Plan, schedule: Schedule, cast: dict[str, Any] | None = None) -> Kernel:
        names = list(plan.roles)
        roles = {name: animate(role, names) for name, role in plan.roles.items()} | (cast or {})

        def reborn(name: str) -> Any:
            if cast and name in cast:
                return cast[name]
            role = plan.roles[name]
            if isinstance(role, ProcessSpec):
                return animate(role, names)
            return self._reborn(schedule, name)

        kernel = Kernel(plan, roles, reborn)
        kernel.begin()
        return kernel

    def _reborn(self, schedule: Schedule, name: str) -> Any:
        template = self._template(schedule)
        if template.origin is not None and (data := template.roles[name]) is not None:
            return pickle.loads(data)
        return self.build(schedule).roles[name]

    def start(self, schedule: Schedule) -> Kernel:
        """A world that is declared afresh and has yet to take its first step."""
        kernel = self._kernel(self.build(schedule), schedule)
        kernel.intervene(_declared_order(schedule, kernel.plan))
        return kernel

    def replay(self, schedule: Schedule, ticks: Sequence[int] | None = None) -> Run:
        """Run a world to a verdict: from the start, unless given `ticks` as for `run`."""
        run = self.run(schedule, ticks)
        left = schedule
        while run.void:
            stuck = run.kernel.network.stranded()[-1]
            left = tuple(hit for hit in left if hit != stuck)
            run = self.run(left)
        run.schedule = schedule
        return run

    def run(
        self,
        schedule: Schedule,
        ticks: Sequence[int] | None = None,
        driver: Callable[[], Driver] | None = None,
    ) -> Run:
        """Run one world.

        `ticks` allows a fork. It gives the tick at which each intervention applies, in order;
        the last and its equals may be early guesses. A `driver` takes over at that last tick.
        """
        template = self._template(schedule)
        with self.inside(template.plan):
            ambient.state.touched = None
            if ticks is not None and self.forks and template.origin is not None:
                run = self._forked(template, schedule, ticks, driver and driver())
                if run is not None:
                    return run
            return self._replayed(template, schedule, ticks, driver and driver())

    @contextmanager
    def inside(self, plan: Plan) -> Iterator[None]:
        was, ambient.state.running = ambient.state.running, True
        # The collector waits. It would scan the growing log again and again, and in a process
        # a finalizer that ran at an odd moment could close a connection.
        collecting = gc.isenabled()
        gc.disable()
        try:
            if plan.has_processes:
                from worldline.aio.virtual import patched

                with ambient.patched(), patched():
                    yield
            else:
                yield
        finally:
            ambient.state.running = was
            if collecting:
                gc.enable()

    def _replayed(
        self,
        template: _Template,
        schedule: Schedule,
        ticks: Sequence[int] | None,
        driver: Driver | None,
    ) -> Run:
        plan = self.build(schedule)
        sharing = Sharing(plan) if template.sharing is not None and template.sharing.any else None
        kernel = self._kernel(plan, schedule)
        kernel.intervene(_declared_order(schedule, plan))
        with ExitStack() as cleanup:
            cleanup.callback(release, kernel)
            if sharing is not None:
                cleanup.callback(sharing.reset)
                sharing.watch(kernel, sharing.objects)
            if ticks:
                kernel.run(ticks[-1] - 1)
            run = self._finish(kernel, schedule, driver)
            if sharing is not None and sharing.stirred:
                run.reads.add(EVERYTHING)
                run.conclusions[:0] = self._leaks(run, sharing)
        return run

    def _forked(
        self, template: _Template, schedule: Schedule, ticks: Sequence[int], driver: Driver | None
    ) -> Run | None:
        """None if shared memory changed, which no snapshot holds."""
        sharing = template.sharing
        assert sharing is not None and template.origin is not None
        fork_tick = ticks[-1] if ticks else 0
        done, start = self._snapshots.nearest(schedule, ticks) or (0, template.origin)
        kernel, copies = start.fork(lambda name: self._reborn(schedule, name))
        kernel.intervene(_declared_order(schedule[done:], kernel.plan))

        sharing.watch(kernel, copies)

        def keep(tick: int) -> None:
            if kernel.ended is None and not sharing.stirred:
                self._snapshots.take(kernel, tick, copies)

        steps = kernel.steps
        kernel.run(fork_tick - 1)
        if kernel.steps > steps:
            keep(fork_tick)
        if not schedule:
            kernel.after_step.append(_spaced(kernel, keep))
        run = self._finish(kernel, schedule, driver)
        if sharing.stirred:
            sharing.reset()
            return None
        return run

    def _finish(self, kernel: Kernel, schedule: Schedule, driver: Driver | None) -> Run:
        if driver is not None:
            driver(kernel)
        kernel.run(FOREVER)
        kernel.finish()
        run = Run(self, schedule, kernel)
        if not run.void:
            conclude(run)
            run.close_past()
        run.touched = ambient.state.touched
        return run

    def _leaks(self, run: Run, sharing: Sharing) -> list[Conclusion]:
        """Rerun each role among puppets, which share no memory with it."""
        if run.kernel.ended is not None or run.void:
            return []
        names = run.role_names()

        def rerun(cast: dict[str, Any]) -> tuple[Kernel, dict[str, list[Any]]]:
            """Also gives each role's own state after each of its steps."""
            sharing.reset()
            plan = self.build(run.applied)
            shared, kernel = Sharing(plan), self._kernel(plan, run.applied, cast)
            states: dict[str, list[Any]] = {name: [] for name in names if name not in cast}

            def note() -> None:
                name = kernel.log[kernel.cause][2] if kernel.cause >= 0 else None
                if name in states:
                    states[name].append(_print(kernel.nodes[name].role, shared))

            kernel.after_step.append(note)
            kernel.intervene(run.applied)
            kernel.run()
            return kernel, states

        together = rerun({})[1]
        found: dict[str, Conclusion] = {}
        for name in names:
            alone, states = rerun(
                {n: p for n, p in knowledge.puppets(run.log, names).items() if n != name}
            )
            same = states[name] == together[name]
            if (leak := knowledge.compare_alone(run, name, alone.log, same)) is not None:
                found.setdefault(leak.invariant, leak)
        return sorted(found.values(), key=lambda conclusion: conclusion.invariant)


def _spaced(kernel: Kernel, keep: Callable[[int], None]) -> Callable[[], None]:
    """Snapshot the baseline at intervals that widen with its length."""
    last = 0

    def after_step() -> None:
        nonlocal last
        grown = len(kernel.log) - last >= max(STEPS_BETWEEN_SNAPSHOTS, last // 8)
        if grown and kernel.tick_is_over() and not kernel.applied:
            last = len(kernel.log)
            keep(kernel.now + 1)

    return after_step


def _checked(taken: Snapshot | None) -> Snapshot | None:
    """Some objects pickle, and then cannot be unpickled."""
    try:
        if taken is not None:
            pickle.loads(taken.roles)
    except Exception:
        return None
    return taken


def _declared_order(schedule: Sequence[Intervention], plan: Plan) -> Sequence[Intervention]:
    """Choices first, then skews, each as declared: a schedule's own order means nothing."""
    if not any(hit.target[0] in ("choice", "clock") for hit in schedule):
        return schedule
    early = [("choice", name) for name in plan.choices] + [("clock", name) for name in plan.roles]
    rank = {target: position for position, target in enumerate(early)}
    return sorted(schedule, key=lambda hit: rank.get(hit.target, len(rank)))


def _print(role: Any, sharing: Sharing) -> str | None:
    try:
        return fingerprint(getattr(role, "__dict__", role), sharing.ids, 1_000_000)
    except Opaque:
        return None
