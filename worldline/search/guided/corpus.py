"""Keep the cheapest route to each behaviour, and start over-budget samples from the rare ones."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from worldline.model.interventions import Intervention
from worldline.model.targets import BEFORE_START, FOREVER
from worldline.search.guided.behaviours import Sighting
from worldline.search.into_budget import MAX_EXCESS
from worldline.search.over_budget import OverBudgetSample
from worldline.search.sampling import pick_choices
from worldline.search.space import SpaceFor
from worldline.search.substitutes import Placed, arrange, schedule_of
from worldline.search.tasks import Task

MAX_BEHAVIOURS = 100_000
ROUTES_COMPARED = 48  # How many routes compete to start each sample.
FROM_BASELINE = 0.2  # The share of samples that start from the baseline.
FROM_NEAR_MISSES = 0.15  # The share that start from a failure that stayed over the budget.
# A sample adds many faults, or a few, or faults of one kind on top of a whole earlier world.
MANY, FEW, OVERLAY = "many", "few", "overlay"
STRENGTHS = (4, 8, 16)  # How many times the budget a sample may spend.
MAX_FAULTS = 160
EXCESS_DISCOUNT = 0.85  # Multiplies a route's weight for each fault over the budget.


@dataclass(slots=True)
class Route:
    """The faults in `world[:length]` lead to a behaviour."""

    world: Sequence[Placed]
    length: int
    tick: int
    lead: int
    worlds: int = 1  # How many worlds have shown the behaviour.
    tries: float = 0


class Corpus:
    def __init__(self, space_for: SpaceFor, random: Random) -> None:
        self._space_for, self._random = space_for, random
        self.routes: dict[int, Route] = {}
        self._rare: list[Route] = []  # The routes that need at least one fault.
        self._ticks: list[int] = []  # The ticks that led up to the baseline's behaviours.

    def note(self, world: Sequence[Placed], sightings: Sequence[Sighting]) -> float:
        """Record a world's behaviours, and return how rare they are, from 0 to 1."""
        length, counts = 0, []
        for name, tick, lead in sightings:
            while length < len(world) and world[length][1] <= tick:
                length += 1
            route = self.routes.get(name)
            if route is not None:
                if tick != route.tick:  # On the same tick, it is most often inherited.
                    route.worlds += 1
                if (length, tick) < (route.length, route.tick):
                    route.world, route.length, route.tick, route.lead = world, length, tick, lead
                    route.tries /= 2
            elif len(self.routes) < MAX_BEHAVIOURS:
                route = self.routes[name] = Route(world, length, tick, lead)
                if length:
                    self._rare.append(route)
                else:
                    self._ticks.append(lead)
            if route is not None and route.length:
                counts.append(route.worlds)
        rarest = heapq.nsmallest(3, counts)
        return min(1.0, sum(0.55 / count**0.5 / 2**n for n, count in enumerate(rarest)))

    def over_budget_task(self, near_misses: Sequence[Sequence[Placed]]) -> Task:
        """Draw an over-budget sample. The more `near_misses` there are, the fewer faults it has."""
        random = self._random
        kept, start, kind = self._origin(near_misses)
        space = self._space_for(schedule_of(kept))
        faults = space.open_faults(())
        most = round(space.budget * random.choice(STRENGTHS) ** (1 / (1 + len(near_misses) / 8)))
        sample = OverBudgetSample(
            random.getrandbits(62),
            random.randint(1, 3) if kind == FEW else min(most, MAX_FAULTS),
            (random.choice(faults),) if kind == OVERLAY and faults else (),
        )
        return Task(
            *arrange(kept, start), over_budget=sample, wants_behaviours=True, may_leave_space=True
        )

    def _origin(self, near_misses: Sequence[Sequence[Placed]]) -> tuple[Sequence[Placed], int, str]:
        """Choose the faults that a sample keeps, its first tick, and its kind."""
        random = self._random
        most = self._space_for(()).budget + MAX_EXCESS
        near_misses = [world for world in near_misses[-20:] if len(world) <= most]
        if near_misses and random.random() < FROM_NEAR_MISSES:
            near_miss = [*min(random.choices(near_misses, k=3), key=len)]
            tick = min(
                near_miss.pop(random.randrange(len(near_miss)))[1]
                for _ in range(min(2, len(near_miss)))
            )
            return near_miss, tick - random.randint(0, min(2, max(0, tick))), FEW
        if not self._rare or random.random() < FROM_BASELINE:
            return self._settings(), random.choice((0, random.choice(self._ticks or [0]))), MANY
        kind = random.choice((MANY, MANY, FEW, OVERLAY))
        route = self._pick(0.4 if kind == FEW else EXCESS_DISCOUNT)
        route.tries += 1
        first = min(route.tick, max(0, route.world[0][1]) if route.world else 0)
        start = random.choice(
            (route.tick, route.lead, route.lead, random.randint(first, route.tick))
        )
        if kind == FEW:
            start = random.choice((route.tick, start))
        if kind == OVERLAY:
            return route.world, random.choice((first, start)), kind
        return route.world[: route.length], start, kind

    def _pick(self, discount: float) -> Route:
        space, routes = self._space_for(()), self._rare
        if len(routes) > ROUTES_COMPARED:
            routes = routes[-8:] + self._random.sample(routes, ROUTES_COMPARED)
        end = 1.02 * (space.plan.stop or FOREVER)
        weights = [
            discount ** min(100, max(0, route.length + 1 - space.budget))
            * max(0.02, 1 - route.tick / end)
            / (route.worlds**1.5 * (1 + route.tries) ** 0.7)
            for route in routes
        ]
        return self._random.choices(routes, weights)[0]

    def _settings(self) -> list[Placed]:
        """Draw the choices, skews and seeds, which apply before the start."""
        random = self._random
        interventions = list(pick_choices(random, lambda picks: self._space_for(picks).plan))
        space = self._space_for(tuple(interventions))
        for site in space.clocks:
            if (faults := space.covering(site)) and random.random() < 0.3:
                fault = space.faults[random.choice(faults)]
                interventions.append(
                    Intervention(fault.kind, site.target, random.choice(fault.amounts()))
                )
        return [(intervention, BEFORE_START) for intervention in interventions]
