"""Scenario + schedule → trace → verdicts. `template.py` says how a world may start."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any, TypeVar

from worldline.api.commands import Command
from worldline.api.scenario import Scenario
from worldline.api.servers import Server
from worldline.api.world import Plan, is_process
from worldline.kernel.host import Lost
from worldline.kernel.kernel import Kernel
from worldline.machine import ambient
from worldline.memory.aliases import Aliases, Globals
from worldline.memory.layouts import Uncaptured, is_constant
from worldline.memory.watch import redo
from worldline.model.assumptions import SHARED
from worldline.model.errors import Abandon, InputError
from worldline.model.faults import Effect
from worldline.model.interventions import Schedule
from worldline.model.targets import BEFORE_START, ChoiceTarget
from worldline.run import declared, leftovers
from worldline.run.apart import Apart
from worldline.run.crashes import undoing_globals
from worldline.run.leaks import find_leaks
from worldline.run.past import Past
from worldline.run.run import Run
from worldline.run.snapshots import Snapshot, Snapshots
from worldline.run.template import Template

T = TypeVar("T")

RECORDS_BETWEEN_SNAPSHOTS = 64
MAX_TEMPLATES = 256

Driver = Callable[[Kernel], None]


def _picks(schedule: Schedule) -> dict[str, Any]:
    return dict(sorted([(t.name, value) for _, t, value in schedule if type(t) is ChoiceTarget]))


def first_tick(schedule: Schedule, ticks: Sequence[int] | None) -> int:
    """Before this tick, a world is the baseline of its choices."""
    choices = sum(hit.is_choice for hit in schedule)  # These come first.
    return min((ticks or ())[choices:], default=BEFORE_START)


class Runner:
    """Runs the worlds of one case of one scenario."""

    def __init__(self, scenario: Scenario, case: str | None = None, budget: int | None = None):
        self.scenario, self.case, self.budget = scenario, scenario.case(case), budget
        # In place of what the scenario declares. Set them before the first world.
        self.overrides: dict[str, int] = {} if budget is None else {"budget": budget}
        self._templates: dict[str, Template] = {}
        self._snapshots = Snapshots()
        self._apart = Apart()
        self.launchers: dict[Any, Any] = {}  # Runners that take turns may share these.
        self._paused: Kernel | None = None
        self._in_place = False  # Whether the user's objects are left as a world leaves them.
        self.errors: list[BaseException] | None = None  # If set, it gets what roles raise.
        self.is_child = False  # Whether this process ends with its world.

    @cached_property
    def globals(self) -> Globals:
        return leftovers.clean_globals(self.scenario)

    def build(self, schedule: Schedule = ()) -> Plan:
        plan = self.scenario.build(self.case, _picks(schedule))
        for name, value in self.overrides.items():
            setattr(plan, name, value)
        return plan

    def plan(self, schedule: Schedule = ()) -> Plan:
        return self.template(schedule).plan

    @property
    def unit(self) -> str:
        return self.scenario.unit or ("ms" if self.plan().has_processes else "s")

    def template(self, schedule: Schedule = ()) -> Template:
        key = repr(picks) if (picks := _picks(schedule)) else ""
        if key not in self._templates:
            if len(self._templates) > MAX_TEMPLATES:
                self._templates.clear()
            with ambient.patched():
                self._templates[key] = self._new_template(schedule)
        return self._templates[key]

    def _new_template(self, schedule: Schedule) -> Template:
        before, modules = self.globals, len(sys.modules)
        try:
            plan = self.build(schedule)
            if before.imports_late and len(sys.modules) != modules:
                before.watch.restore()
                before.survey()
                plan = self.build(schedule)
            template = Template(plan, before)
        finally:
            before.watch.restore()
        if template.aliases is not None and not self._templates:
            before.adopt(template.aliases)
        self._distant(template, plan)  # Their processes start here, so that children share them.
        return template

    def _distant(self, template: Template, plan: Plan) -> dict[str, Any]:
        """A host for each command and each server."""
        hosts: dict[str, Any] = {}
        launchers, roles = self.launchers, tuple(plan.roles)
        for name, role in plan.roles.items():
            if isinstance(role, Command):
                from worldline.hosts.command import CommandHost, Launcher

                if (key := (name, role, roles)) not in launchers:
                    launchers[key] = Launcher(*key)
                hosts[name] = CommandHost(name, launchers[key], template.bodies)
            elif isinstance(role, Server):
                from worldline.services.host import ServerHost, ServerLauncher

                # A function may be made anew in each declaration, from the choices.
                setup = repr(plan.chosen) if callable(role.setup) else role.setup
                if (same := (name, role.kind, setup, roles)) not in launchers:
                    launchers[same] = ServerLauncher(name, role, roles, plan.lines[name])
                hosts[name] = ServerHost(name, launchers[same])
        return hosts

    def forks(self, schedule: Schedule) -> bool:
        """Whether each world has processes that must be forked for it."""
        template = self.template(schedule)
        return bool(self.launchers) or (template.is_isolated and template.plan.has_processes)

    def command_files(self) -> set[str]:
        """The user's files that commands have read in this process's worlds."""
        return {file for launcher in self.launchers.values() for file in launcher.files}

    # Running

    def replay(
        self,
        schedule: Schedule,
        ticks: Sequence[int] | None = None,
        driver: Callable[[], Driver] | None = None,
    ) -> Run:
        """Run a world to a verdict: from the start, unless given `ticks` as for `run`."""
        run = self.run(schedule, ticks, driver)
        left = schedule
        while run.void:
            left = tuple(hit for hit in left if hit != run.stranded[-1])
            run = self.run(left)
        run.schedule = schedule
        return run

    def replay_in_place(
        self, schedule: Schedule, driver: Callable[[], Driver] | None = None
    ) -> Run:
        """Replay in this process, and leave the user's objects as the world left them."""
        template = self.template(schedule)
        if template.is_isolated and template.plan.has_processes:
            # Only a child can be kept off the real network, so one goes first.
            self._apart.run(self, schedule, partial(Runner.run, schedule=schedule), -1, False)
            self._apart.load_ahead(self, template)
        self._in_place = True
        try:
            with leftovers.keeping_counters() if template.is_isolated else nullcontext():
                return self.replay(schedule, None, driver)
        finally:
            self._in_place = False
            leftovers.leave(self.globals)

    @contextmanager
    def keeping_changes(self) -> Iterator[None]:
        """Start from clean globals, and end with them as they are now."""
        changes = self.globals.watch.restore()
        try:
            yield
        finally:
            self.globals.watch.restore()
            redo(changes)

    def apart(
        self, schedule: Schedule, work: Callable[[Runner], T], since: int = BEFORE_START
    ) -> T:
        """Do work that runs this world: in a child process, if nothing less gives a clean start.

        Until tick `since`, the world must be its baseline. If that is after 0, `work` must pickle.
        """
        if self._in_place or self.is_child or not self.template(schedule).is_isolated:
            return work(self)
        return self._apart.run(self, schedule, work, since, True)  # type: ignore[no-any-return]

    def pause(self, picks: Schedule, tick: int, serve: Callable[[], None]) -> None:
        """Run a baseline up to `tick`, and call `serve`. In each fork, `run` goes on from there."""
        template = self.template(picks)
        with self.inside(template):
            kernel = self._declare(template, picks, {})[0]
            try:
                kernel.run(tick - 1)
            except (InputError, Abandon):
                return  # A world that is run from its start will show it.
            suspended = [host.suspend() for host in kernel.hosts.values() if kernel.ended is None]
            if kernel.ended is None and all(suspended):
                self._paused = kernel
                return serve()
            kernel.close(unwinds=False)

    def run(
        self,
        schedule: Schedule,
        ticks: Sequence[int] | None = None,
        driver: Callable[[], Driver] | None = None,
    ) -> Run:
        """Run one world.

        `ticks` allows a fork. It gives the tick at which each intervention applies, in order;
        the last and its equals may be early guesses. A `driver` takes over at the last tick, which
        may be one more than the schedule needs.
        A caller that needs more from the driver than the run goes through `apart` itself.
        """
        template = self.template(schedule)
        if template.is_isolated and not (self._in_place or self.is_child):
            since = first_tick(schedule, ticks) if driver is None else BEFORE_START
            work = partial(Runner.run, schedule=schedule, ticks=ticks, driver=driver)
            return self.apart(schedule, work, since)
        if self.scenario.before_world is not None:
            self.scenario.before_world()
        with self.inside(template):
            if ticks is not None and template.origin is not None:
                if (
                    run := self._forked(template, schedule, ticks, driver and driver())
                ) is not None:
                    return run
                template.origin = None
            return self._replayed(template, schedule, ticks, driver and driver())

    @contextmanager
    def inside(self, template: Template) -> Iterator[None]:
        was, ambient.state.running = ambient.state.running, True
        # The collector waits. It would scan the growing log again and again, and in a process
        # a finalizer that ran at an odd moment could close a connection.
        collecting = gc.isenabled()
        gc.disable()
        try:
            if template.plan.has_processes and not was:
                with template.machine.entered():
                    yield
            else:
                yield
        except Lost as lost:
            raise lost.args[0] from None
        finally:
            ambient.state.running = was
            if collecting:
                gc.enable()

    def _finish(self, kernel: Kernel, schedule: Schedule, driver: Driver | None) -> Run:
        if driver is not None:
            driver(kernel)
        kernel.run()
        kernel.finish()
        run = Run(self, schedule, kernel)
        try:
            if not run.void:
                run.conclude(kernel)
        finally:
            self._close_past(run)
        run.touched = ambient.state.touched
        return run

    # From a copy

    def _forked(
        self, template: Template, schedule: Schedule, ticks: Sequence[int], driver: Driver | None
    ) -> Run | None:
        """None if it changed something outside its roles, which no snapshot holds."""
        aliases, origin = template.aliases, template.origin
        assert aliases is not None and origin is not None
        outside, channels, fixed = aliases.outside, aliases.channels, aliases.fixed
        changed: list[Any] = []

        def rebirth(name: str) -> Any:
            changed.extend(outside.changed())
            return template.copy_of(name)

        def check_bodies() -> None:
            """Forks share bodies, and one can have attributes that are not among its fields."""
            samples = kernel.constants.samples
            changed.extend(body for body in samples if not is_constant(body))
            samples.clear()

        def keep(tick: int) -> None:
            check_bodies()
            applied = [hit for hit, _ in kernel.applied]
            if not (
                kernel.ended or changed or self._snapshots.has(applied, tick) or outside.changed()
            ):
                try:
                    snapshot = Snapshot.of_world(kernel, fixed)
                except Uncaptured:
                    return  # A later world starts from an earlier snapshot.
                self._snapshots.add(applied, tick, snapshot)

        ambient.state.touched = None
        done, start = self._snapshots.nearest(schedule, ticks) or (0, origin)
        try:
            kernel = start.fork(rebirth)
        except Uncaptured:  # A set whose order one copy kept, and a copy of that does not.
            return None
        try:
            kernel.arm(schedule[done:])
            if channels:
                kernel.after_step += (
                    lambda: changed.extend(() if changed else channels.changed()),
                )
            steps, fork_tick = kernel.steps, ticks[-1] if ticks else 0
            kernel.run(fork_tick - 1)
            if kernel.steps > steps:
                keep(fork_tick)
            if not ticks:
                kernel.after_step += (_spaced(kernel, keep),)
            run = self._finish(kernel, schedule, driver)
            check_bodies()
        finally:
            changed += outside.restore()
            kernel.close()
        return None if changed else run

    # From a new declaration

    def _declare(
        self, template: Template, schedule: Schedule, stand_ins: dict[str, Any]
    ) -> tuple[Kernel, Callable[[], Aliases]]:
        """A world that has yet to take its first step, and a way to analyse it until it does."""
        self.globals.watch.restore()
        plan = self.build(schedule)
        analysis: list[Aliases] = []

        def analyse() -> Aliases:
            analysis[:] = analysis or [Aliases(plan, self.globals)]
            return analysis[0]

        spares = {}
        causes: list[Any] = [*plan.faults, *schedule]
        may_crash = any(cause.effect is Effect.KILLS for cause in causes)
        if may_crash and template.aliases is not None and not template.speaks_for_all:
            plain = (n for n, role in plan.roles.items() if not is_process(role))
            spares = {name: declared.Spare(analyse(), name) for name in plain}

        def rebirth(name: str) -> Any:
            if template.speaks_for_all:
                return template.copy_of(name)
            again = partial(self._declare_again, schedule, name)
            return spares[name].revive(again) if name in spares else again()

        on_crash = None
        if may_crash and plan.has_processes and template.aliases is not None:
            on_crash = undoing_globals(template.aliases)
        kernel = declared.start(plan, rebirth, stand_ins | self._distant(template, plan), on_crash)
        kernel.arm(schedule)
        return kernel, analyse

    def _declare_again(self, schedule: Schedule, name: str) -> Any:
        """One role, from a declaration that leaves the running world's globals alone."""
        with self.keeping_changes():
            return self.build(schedule).roles[name]

    def _replayed(
        self,
        template: Template,
        schedule: Schedule,
        ticks: Sequence[int] | None,
        driver: Driver | None,
    ) -> Run:
        ambient.state.touched = None
        try:
            kernel, analyse = self._resume(schedule) or self._declare(template, schedule, {})
            sharers: Callable[[], set[str]] = set
            if template.may_leak:
                known = template.aliases if template.speaks_for_all else None
                sharers = _watch_sharing(kernel, known or analyse())
            for role in template.sharing_processes:
                kernel.note(SHARED, role)
            try:
                kernel.errors = self.errors
                if ticks:
                    kernel.run(ticks[-1] - 1)
                run = self._finish(kernel, schedule, driver)
            finally:
                kernel.close(not self.is_child, not self._in_place)
            if roles := sharers():
                run.unvaried |= {(SHARED, role) for role in roles}
                self._check_leaks(template, run)
            return run
        finally:
            if not (self._in_place or self.is_child):
                self.globals.watch.restore()

    def _resume(self, schedule: Schedule) -> tuple[Kernel, Any] | None:
        kernel, self._paused = self._paused, None
        if kernel is None:
            return None
        for host in kernel.hosts.values():
            host.resume()
        kernel.arm([hit for hit in schedule if not hit.is_choice])
        return kernel, None

    def _check_leaks(self, template: Template, run: Run) -> None:
        def restart(stubs: dict[str, Any]) -> tuple[Kernel, Aliases]:
            kernel, analyse = self._declare(template, run.applied, stubs)
            return kernel, analyse()

        if run.ended is None and not run.void:
            with self.keeping_changes():
                run.conclusions[:0] = find_leaks(run, restart)

    # The past of a finished world

    def state_at(self, run: Run, role: str, tick: int) -> Any:
        template = self.template(run.schedule)
        for name, host in run.hosts.items():  # A command has one folder, which the past now needs.
            if isinstance(run.plan.roles[name], Command):
                host.release()
        if run.past is None or not run.past.can_reach(tick):
            self._close_past(run)
            run.past = Past(self.globals, lambda: self._declare(template, run.applied, {})[0])
        with self.inside(self.template(run.schedule)):
            return run.past.state(role, tick, run.log if template.is_isolated else None)

    def _close_past(self, run: Run) -> None:
        if run.past is not None:
            with self.inside(self.template(run.schedule)):
                run.past.close()
            run.past = None


def _watch_sharing(kernel: Kernel, aliases: Aliases) -> Callable[[], set[str]]:
    """Gives the roles that share something which has changed.

    It looks after every step, because a shared mailbox may be empty again by the end.
    """
    outside, channels = aliases.outside, aliases.channels
    changed: list[Any] = []
    if channels:
        kernel.after_step += (lambda: changed.extend(() if changed else channels.changed()),)
    return lambda: {role for x in (*changed, *outside.changed()) for role in aliases.sharers(x)}


def _spaced(kernel: Kernel, keep: Callable[[int], None]) -> Callable[[], None]:
    """Snapshot the baseline at intervals that widen with its length."""
    last = 0

    def after_step() -> None:
        nonlocal last
        if not kernel.due and len(kernel.log) - last >= max(RECORDS_BETWEEN_SNAPSHOTS, last // 8):
            if not kernel.applied:
                last = len(kernel.log)
                keep(kernel.now + 1)

    return after_step
