"""The worker's side of a search: run one task, and report on it in plain data."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from random import Random

from worldline.kernel.kernel import Kernel
from worldline.machine import ambient
from worldline.model.errors import InputError
from worldline.model.interventions import Applied, Schedule
from worldline.model.targets import BEFORE_START
from worldline.model.verdicts import FAIL, UNKNOWN
from worldline.run import inputs
from worldline.run.run import Run
from worldline.run.runner import Driver, Runner, first_tick
from worldline.search.guided.behaviours import sightings
from worldline.search.guided.profile import read_profile
from worldline.search.met import Matcher
from worldline.search.observer import Observer
from worldline.search.sampling import Sample, pick_choices
from worldline.search.space import Space
from worldline.search.storm import Storm, Stormer
from worldline.search.successors import successors
from worldline.search.tasks import OPENINGS, PROFILE, VERDICT, Outcome, Task


class Executor:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._spaces: dict[int, Space] = {}

    def space(self, schedule: Schedule = ()) -> Space:
        template = self.runner.template(schedule)
        if id(template) not in self._spaces:
            if len(self._spaces) > 256:
                self._spaces.clear()
            self._spaces[id(template)] = Space(template.plan, template)
        return self._spaces[id(template)]

    def execute_all(self, tasks: Sequence[Task]) -> list[Outcome]:
        with ambient.patched():
            return [self.execute(task) for task in tasks]

    def execute(self, task: Task) -> Outcome:
        schedule, ticks, sample = self._prepare(task)
        template = self.runner.template(schedule)
        if not template.is_isolated or self.runner.is_child:
            return self._execute(task, schedule, ticks, sample)
        since = first_tick(schedule, ticks)
        if sample is not None and template.plan.has_processes:
            faults = (hit.target for hit in schedule if not hit.is_choice)
            since = min(
                [self._first_site(schedule), *(getattr(t, "at", BEFORE_START) for t in faults)]
            )
        return self.runner.apart(schedule, partial(_execute_in_child, task), since)

    def _prepare(self, task: Task) -> tuple[Schedule, tuple[int, ...], Sample | None]:
        if task.sample is None:
            return task.schedule, task.ticks, None
        style, seed, expected = task.sample
        random = Random(seed)
        schedule = pick_choices(random, self.runner.plan)
        sample = Sample(self.space(schedule), style, random, expected)
        schedule += sample.schedule
        return schedule, (BEFORE_START,) * len(schedule), sample

    def _first_site(self, schedule: Schedule) -> int:
        """The first tick at which a sample could strike a message, an output or a point."""
        space = self.space(schedule)
        if space.first_site is None:
            picks = tuple(hit for hit in schedule if hit.is_choice)
            space.first_site = self.runner.apart(picks, partial(_find_first_site, picks, space))
        return space.first_site

    def _execute(
        self, task: Task, schedule: Schedule, ticks: tuple[int, ...], sample: Sample | None
    ) -> Outcome:
        space, detail = self.space(schedule), task.detail
        budget, since = space.plan.budget, ticks[-1] if ticks else BEFORE_START
        if detail == OPENINGS and budget and since >= 0 and not space.may_vary:
            detail = VERDICT if len(schedule) - len(space.plan.chosen) >= budget else detail
        matcher = None if task.matched is None else Matcher(space, set(task.matched))
        observers: list[Observer] = []
        struck: list[Sequence[Applied]] = []

        def driver() -> Driver:
            observers[:] = [Observer(space, detail == PROFILE)] if detail else []

            def drive(kernel: Kernel) -> None:
                struck[:] = [kernel.applied]
                if task.guess:
                    kernel.chooser = space.if_allowed
                if matcher is not None and matcher.wanted:
                    kernel.watch(matcher.visit)
                if task.storm is not None:
                    Stormer(space, Storm(*task.storm)).drive(kernel)
                for watcher in (*([sample] if sample else ()), *observers):
                    watcher.drive(kernel)
                if task.order:
                    _reorder_decisions(kernel, task.order)

            return drive

        try:
            with inputs.recording() as opened:
                run = self.runner.run(schedule, ticks, driver)
        except InputError:  # The scenario need not be ready for a world outside its fault space.
            if not task.loose or (struck and space.admits(struck[0])):
                raise
            return Outcome(actual=((), ()), admitted=False)
        if run.has_varied and detail != task.detail:
            space.may_vary = True
            return self._execute(task, schedule, ticks, sample)
        if matcher is not None:
            matcher.note_draws(run.unvaried)
        outcome = _verdict(run, task, space)
        if opened or run.plan.has_processes:
            files = inputs.digests(opened, self.runner.command_files())
            outcome = outcome._replace(files=files)
        if (task.sights or detail == PROFILE) and not run.is_endless:
            outcome = outcome._replace(sightings=sightings(run, since))
        if sample is not None:
            outcome = outcome._replace(site_counts=tuple(sample.counts))
        if task.order or not outcome.admitted:
            return outcome._replace(admitted=False)
        outcome = outcome._replace(matched=tuple(matcher.found) if matcher else ())
        last = run.struck[-1].site.tick if run.struck else BEFORE_START
        if task.detail and len(run.struck) < len(schedule) and (not detail or last < since):
            # Sites that follow its last intervention went unseen. Enumeration must run it itself.
            return outcome._replace(unwatched=True)
        if not observers or run.is_endless:
            return outcome
        observer = observers[0]
        outcome = outcome._replace(successors=successors(run, space, observer, task.reducing))
        if not schedule and sample is None:
            faults = range(len(space.faults))
            counts = (sum(index in seen.faults for seen in observer.sites) for index in faults)
            outcome = outcome._replace(site_counts=tuple(counts))
        if detail == PROFILE:
            outcome = outcome._replace(profile=read_profile(run, observer, since))
        return outcome


def _reorder_decisions(kernel: Kernel, roles: Sequence[str]) -> None:
    kernel.run()
    own = {role: iter([n for n in kernel.decided if kernel.log[n].role == role]) for role in roles}
    kernel.decided[:] = [next(own[role]) for role in roles]


def _execute_in_child(task: Task, runner: Runner) -> Outcome:
    return Executor(runner).execute(task)


def _find_first_site(picks: Schedule, space: Space, runner: Runner) -> int:
    observer = Observer(space, False)
    run = runner.run(picks, None, lambda: observer.drive)
    return observer.sites[0].site.tick if observer.sites else run.last_tick


def _verdict(run: Run, task: Task, space: Space) -> Outcome:
    schedule, ticks = run.applied, tuple([site.tick for _, site in run.struck])
    as_asked = (
        task.sample is None and not task.loose and ticks == task.ticks and schedule == task.schedule
    )
    if not (as_asked and not task.guess) and not space.admits(run.struck):
        failed = tuple(run.names(FAIL)) if task.loose else ()
        return Outcome(failed, actual=(schedule, ticks), admitted=False, endless=run.is_endless)
    unknown = (c for c in run.conclusions if c.verdict.name == UNKNOWN)
    return Outcome(
        tuple(run.names(FAIL)),
        tuple([(c.invariant, c.verdict.reason) for c in unknown]),
        tuple(run.held),
        run.touched,
        tuple(sorted(run.reads)),
        (run.steps, run.scheduled, run.ended is None),
        tuple(sorted(run.unvaried)),
        actual=None if as_asked else (schedule, ticks),
    )
