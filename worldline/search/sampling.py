"""Draw random schedules.

Faults are injected while the world runs, so they can reach retries and fallbacks that the baseline
never sends, and each sample costs one execution.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from worldline.api.world import Plan
from worldline.kernel.kernel import Kernel
from worldline.model.interventions import Intervention, Schedule, choice
from worldline.model.targets import Site, Target, TickTarget
from worldline.search.space import Space
from worldline.search.tasks import OPENINGS, VERDICT, Opening, Outcome, Task, key_of, unpack

# A sample spends the whole budget, or a random count, or uses a random subset of the faults.
STYLES = ("whole", "count", "swarm")
OVER_BUDGET = "overdraw"  # A fourth style, which ignores the budget.
OVER_BUDGET_FAULTS = (12, 40)  # The least and the most faults in that style.


def pick_choices(random: Random, plan_for: Callable[[Schedule], Plan]) -> Schedule:
    """Draw a value for each choice, including choices that only some values lead to."""
    picks: Schedule = ()
    decided: set[str] = set()
    while rest := [item for item in plan_for(picks).choices.items() if item[0] not in decided]:
        name, values = rest[0]
        decided.add(name)
        if position := random.randrange(len(values)):
            picks += (choice(name, values[position]),)
    return picks


class Sample:
    """One random world: each fault is drawn evenly, then its site, then its amount."""

    def __init__(self, space: Space, style: str, random: Random, expected: Sequence[int]) -> None:
        self.space, self.random = space, random
        self.counts = [0] * len(space.faults)
        # For each fault: which of its sites to use, counting from 0, and a draw for the amount.
        self.ordinals: list[list[tuple[int, int]]] = [[] for _ in space.faults]
        timed: dict[Target, Intervention] = {}
        sizes = [self._count_sites(index, expected) for index in range(len(space.faults))]
        for index in self._draw_faults(style, [sum(size) for size in sizes]):
            fault, (spots, clocks, sites) = space.faults[index], sizes[index]
            position = random.randrange(spots + clocks + sites)
            if position < spots:
                tick = random.choice(space.windows[index])
                target: Target = TickTarget(tick, fault.kind, random.choice(space.spots[index]))
            elif clocks:
                target = random.choice(self._clocks(index)).target
            else:
                self.ordinals[index].append((position - spots, random.getrandbits(62)))
                continue
            timed[target] = Intervention(fault.kind, target, random.choice(fault.amounts()))
        self.schedule = tuple(timed.values())

    def _clocks(self, index: int) -> list[Site]:
        return [site for site in self.space.clocks if self.space.faults[index].covers(site)]

    def _count_sites(self, index: int, expected: Sequence[int]) -> tuple[int, int, int]:
        """Count a fault's sites: at ticks, before the start, and expected during the run."""
        spots = self.space.spots[index]
        ticks = len(spots) * len(self.space.windows[index]) if spots else 0
        clocks = len(self._clocks(index))
        sites = expected[index] if index < len(expected) else 0
        # A fault with no site so far may have one in a world that another fault has changed.
        return ticks, clocks, sites or (0 if ticks or clocks else 1)

    def _draw_faults(self, style: str, site_counts: list[int]) -> list[int]:
        random, plan = self.random, self.space.plan
        if style == OVER_BUDGET:
            usable = list(self.space.open_faults(()))
            return random.choices(usable, k=random.randint(*OVER_BUDGET_FAULTS)) if usable else []
        room = [
            f.at_most if f.at_most is not None else size if plan.budget is None else plan.budget
            for f, size in zip(plan.faults, site_counts, strict=True)
        ]
        usable = [n for n, left in enumerate(room) if left and not plan.faults[n].is_free]
        if style == "swarm" and usable:
            usable = [index for index in usable if random.random() < 0.5] or [random.choice(usable)]
        if plan.budget is None and style == "whole":  # With no budget, toss a coin for each site.
            for index in usable:
                if plan.faults[index].at_most is None:
                    room[index] = sum(random.random() < 0.5 for _ in range(min(room[index], 200)))
        total = min(sum(room[index] for index in usable), 200)
        total = total if plan.budget is None else min(total, plan.budget)
        if total and (style == "count" or (style == "swarm" and plan.budget is None)):
            total = random.randint(1, total)
        drawn = []
        for _ in range(total):
            index = random.choice([index for index in usable if room[index]])
            room[index] -= 1
            drawn.append(index)
        return drawn

    def drive(self, kernel: Kernel) -> None:
        self.counts = [0] * len(self.counts)
        left = [sorted(ordinals, reverse=True) for ordinals in self.ordinals]
        faults = list(enumerate(self.space.faults))

        def visit(site: Site, intervention: Intervention | None) -> Intervention | None:
            if site.variants and (position := self.random.randrange(len(site.variants) + 1)):
                kind = site.target.kind  # type: ignore[union-attr]
                return Intervention(kind, site.target, site.variants[position - 1])
            for index, fault in faults:
                if fault.is_tried_at(site):
                    due = left[index]
                    if intervention is None and due and due[-1][0] <= self.counts[index]:
                        draw = due.pop()[1]
                        if amounts := fault.amounts(site.body):
                            amount = amounts[draw % len(amounts)]
                            intervention = Intervention(fault.kind, site.target, amount)
                    self.counts[index] += 1
            return intervention

        kernel.watch(visit)


class RandomSearch:
    """The random strategy: run the baseline, and then independent samples."""

    def __init__(self, seed: int, styles: Sequence[str] = STYLES) -> None:
        self.styles = styles
        self._random = Random(seed)
        self._counts: list[tuple[int, ...]] = []
        self._seen: set[int] = set()
        self._issued = 0
        self._nothing_to_vary = False
        self._covered = -1  # 0 if the baseline is the only world with no fault.

    def sample(self, style: str | None = None) -> tuple[str, int, tuple[int, ...]]:
        """Draw a task's sample. It spreads its faults by the site counts of an earlier world."""
        self._issued += 1
        style = style or self.styles[self._issued % len(self.styles)]
        return style, self._random.getrandbits(62), self._random.choice(self._counts or [()])

    def note(self, counts: tuple[int, ...]) -> None:
        if len(self._counts) < 256:
            self._counts.append(counts)
        else:
            self._counts[self._random.randrange(256)] = counts

    def propose(self) -> Task | None:
        if not self._issued:
            self._issued = 1
            return Task(detail=OPENINGS)
        if self._nothing_to_vary or not self._counts:
            return None
        return Task(detail=VERDICT, sample=self.sample())

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        if not task.guess:
            self.note(outcome.site_counts)
        if task.detail:
            self._nothing_to_vary = outcome.successors is None
            openings = unpack(outcome.successors[0]) if outcome.successors else ()
            self._covered = -1 if any(Opening(*fields).is_free for fields in openings) else 0
        size = len(self._seen)
        self._seen.add(key_of(*outcome.schedule(task)))
        return len(self._seen) > size

    def progress(self, final: bool = True) -> dict[str, Any]:
        return {"complete": self._nothing_to_vary, "faults_covered": self._covered}
