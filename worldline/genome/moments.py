"""The places in one world where a fault could strike, each with the part that it plays."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from worldline.api.faults import Site
from worldline.genome.relations import Relations
from worldline.model import events
from worldline.model.interventions import Intervention, Schedule, Target
from worldline.model.values import subject_of
from worldline.runner import Driver, Runner
from worldline.search.space import Space
from worldline.sim.kernel import Kernel


class Moment(NamedTuple):
    site: Site
    record: int  # What it is about: a receipt or a send, an output, or a step.
    relations: frozenset[str]


class Survey:
    """One run, with every site noted whether or not the scenario allows a fault there."""

    def __init__(self, runner: Runner, schedule: Schedule) -> None:
        self._sites: list[tuple[Site, int]] = []
        self.run = runner.run(schedule, None, self._driver)
        self.log = self.run.log
        self.space = Space(self.run.plan)

    def _driver(self) -> Driver:
        def drive(kernel: Kernel) -> None:
            def visit(site: Site, hit: Intervention | None) -> Intervention | None:
                if hit is None:
                    self._sites.append((site, len(kernel.log)))
                return hit

            kernel.visit(visit)
            for node in kernel.nodes.values():
                node.watched = True

        return drive

    @cached_property
    def relations(self) -> Relations:
        return Relations(self.log)

    @cached_property
    def _sends(self) -> dict[Target, int]:
        return {
            ("message", role, peer, type(body).__name__, subject_of(body), nth): index
            for index, (kind, _, role, peer, body, _, nth) in enumerate(self.log)
            if kind == "send"
        }

    def at(self, target: Target) -> Moment | None:
        """The moment that an intervention would strike in this world."""
        if target[0] == "tick":
            moments = [m for m in self._ticks(target[2], [target[3]]) if m.site.tick >= target[1]]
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
            yield from (Moment(site, 0, frozenset()) for site in self.space.clocks)
        else:
            yield from (self._moment(*pair) for pair in self._sites if pair[0].target[0] == form)

    def _moment(self, site: Site, position: int) -> Moment:
        relations = self.relations
        if site.target[0] == "message":
            send = self._sends[site.target]
            return Moment(
                site, relations.arrival.get(send, send), frozenset(relations.of_message(send))
            )
        found = relations.of_output(position - 1) if site.target[0] == "output" else ()
        return Moment(site, position - 1, frozenset(found))

    def _ticks(self, kind: str, spots: list[Any]) -> Iterator[Moment]:
        """Around each step of the role struck, or at each delivery over the links struck."""
        on_links = kind in ("hold", "partition")
        for index, (what, tick, role, peer, _, cause, _) in enumerate(self.log):
            for who in spots if what in events.STEPS else ():
                first = who[0] if isinstance(who, tuple) else who
                if (peer, role) in first if on_links else role == first:
                    found = (
                        self.relations.of_message(cause)
                        if on_links
                        else self.relations.of_step(index)
                    )
                    yield Moment(
                        Site(("tick", tick, kind, who), tick, tick), index, frozenset(found)
                    )
                    if not on_links:
                        found |= {"just_after"}
                        yield Moment(
                            Site(("tick", tick + 1, kind, who), tick + 1, tick + 1),
                            index,
                            frozenset(found),
                        )

    def everything(self) -> set[str]:
        """Each relation that holds of some event."""
        found: set[str] = set()
        for index, record in enumerate(self.log):
            if record[0] == "send":
                found |= self.relations.of_message(index)
            if record[0] in events.OUTPUTS:
                found |= self.relations.of_output(index)
            elif record[0] in events.STEPS:
                found |= self.relations.of_step(index)
        return found

    def anchors(self, amount: str, moment: Moment, role: str | None) -> list[int]:
        """The ticks of this world's own deadlines, of the kind that `amount` names."""
        log, relations, index = self.log, self.relations, moment.record
        if amount == "past_correction":
            later = relations.corrections(index) if log[index][0] == "receive" else []
            return [log[i][1] for i in later]
        if amount == "past_decision":
            own = relations.next_decisions(role, index)
            return [log[i][1] for i in own or [i for i in self.run.decided if i > index]]
        if amount == "past_delivery":
            return [r[1] for r in log[index + 1 :] if r[:3:2] == ("receive", role)]
        return sorted(r[6][1] for r in log if r[0] == "set" and r[6][1] >= moment.site.tick)
