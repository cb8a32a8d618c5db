"""The worker's side of a search: run one task, and report on it in plain data."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random

from worldline.api.faults import Site
from worldline.api.world import Plan
from worldline.model.interventions import BEFORE_START, Intervention, Schedule
from worldline.model.verdicts import FAIL, UNKNOWN
from worldline.run import Run
from worldline.runner import Driver, Runner
from worldline.search.atlas.calls import read_calls
from worldline.search.family import family
from worldline.search.guide.story import read_story
from worldline.search.observer import Observer
from worldline.search.sampler import Sample, pick_choices
from worldline.search.space import Space
from worldline.search.tasks import CALLS, OPENINGS, STORY, VERDICT, Outcome, Task
from worldline.sim import ambient
from worldline.sim.kernel import Kernel


class Prober:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._spaces: dict[int, tuple[Plan, Space]] = {}

    def space(self, schedule: Schedule = ()) -> Space:
        plan = self.runner.plan(schedule)
        if id(plan) not in self._spaces:
            if len(self._spaces) > 256:
                self._spaces.clear()
            self._spaces[id(plan)] = (plan, Space(plan))
        return self._spaces[id(plan)][1]

    def probe_all(self, tasks: Sequence[Task]) -> list[Outcome]:
        with ambient.patched():
            return [self.probe(task) for task in tasks]

    def probe(self, task: Task) -> Outcome:
        schedule, ticks, detail = task.schedule, task.ticks, task.detail
        sample = None
        if task.sample is not None:
            style, seed, expected = task.sample
            random = Random(seed)
            schedule = pick_choices(random, self.runner.plan)
            sample = Sample(self.space(schedule), style, random, expected)
            ticks = (-1,) * len(schedule + sample.schedule)
            schedule += sample.schedule
        space = self.space(schedule)
        budget = space.plan.budget
        if detail == OPENINGS and budget and ticks and ticks[-1] >= 0:
            spent = len(schedule) - len(space.plan.chosen)
            detail = VERDICT if spent >= budget else detail
        observers: list[Observer] = []

        def driver() -> Driver:
            observers[:] = [Observer(space, detail)] if detail else []

            def drive(kernel: Kernel) -> None:
                if task.guess:
                    kernel.visitor = lambda site, hit: (
                        hit if hit and _allowed(space, hit, site) else None
                    )
                for watcher in (*([sample] if sample else ()), *observers):
                    watcher.drive(kernel)

            return drive

        run = self.runner.run(schedule, ticks, driver if detail or sample or task.guess else None)
        outcome = self._verdict(run, task, space)
        if detail < task.detail and outcome.admitted and len(run.applied) < len(schedule):
            # It was taken to have no budget left, and has some. The sweep must run it, watched.
            return outcome._replace(unwatched=True)
        if sample is not None:
            outcome = outcome._replace(site_counts=tuple(sample.counts))
        endless = run.kernel.ended not in (None, "raised")
        if not observers or endless or not outcome.admitted:
            return outcome
        observer, since = observers[0], ticks[-1] if ticks else BEFORE_START
        outcome = outcome._replace(family=family(run, space, observer, task.reducing))
        if detail >= CALLS:
            outcome = outcome._replace(calls=read_calls(run, observer, since))
        if not schedule and sample is None:
            counts = (
                sum(i in seen.faults for seen in observer.sites) for i in range(len(space.faults))
            )
            outcome = outcome._replace(site_counts=tuple(counts))
        if detail == STORY:
            outcome = outcome._replace(story=read_story(run, observer, since))
        return outcome

    @staticmethod
    def _verdict(run: Run, task: Task, space: Space) -> Outcome:
        applied = run.kernel.applied
        schedule, ticks = run.applied, tuple(site.tick for _, site in applied)
        as_asked = task.sample is None and ticks == task.ticks and schedule == task.schedule
        if not (as_asked and not task.guess) and not space.admits(applied):
            return Outcome(actual=(schedule, ticks), admitted=False)
        return Outcome(
            tuple(run.names(FAIL)),
            tuple(
                (c.invariant, c.verdict.reason)
                for c in run.conclusions
                if c.verdict.name == UNKNOWN
            ),
            tuple(run.held),
            run.touched,
            actual=None if as_asked else (schedule, ticks),
        )


def _allowed(space: Space, hit: Intervention, site: Site) -> bool:
    """A timed fault keeps its tick, so only one addressed by name can drift out of its filters."""
    return site.target[0] == "tick" or bool(space.admitting(hit.kind, site))
