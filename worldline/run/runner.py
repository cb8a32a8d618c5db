"""Runs a scenario under a schedule, starting each world in the way that its template allows."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from worldline.api.commands import Command
from worldline.api.scenario import Scenario
from worldline.api.servers import Server
from worldline.api.world import Plan
from worldline.kernel.kernel import Kernel
from worldline.machine import ambient, confinement
from worldline.memory.aliases import Globals
from worldline.model.assumptions import RARELY_SHARED, SHARED
from worldline.model.errors import REAL_FILE
from worldline.model.interventions import Schedule
from worldline.model.targets import BEFORE_START, ChoiceTarget
from worldline.model.values import Value
from worldline.model.verdicts import UNKNOWN
from worldline.run import assertions, replay_changes
from worldline.run.decision_orders import try_other_orders
from worldline.run.declared import Declaration
from worldline.run.folders import Folders
from worldline.run.fork_server import ForkServer
from worldline.run.from_snapshot import run_from_snapshot
from worldline.run.host_choice import HostChoice, Trial, trial
from worldline.run.launchers import Launchers, remote_hosts
from worldline.run.leaks import find_leaks, watch_sharing
from worldline.run.past_states import PastStates
from worldline.run.printed import Printed, keep_printed
from worldline.run.run import Run
from worldline.run.snapshots import Snapshots
from worldline.run.template import Template
from worldline.run.world_context import inside_world

if TYPE_CHECKING:
    from worldline.check.atomic.references import References

T = TypeVar("T")

MAX_TEMPLATES = 256

Driver = Callable[[Kernel], None]


def _choices(schedule: Schedule) -> dict[str, Value]:
    chosen = [(t.name, value) for _, t, value in schedule if type(t) is ChoiceTarget]
    return dict(sorted(chosen))


def _key_of(schedule: Schedule) -> str:
    return repr(choices) if (choices := _choices(schedule)) else ""


def first_tick(schedule: Schedule, ticks: Sequence[int] | None) -> int:
    """The first tick at which a world can differ from the baseline with the same choices."""
    choices = sum(each.is_choice for each in schedule)  # These come first.
    return min((ticks or ())[choices:], default=BEFORE_START)


class Runner:
    """Runs the worlds of one case of one scenario."""

    def __init__(self, scenario: Scenario, case: str | None = None, budget: int | None = None):
        assertions.require_source(scenario.function)
        assertions.turn_on()
        self.scenario, self.case, self.budget = scenario, scenario.case(case), budget
        # These replace the plan's attributes. Set them before the first world.
        self.overrides: dict[str, Value] = {} if budget is None else {"budget": budget}
        self.folders = Folders(scenario)
        self._templates: dict[str, Template] = {}
        self._snapshots = Snapshots()
        self.fork_server, self.host_choice = ForkServer(), HostChoice()
        self.launchers: Launchers = {}  # Runners that take turns may share these.
        self.references: dict[str, References] = {}  # Those of `wl.atomic`, by the choices made.
        self._in_place = False  # Whether the user's objects are left as a world leaves them.
        self.errors: list[BaseException] | None = None  # If set, it gets what roles raise.
        self.keeps_output = False  # Whether each run has what its roles printed, even if it passes.
        self.is_afresh = False  # Whether commands and servers are run from their start.
        self.is_child = False  # Whether this process ends with its world.

    def share_programs(self, other: Runner) -> None:
        """Use the commands and servers that another case has started. The two must take turns."""
        self.launchers, self.folders = other.launchers, other.folders

    @cached_property
    def globals(self) -> Globals:
        return replay_changes.clean_globals(self.scenario)

    def build(self, schedule: Schedule = ()) -> Plan:
        """Call the scenario function, with the choices that the schedule makes."""
        with self.folders.declaring():
            plan = self.scenario.build(self.case, _choices(schedule))
        for name, value in self.overrides.items():
            setattr(plan, name, value)
        return plan

    def plan(self, schedule: Schedule = ()) -> Plan:
        return self.template(schedule).plan

    @property
    def unit(self) -> str:
        return self.scenario.unit or ("ms" if self.plan().has_processes else "s")

    def template(self, schedule: Schedule = ()) -> Template:
        if (key := _key_of(schedule)) not in self._templates:
            if len(self._templates) > MAX_TEMPLATES:
                self._templates.clear()
            with ambient.patched():
                self._templates[key] = self._new_template(schedule)
                self._choose_hosts(self._templates[key], schedule)
        return self._templates[key]

    def _new_template(self, schedule: Schedule) -> Template:
        before, modules = self.globals, len(sys.modules)
        try:
            self.folders.put_back()
            plan = self.build(schedule)
            if before.imports_late and len(sys.modules) != modules:
                before.watch.restore()
                before.survey()
                self.folders.put_back()
                plan = self.build(schedule)
            template = Template(plan, before)
        finally:
            before.watch.restore()
        if template.aliases is not None and not self._templates:
            before.adopt(template.aliases)
        return template

    def _choose_hosts(self, template: Template, schedule: Schedule) -> None:
        """The launchers start now, so that every child process shares them."""
        choices = tuple(each for each in schedule if each.is_choice)

        def start_launchers() -> None:
            remote_hosts(self, template.plan, template)

        def try_baseline(afresh: bool) -> Trial:
            start_launchers()
            work = partial(trial, choices=choices, afresh=afresh)
            return self.fork_server.run(self, choices, work, BEFORE_START, collects=False)

        self.host_choice.choose(template, try_baseline)
        start_launchers()

    def references_for(self, schedule: Schedule) -> References:
        """The first call runs them, so it must come before any world with these choices starts."""
        if (key := _key_of(schedule)) not in self.references:
            from worldline.check.atomic.references import References
            from worldline.run.serial_worlds import find_references

            self.references[key] = References()  # For the reference worlds themselves.
            try:
                with ambient.patched():
                    choices = tuple(each for each in schedule if each.is_choice)
                    found = find_references(self, choices)
            finally:
                del self.references[key]
            self.references[key] = found
        return self.references[key]

    def _prepared(self, schedule: Schedule) -> Template:
        if (template := self.template(schedule)).plan.clients:
            self.references_for(schedule)
        return template

    def forks(self, schedule: Schedule) -> bool:
        """Whether each world has processes that must be forked for it."""
        template = self.template(schedule)
        return bool(self.programs()) or (template.is_isolated and template.plan.has_processes)

    def programs(self) -> list[Command | Server]:
        """The declarations of its baseline's commands and servers."""
        return [role for role in self.plan().roles.values() if isinstance(role, Command | Server)]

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
            left = tuple(each for each in left if each != run.stranded[-1])
            run = self.run(left)
        run.schedule = schedule
        return run

    def replay_afresh(self, schedule: Schedule) -> Run:
        """Replay with no snapshot of a command or a server, and no reply that it gave before."""
        self.is_afresh = True
        try:
            return self.replay(schedule)
        finally:
            self.is_afresh = False

    def replay_in_place(
        self, schedule: Schedule, driver: Callable[[], Driver] | None = None
    ) -> Run:
        """Replay in this process, and leave the user's objects as the world left them."""
        template = self._prepared(schedule)
        if template.is_isolated:
            # Only a child can be kept off the real network and files, so one goes first.
            work = partial(Runner.run, schedule=schedule)
            trial = self.fork_server.run(self, schedule, work, BEFORE_START, collects=False)
            if REAL_FILE in trial.names(UNKNOWN):
                return trial
            self.fork_server.load_ahead(self, template)
        self._in_place = True
        try:
            with (
                replay_changes.restoring_library_counters()
                if template.is_isolated
                else nullcontext()
            ):
                return self.replay(schedule, None, driver)
        finally:
            self._in_place = False
            replay_changes.remember(self.globals)

    def inside(self, template: Template) -> AbstractContextManager[None]:
        """Run the block as the code of one of the template's worlds runs."""
        return inside_world(template, self.folders)

    def keeping_changes(self) -> AbstractContextManager[None]:
        """Give the block clean globals, and then return them to how they are now."""
        return self.globals.watch.set_aside()

    def isolated(
        self, schedule: Schedule, work: Callable[[Runner], T], since: int = BEFORE_START
    ) -> T:
        """Do work that runs this world: in a child process, if nothing less gives a clean start.

        Until tick `since`, the world must be its baseline. From tick 0 on, `work` must pickle.
        """
        if self._in_place or self.is_child or not self._prepared(schedule).is_isolated:
            return work(self)
        return self.fork_server.run(self, schedule, work, since, collects=True)

    def run(
        self,
        schedule: Schedule,
        ticks: Sequence[int] | None = None,
        driver: Callable[[], Driver] | None = None,
    ) -> Run:
        """Run one world.

        With `ticks`, it may start from a snapshot or a checkpoint. They are the ticks at which the
        interventions apply, in order; the last, and those equal to it, may be too early. A `driver`
        takes over at the last of them, and there may be one more for that purpose.
        A caller that needs more from the driver than the run must call `isolated` itself.
        """
        template = self._prepared(schedule)
        if template.is_isolated and not (self._in_place or self.is_child):
            since = first_tick(schedule, ticks) if driver is None else BEFORE_START
            work = partial(Runner.run, schedule=schedule, ticks=ticks, driver=driver)
            return self.isolated(schedule, work, since)
        if self.scenario.before_world is not None:
            self.scenario.before_world()
        with self.inside(template):
            if ticks is not None and template.origin is not None:
                ambient.state.touched = None
                finish = partial(self._finish, schedule, driver and driver())
                run = run_from_snapshot(template, self._snapshots, schedule, ticks, finish)
                if run is not None:
                    return run
                template.origin = None
            return self._run_declared(template, schedule, ticks, driver and driver())

    def _run_declared(
        self,
        template: Template,
        schedule: Schedule,
        ticks: Sequence[int] | None,
        driver: Driver | None,
    ) -> Run:
        ambient.state.touched = None
        confinement.take_refusal()
        try:
            sharers: Callable[[], set[str]] = set
            if (paused := self.fork_server.resume(self, schedule)) is not None:
                kernel, unfollowed = paused
            else:
                declaration = Declaration(self, template, schedule)
                kernel = declaration.start()
                unfollowed = declaration.watch_unfollowed()
                if template.may_leak:
                    known = template.aliases if template.is_reusable else None
                    sharers = watch_sharing(kernel, known or declaration.aliases)
            for role in template.sharing_processes:
                kernel.state.history.note(SHARED, role)
            try:
                kernel.state.checks.errors = self.errors
                if ticks:
                    kernel.run(ticks[-1] - 1)
                run = self._finish(schedule, driver, kernel)
            finally:
                kernel.close(not self.is_child, not self._in_place)
            run.unvaried |= {(RARELY_SHARED, role) for role in unfollowed()}
            if roles := sharers():
                run.unvaried |= {(SHARED, role) for role in roles}
                if run.ended is None and not run.void:
                    declare = partial(Declaration, self, template)
                    with self.keeping_changes():
                        run.conclusions[:0] = find_leaks(run, declare)
            return run
        finally:
            if not (self._in_place or self.is_child):
                self.globals.watch.restore()

    def _finish(self, schedule: Schedule, driver: Driver | None, kernel: Kernel) -> Run:
        """Run a world that has started to its end, and judge it."""
        printed: Printed = []
        if self.keeps_output:
            keep_printed(kernel, printed)
        if driver is not None:
            driver(kernel)
        kernel.run()
        kernel.finish()
        run = Run(self, schedule, kernel)
        run.output = printed
        try:
            if not run.void:
                with confinement.confining(None):
                    run.conclude(kernel, confinement.take_refusal())
                    if kernel.injector.tries_orders and not run.conclusions:
                        try_other_orders(run, kernel)
        finally:
            self._close_past(run)
        run.touched = ambient.state.touched
        return run

    # The past of a finished world

    def state_at(self, run: Run, role: str, tick: int) -> Value:
        """A role's state at an earlier tick of a finished world, found by running it again."""
        template = self.template(run.schedule)
        for name, host in run.hosts.items():  # A command has one folder, which the rerun needs.
            if isinstance(run.plan.roles[name], Command):
                host.release()
        if run.past is None or not run.past.can_reach(tick):
            self._close_past(run)
            run.past = PastStates(
                self.globals, lambda: Declaration(self, template, run.applied).start()
            )
        with self.inside(template):
            return run.past.state(role, tick, run.log if template.is_isolated else None)

    def _close_past(self, run: Run) -> None:
        if run.past is not None:
            with self.inside(self.template(run.schedule)):
                run.past.close()
            run.past = None
