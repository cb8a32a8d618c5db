"""Scenario + schedule → trace → verdicts."""

from __future__ import annotations

import bisect
import copy
import gc
import pickle
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

from worldline.api.scenario import Scenario
from worldline.api.trace import EVERYTHING, Trace
from worldline.api.world import Plan, ProcessSpec
from worldline.check import knowledge
from worldline.check.judge import Conclusion, judge
from worldline.model import events
from worldline.model.interventions import Intervention, Schedule
from worldline.model.verdicts import FAIL, PASS, UNKNOWN, Fail, Unknown
from worldline.sim import ambient
from worldline.sim.fingerprint import Opaque, fingerprint
from worldline.sim.kernel import FOREVER, Kernel
from worldline.sim.node import DOWN
from worldline.sim.sharing import Sharing
from worldline.sim.snapshot import Snapshot, dump, snapshot

SNAPSHOT_CACHE_BYTES = 96 << 20
STEPS_BETWEEN_SNAPSHOTS = 64
STEP_LIMIT = "world.ends"

Driver = Callable[[Kernel], None]


class Run:
    """One finished world, and what was concluded of it."""

    def __init__(self, runner: Runner, schedule: Schedule, kernel: Kernel) -> None:
        self.runner, self.schedule, self.kernel = runner, schedule, kernel
        self.plan, self.log = kernel.plan, kernel.log
        self.facts, self.decided, self.reads = kernel.facts, kernel.decided, kernel.reads
        self.trace = Trace(self)
        self.conclusions: list[Conclusion] = []  # Only those that are not a PASS.
        self.held: list[str] = []  # The `sometimes` that held here.
        self.touched: tuple[str, str] | None = None
        # A reorder that nothing overtook found no target, so this is no world of its own.
        self.void = bool(kernel.network.parked) and kernel.ended is None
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
            return _visible(self.kernel.nodes[role].role)
        # Keeping every past state would tax every world. Replay to it instead.
        if self._past is None or self._past.now > at:
            self.close_past()
            self._past = self.runner.start(self.applied)
        self._past.run(at)
        state = _visible(self._past.nodes[role].role)
        try:
            return copy.deepcopy(state)
        except Exception:  # It cannot be copied, so that replay must go no further.
            self.close_past()
            return state

    def close_past(self) -> None:
        if self._past is not None:
            _close(self._past)
            self._past = None


def _visible(role: Any) -> Any:
    """A process or a remote role shows plain data in place of itself."""
    return role._state() if hasattr(role, "_state") and hasattr(role, "_on_close") else role


def _close(kernel: Kernel) -> None:
    for node in kernel.nodes.values():
        if hasattr(node.role, "_on_close"):
            status, node.status = node.status, DOWN  # What it does as it unwinds is no output.
            node.role._on_close()
            node.status = status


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
        self._snapshots: OrderedDict[str, list[tuple[int, Snapshot]]] = OrderedDict()
        self._cached_bytes = 0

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

    def start(self, schedule: Schedule, cast: dict[str, Any] | None = None) -> Kernel:
        """A world that is declared afresh and has yet to take its first step."""
        kernel = self._kernel(self.build(schedule), schedule, cast)
        kernel.intervene(_declared_order(schedule, kernel.plan))
        return kernel

    def replay(self, schedule: Schedule, ticks: Sequence[int] | None = None) -> Run:
        """Run a world to a verdict: from the start, unless given `ticks` as for `run`."""
        run = self.run(schedule, ticks)
        left = schedule
        while run.void:
            stuck = run.kernel.network.parked[-1][1]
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
            cleanup.callback(_close, kernel)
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
        done, start = self._nearest(schedule, ticks) or (0, template.origin)
        kernel, copies = start.fork(lambda name: self._reborn(schedule, name))
        kernel.intervene(_declared_order(schedule[done:], kernel.plan))

        sharing.watch(kernel, copies)

        def keep(tick: int) -> None:
            if kernel.ended is None and not sharing.stirred:
                self._remember(kernel, tick, copies)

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
            _conclude(run)
            run.close_past()
        run.touched = ambient.state.touched
        return run

    def _leaks(self, run: Run, sharing: Sharing) -> list[Conclusion]:
        """Rerun each role among puppets, which share no memory with it."""
        if run.kernel.ended is not None or run.void:
            return []
        names = run.role_names()
        ends = {name: _print(run.kernel.nodes[name].role, sharing) for name in names}
        found: dict[str, Conclusion] = {}
        for name in names:
            sharing.reset()
            cast = knowledge.puppets(run.log, names)
            del cast[name]
            plan = self.build(run.applied)
            own = Sharing(plan)
            alone = self._kernel(plan, run.applied, dict(cast))
            alone.intervene(run.applied)
            alone.run()
            same = _print(alone.nodes[name].role, own) == ends[name]
            if (leak := knowledge.compare_alone(run, name, alone.log, same)) is not None:
                found.setdefault(leak.invariant, leak)
        return sorted(found.values(), key=lambda conclusion: conclusion.invariant)

    def _nearest(self, schedule: Schedule, ticks: Sequence[int]) -> tuple[int, Snapshot] | None:
        """The latest snapshot that this world passes through, and how much of it is applied."""
        for done in range(len(schedule) - 1, -1, -1):
            if ticks[done] < 0:
                break
            key = repr(schedule[:done])
            if (taken := self._snapshots.get(key)) is not None:
                at = bisect.bisect_right(taken, ticks[done], key=lambda pair: pair[0])
                if at:
                    self._snapshots.move_to_end(key)
                    return done, taken[at - 1][1]
        return None

    def _remember(self, kernel: Kernel, tick: int, copies: Any) -> None:
        taken = snapshot(kernel, copies)
        if taken is None:
            return
        key = repr(tuple(hit for hit, _ in kernel.applied))
        bisect.insort(self._snapshots.setdefault(key, []), (tick, taken), key=lambda p: p[0])
        self._snapshots.move_to_end(key)
        self._cached_bytes += taken.size_bytes
        while self._cached_bytes > SNAPSHOT_CACHE_BYTES:
            oldest, group = next(iter(self._snapshots.items()))
            self._cached_bytes -= group.pop(len(group) // 2)[1].size_bytes
            if not group:
                del self._snapshots[oldest]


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


def _conclude(run: Run) -> None:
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
