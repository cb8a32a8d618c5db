"""The places in one world where a fault could strike, each with the part that it plays."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from worldline.genome.relations import Relations
from worldline.kernel.frames import as_message
from worldline.kernel.kernel import Kernel
from worldline.model import events
from worldline.model.interventions import Intervention, Schedule
from worldline.model.targets import MessageTarget, OutputTarget, Site, Target, TickTarget, site_at
from worldline.model.values import subject_of
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.search.space import Space


class Moment(NamedTuple):
    site: Site
    record: int  # What it is about: a receipt or a send, an output, or a step.
    relations: frozenset[str]


def _watched(runner: Runner, schedule: Schedule) -> tuple[Run, list[tuple[Site, int]]]:
    sites: list[tuple[Site, int]] = []

    def drive(kernel: Kernel) -> None:
        def visit(site: Site, hit: Intervention | None) -> Intervention | None:
            if hit is None:
                sites.append((site, len(kernel.log)))
            return hit

        kernel.watch(visit)
        kernel.watched = frozenset(kernel.hosts)

    return runner.run(schedule, None, lambda: drive), sites


class Survey:
    """One run, with every site noted whether or not the scenario allows a fault there."""

    def __init__(self, runner: Runner, schedule: Schedule) -> None:
        self.run, self._sites = runner.apart(schedule, lambda runner: _watched(runner, schedule))
        self.log = self.run.log
        self.space = Space(self.run.plan)

    @cached_property
    def relations(self) -> Relations:
        return Relations(self.log)

    @cached_property
    def _sends(self) -> dict[Target, int]:
        found: dict[Target, int] = {}
        for index, (kind, _, role, peer, body, _, nth) in enumerate(self.log):
            if kind == "send":
                target = MessageTarget(role, peer, type(body).__name__, subject_of(body), nth)
                found[target] = found[as_message(target, body) or target] = index
        return found

    def at(self, target: Target) -> Moment | None:
        """The moment that an intervention would strike in this world."""
        if type(target) is TickTarget:
            moments = [
                m for m in self._ticks(target.kind, [target.who]) if m.site.tick >= target.at
            ]
            return min(
                moments, key=lambda m: (m.site.tick, "just_after" in m.relations), default=None
            )
        return next((self._moment(*pair) for pair in self._sites if pair[0].target == target), None)

    def moments(self, form: str, kind: str) -> Iterator[Moment]:
        if form == "tick":
            spots = (
                s
                for f, own in zip(self.space.faults, self.space.spots, strict=True)
                if f.kind == kind
                for s in own
            )
            yield from self._ticks(kind, list(dict.fromkeys(spots)))
        elif form == "clock":
            clocks = (site for site in self.space.clocks if site.target.form == form)
            yield from (Moment(site, 0, frozenset()) for site in clocks)
        else:
            yield from (self._moment(*pair) for pair in self._sites if pair[0].target.form == form)

    def _moment(self, site: Site, position: int) -> Moment:
        relations = self.relations
        if type(site.target) is MessageTarget:
            send = self._sends[site.target._replace(form="message")]
            return Moment(
                site, relations.arrival.get(send, send), frozenset(relations.of_message(send))
            )
        found = relations.of_output(position - 1) if type(site.target) is OutputTarget else ()
        return Moment(site, position - 1, frozenset(found))

    def _ticks(self, kind: str, spots: list[Any]) -> Iterator[Moment]:
        """Around each step of the role struck, or at each delivery over the links struck."""
        hits = [Intervention(kind, TickTarget(0, kind, who)) for who in spots]
        struck = [(hit.role, hit.fault.struck_links(hit.target)) for hit in hits]
        for index, (what, tick, role, peer, _, cause, _) in enumerate(self.log):
            for who, (struck_role, links) in zip(spots, struck, strict=True):
                if what not in events.STEPS:
                    break
                if (peer, role) in links:
                    found = self.relations.of_message(cause)
                    yield Moment(
                        site_at(TickTarget(tick, kind, who), tick), index, frozenset(found)
                    )
                elif role == struck_role:
                    found = self.relations.of_step(index)
                    for at, more in ((tick, ()), (tick + 1, ("just_after",))):
                        site = site_at(TickTarget(at, kind, who), at)
                        yield Moment(site, index, frozenset((*found, *more)))

    def everything(self) -> set[str]:
        """Each relation that holds of some event."""
        found: set[str] = set()
        for index, record in enumerate(self.log):
            if record.kind == "send":
                found |= self.relations.of_message(index)
            if record.kind in events.OUTPUTS:
                found |= self.relations.of_output(index)
            elif record.kind in events.STEPS:
                found |= self.relations.of_step(index)
        return found

    def anchors(self, amount: str, moment: Moment, role: str | None) -> list[int]:
        """The ticks of this world's own deadlines, of the kind that `amount` names."""
        log, relations, index = self.log, self.relations, moment.record
        if amount == "past_correction":
            later = relations.corrections(index) if log[index].kind == "receive" else []
            return [log[i].tick for i in later]
        if amount == "past_decision":
            own = relations.next_decisions(role, index)
            return [log[i].tick for i in own or [i for i in self.run.decided if i > index]]
        if amount == "past_delivery":
            return [r.tick for r in log[index + 1 :] if (r.kind, r.role) == ("receive", role)]
        return sorted(
            r.detail.due for r in log if r.kind == "set" and r.detail.due >= moment.site.tick
        )
