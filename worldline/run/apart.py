"""The worlds of one runner that need a child process, and the checkpoints that they fork from."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable
from typing import Any

from worldline.hosts import children
from worldline.hosts.isolation import Checkpoint, in_child
from worldline.machine import guard
from worldline.model.interventions import Schedule
from worldline.run.collectors import Collectors
from worldline.run.template import Template

MAX_CHECKPOINTS = 16

Work = Callable[[Any], Any]  # It is given the runner.


class Apart:
    """The runner passes itself to each method, so that dropping it ends its checkpoints."""

    def __init__(self) -> None:
        self._checkpoints: dict[
            tuple[int, int], tuple[Template, Checkpoint]
        ] = {}  # By its id and tick.
        self._unloaded: list[str] = []

    def run(self, runner: Any, schedule: Schedule, work: Work, since: int, collects: bool) -> Any:
        """Until tick `since`, the world is its baseline. If that is after 0, `work` must pickle."""
        template: Template = runner.template(schedule)
        shared, collectors = [runner, template.plan], Collectors(runner.globals.collectors.values())
        self.load_ahead(runner, template)
        kinds = {fault.kind for fault in template.plan.faults}
        checkpoint = None
        if template.plan.has_processes and since > 0 and runner.scenario.before_world is None:
            if all(hit.is_free or hit.kind in kinds for hit in schedule):
                picks = tuple(hit for hit in schedule if hit.is_choice)
                checkpoint = self._checkpoint(runner, template, picks, since, collectors)
        answer = None
        if checkpoint is not None and checkpoint.is_ready:
            try:
                answer = checkpoint.ask(work, shared)
            except (EOFError, ConnectionError):
                answer = None
        if answer is None:

            def alone() -> Any:
                _become_child(runner, template, collectors)
                return _do(runner, work, collectors)

            answer = in_child(alone, shared)
        result, additions, loaded = answer
        self._unloaded += loaded if template.plan.has_processes else ()
        if collects:
            collectors.add(additions)
        return result

    def load_ahead(self, runner: Any, template: Template) -> None:
        """Import the libraries that earlier worlds had to."""
        if self._unloaded:
            with runner.inside(template):
                children.load_ahead(self._unloaded)
            self._unloaded = []

    def _checkpoint(
        self, runner: Any, template: Template, picks: Schedule, since: int, collectors: Collectors
    ) -> Checkpoint:
        kept = self._checkpoints
        ticks = [tick for key, tick in kept if key == id(template) and tick <= since]
        if since in ticks or (ticks and len(kept) >= MAX_CHECKPOINTS):
            ready = [tick for tick in ticks if kept[id(template), tick][1].is_ready]
            return kept[id(template), max(ready or ticks)][1]
        if len(kept) >= MAX_CHECKPOINTS:
            kept.popitem()[1][1].close()

        def prepare(serve: Callable[[Work], None]) -> None:
            _become_child(runner, template, collectors)
            runner.pause(picks, since, lambda: serve(lambda work: _do(runner, work, collectors)))

        checkpoint = Checkpoint(prepare, [runner, template.plan])
        kept[id(template), since] = (template, checkpoint)
        return checkpoint


def _become_child(runner: Any, template: Template, collectors: Collectors) -> None:
    runner.is_child = True
    collectors.mark()
    if template.plan.has_processes:
        guard.confine()


def _do(runner: Any, work: Work, collectors: Collectors) -> tuple[Any, Any, list[str]]:
    modules = len(sys.modules)
    signal.alarm(guard.MAX_SECONDS)
    return work(runner), collectors.additions(), children.libraries_since(modules)
