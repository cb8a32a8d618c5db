"""The worker's side of a search: run one task, and report on it in plain data."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from worldline.kernel.kernel import Kernel
from worldline.machine import ambient
from worldline.model.interventions import Schedule
from worldline.model.targets import BEFORE_START
from worldline.model.verdicts import FAIL, UNKNOWN
from worldline.run import inputs
from worldline.run.run import Run
from worldline.run.runner import Driver, Runner
from worldline.search.guided.profile import read_profile
from worldline.search.met import Matcher
from worldline.search.observer import Observer
from worldline.search.sampling import Sample, pick_choices
from worldline.search.space import Space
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
        schedule, ticks, sample = task.schedule, task.ticks, None
        if task.sample is not None:
            style, seed, expected = task.sample
            random = Random(seed)
            schedule = pick_choices(random, self.runner.plan)
            sample = Sample(self.space(schedule), style, random, expected)
            schedule += sample.schedule
            ticks = (BEFORE_START,) * len(schedule)
        return self.runner.apart(schedule, lambda: self._execute(task, schedule, ticks, sample))

    def _execute(
        self, task: Task, schedule: Schedule, ticks: tuple[int, ...], sample: Sample | None
    ) -> Outcome:
        space, detail = self.space(schedule), task.detail
        budget, since = space.plan.budget, ticks[-1] if ticks else BEFORE_START
        if detail == OPENINGS and budget and since >= 0:
            detail = VERDICT if len(schedule) - len(space.plan.chosen) >= budget else detail
        matcher = None if task.matched is None else Matcher(space, set(task.matched))
        observers: list[Observer] = []

        def driver() -> Driver:
            observers[:] = [Observer(space, detail == PROFILE)] if detail else []

            def drive(kernel: Kernel) -> None:
                if task.guess:
                    kernel.chooser = space.if_allowed
                if matcher is not None and matcher.wanted:
                    kernel.watch(matcher.visit)
                for watcher in (*([sample] if sample else ()), *observers):
                    watcher.drive(kernel)

            return drive

        with inputs.recording() as opened:
            run = self.runner.run(schedule, ticks, driver)
        outcome = _verdict(run, task, space)
        if opened:
            outcome = outcome._replace(files=inputs.digests(opened))
        if not outcome.admitted:
            return outcome
        outcome = outcome._replace(matched=tuple(matcher.found) if matcher else ())
        last = run.struck[-1].site.tick if run.struck else BEFORE_START
        if task.detail and len(run.struck) < len(schedule) and (not detail or last < since):
            # Sites that follow its last intervention went unseen. Enumeration must run it itself.
            return outcome._replace(unwatched=True)
        if sample is not None:
            outcome = outcome._replace(site_counts=tuple(sample.counts))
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


def _verdict(run: Run, task: Task, space: Space) -> Outcome:
    schedule, ticks = run.applied, tuple([site.tick for _, site in run.struck])
    as_asked = task.sample is None and ticks == task.ticks and schedule == task.schedule
    if not (as_asked and not task.guess) and not space.admits(run.struck):
        return Outcome(actual=(schedule, ticks), admitted=False)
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
