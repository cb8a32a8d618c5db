"""Run a world, and list each moment at which a fault could be injected, with its relations."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from worldline.api.invariants import STEP
from worldline.genome.graph import Graph, Reads
from worldline.genome.relations import Relations
from worldline.kernel.kernel import Kernel
from worldline.kernel.sending import as_message
from worldline.model.interventions import Intervention, Schedule
from worldline.model.targets import BEFORE, MessageTarget, PointTarget, Site, Target
from worldline.model.values import subject_of
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.search.space import Space

MAX_MOMENTS = 1_500  # In one world. Background traffic is left out first.
MAX_KEPT_RECORDS = 300_000


class Moment(NamedTuple):
    """An event at which a fault could be injected, and the relations that hold for it."""

    form: str
    position: int  # In the log: a send, another output, or a step.
    role: str
    peer: str | None
    relations: frozenset[str]
    site: Site | None = None  # Only a point and a clock have one of their own.


def form_of(target: Target) -> str:
    """A genome has one word for both sides of an output."""
    return "output" if target.form == BEFORE else target.form


def _watched(runner: Runner, schedule: Schedule) -> tuple[Run, list[tuple[Site, int]]]:
    sites: list[tuple[Site, int]] = []

    def drive(kernel: Kernel) -> None:
        def visit(site: Site, intervention: Intervention | None) -> Intervention | None:
            faults = kernel.state.constants.plan.faults
            is_idle = site.target.form == BEFORE and not any(f.is_tried_at(site) for f in faults)
            if intervention is None and not is_idle:
                sites.append((site, len(kernel.log) - 1))
            return intervention

        kernel.watch(visit)
        kernel.injector.watched = frozenset(kernel.hosts)

    return runner.run(schedule, None, lambda: drive), sites


class Survey:
    """One run, with its sites noted whether or not the scenario allows a fault there."""

    def __init__(self, runner: Runner, schedule: Schedule, baseline: Survey | None) -> None:
        self.run, self.sites = runner.isolated(schedule, lambda runner: _watched(runner, schedule))
        self.space = Space(self.run.plan, runner.template(schedule))
        self.baseline = baseline or self

    @cached_property
    def reads(self) -> Reads:
        """What the invariants read. A per-step one reads the roles whose fields it names."""
        plan, reads = self.run.plan, Reads.of(self.run.trace.focus)
        if all(invariant.mode != STEP for invariant in plan.invariants):
            return reads
        named = self.space.checked_attributes
        roles = [name for name, role in plan.roles.items() if named.intersection(dir(role))]
        return reads._replace(roles=reads.roles.union(roles or plan.roles))

    @cached_property
    def graph(self) -> Graph:
        if self.baseline is self:
            return Graph(self.run, self.reads)
        return Graph(self.run, self.baseline.reads, self.baseline.graph)

    @cached_property
    def relations(self) -> Relations:
        return Relations(self.graph)

    @cached_property
    def _sends(self) -> dict[Target, int]:
        found: dict[Target, int] = {}
        for position, (kind, _, role, peer, body, _, nth) in enumerate(self.graph.log):
            if kind == "send":
                target = MessageTarget(role, peer, type(body).__name__, subject_of(body), nth)
                found[target] = found[as_message(target, body) or target] = position
        return found

    def send_of(self, target: MessageTarget) -> int | None:
        return self._sends.get(target._replace(form="message"))

    @cached_property
    def due(self) -> dict[int, Site]:
        """For each send that no fault has touched, the site of its delivery."""
        messages = (site for site, _ in self.sites if site.target.form == "message")
        return {self._sends[site.target]: site for site in messages}

    @cached_property
    def after(self) -> dict[int, Site]:
        """For each output, the site just after it."""
        outputs = ((s, n) for s, n in self.sites if s.target.form == "output")
        return {position: site for site, position in outputs if site.target.output != "file"}  # type: ignore[union-attr]

    @cached_property
    def marks(self) -> set[Hashable]:
        """Each event, in the form of a `ranking.Mark`."""
        graph = self.graph
        return {
            (record.role, record.peer, graph.stream(n)[2], graph.about(n), record.tick)
            for n, record in enumerate(graph.log)
        }

    @cached_property
    def _copies(self) -> dict[Hashable, list[int]]:
        found = defaultdict(list)
        for send in self.graph.sends:
            found[self._content(send)].append(send)
        return found

    def _content(self, send: int) -> Hashable:
        return *self.graph.stream(send)[1:], self.graph.about(send)

    def copies(self, send: int) -> list[int]:
        """Return the sends with the same recipient, schema and subject, from any sender."""
        return self._copies.get(self._content(send), [])

    def message(self, position: int) -> Moment:
        _, _, role, peer, *_ = self.graph.log[position]
        found = self.relations.of_message(position)
        return Moment("message", position, role, peer, frozenset(found))

    def output(self, position: int, site: Site | None = None) -> Moment:
        _, _, role, peer, *_ = self.graph.log[position]
        found = self.relations.of_output(position)
        return Moment("output", position, role, peer, frozenset(found), site)

    def step(self, position: int, just_after: bool, site: Site | None = None) -> Moment:
        step = self.graph.steps.of[position]
        found = self.relations.of_step(step) | ({"just_after"} if just_after else set())
        form, (_, _, role, peer, *_) = site.target.form if site else "tick", step.record
        return Moment(form, step.position, role, peer, frozenset(found), site)

    def clock(self, site: Site) -> Moment:
        role: Any = getattr(site.target, "role", None)
        own = [step for step in self.graph.foreground if step.record.role == role][:MAX_MOMENTS]
        found = set().union(*map(self.relations.of_step, own)) - {"routine"}
        return Moment("clock", 0, role, None, frozenset(found), site)

    def at_site(self, site: Site, position: int) -> Moment:
        """The moment of an output or a point."""
        if type(site.target) is PointTarget:
            return self.step(position, False, site)._replace(role=site.target.role)
        if site.target.form == BEFORE:  # `position` is that of the last record before it.
            found = self.relations.before_output(position, is_send=site.target[1] == "send")
            return Moment("output", position, str(site.target[0]), None, frozenset(found), site)
        return self.output(position, site)._replace(role=str(site.target[0]))

    def moments(self, form: str) -> list[Moment]:
        return self._moments.get(form) or self._moments.setdefault(form, [*self._find(form)])

    @cached_property
    def _moments(self) -> dict[str, list[Moment]]:
        return {}

    def _find(self, form: str) -> Iterator[Moment]:
        graph = self.graph
        if form == "message":
            decisions = [n for n in graph.effects if graph.log[n].kind == "decide"]
            every = sorted(graph.sends + decisions)
            every.sort(key=lambda n: graph.stream(n) in graph.background)
            yield from map(self.message, every[:MAX_MOMENTS])
        elif form == "tick":
            steps = sorted(graph.inputs, key=graph.is_background)[:MAX_MOMENTS]
            yield from (self.step(s.position, after) for s in steps for after in (False, True))
        elif form == "clock":
            yield from (self.clock(site) for site in self.space.clocks if site.target.form == form)
        else:
            sites = [pair for pair in self.sites if form_of(pair[0].target) == form]
            if form == "output":
                said = (
                    pair
                    for pair in sites
                    if pair[0].body is not None and pair[0].target.form == form
                )
                asides = {n for _, n in said if graph.steps.is_aside(graph.log[n])}
                sites = [
                    (s, n)
                    for s, n in sites
                    if s.body is None or s.target.form != form or n not in asides
                ]
            sites.sort(key=lambda pair: graph.is_background(graph.steps.of[pair[1]]))
            yield from (self.at_site(*pair) for pair in sites[:MAX_MOMENTS])

    def ticks_after(self, tick: int, positions: list[int]) -> list[int]:
        ticks = sorted({self.graph.log[n].tick for n in positions})
        return ticks[bisect_right(ticks, tick - 1) :]


class Worlds:
    """Run and cache the surveys of one case. Genomes that are tried together share them."""

    def __init__(self, runner: Runner) -> None:
        self.runner, self.branches = runner, 0
        self._cache: dict[frozenset[Intervention], Survey] = {}
        self._records = 0

    @cached_property
    def baseline(self) -> Survey:
        self.branches += 1
        return Survey(self.runner, (), None)

    def survey_uncounted(self, schedule: Schedule) -> Survey:
        """Survey a world for shrinking, without caching it or counting it as a branch."""
        return Survey(self.runner, schedule, self.baseline)

    def survey(self, schedule: Schedule) -> Survey:
        if not schedule:
            return self.baseline
        if (key := frozenset(schedule)) not in self._cache:
            if self._records > MAX_KEPT_RECORDS:
                self._cache, self._records = {}, 0
            self._cache[key] = Survey(self.runner, schedule, self.baseline)
            self._records += len(self._cache[key].run.log)
            self.branches += 1
        return self._cache[key]
