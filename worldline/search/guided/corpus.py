"""Keep the cheapest route to each behaviour, and start over-budget samples from the rare ones."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from worldline.model.interventions import Intervention
from worldline.model.targets import BEFORE_START, MessageTarget, Target, TickTarget
from worldline.search.guided.behaviours import Sighting
from worldline.search.into_budget import MAX_EXCESS
from worldline.search.over_budget import OverBudgetSample
from worldline.search.sampling import pick_choices
from worldline.search.space import SpaceFor
from worldline.search.step_shapes import Shape
from worldline.search.substitutes import Placed, arrange, schedule_of
from worldline.search.tasks import Task

MAX_BEHAVIOURS = 100_000
ROUTES_COMPARED = 48  # How many routes compete to start each sample.
# Ever fewer samples start from the baseline: half after this many, and never less than this share.
HALF_FROM_BASELINE, LEAST_FROM_BASELINE = 60, 0.25
# Ever more fork from each rare state's snapshot: one more after this many samples, up to a limit.
SAMPLES_FOR_FORK, MAX_FORKS = 500, 8
# Reading a world's behaviours adds half to its cost, and ever fewer are new. So half of the samples
# are read after this many, and never less than this share.
HALF_READ, LEAST_READ = 1500, 0.15
FROM_NEAR_MISSES = 0.15  # The share that start from a failure that stayed over the budget.
STRENGTHS = (10, 20)  # About how many times the budget a sample from the baseline spends.
LATER_STRENGTHS = (1, 4, 12)  # The same for one that starts from an earlier world.
MAX_FAULTS = 160
STEPS_FOR_FAULT = 30  # A world with fewer steps for each fault of its budget gets fewer faults.
MIRRORS = 0.25  # The share of routes that are tried with a fault copied to other roles.
EXCESS_DISCOUNT = 0.9  # Multiplies a route's weight for each fault over the budget.

Origin = tuple[Sequence[Placed], int]  # The faults that a sample keeps, and its first tick.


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
        self.usual: Sequence[tuple[Shape, float]] = ()  # As `OverBudgetSample` has it.
        self._samples = 0
        self._forks: list[Origin] = []  # Where the next samples from a rare state start.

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
            if route is not None and route.length:
                counts.append(route.worlds)
        rarest = heapq.nsmallest(3, counts)
        return min(1.0, sum(0.55 / count**0.5 / 2**n for n, count in enumerate(rarest)))

    def over_budget_task(self, near_misses: Sequence[Sequence[Placed]]) -> Task:
        """Draw an over-budget sample. The more `near_misses` there are, the fewer faults it has."""
        random = self._random
        self._samples += 1
        (kept, start), strengths = self._origin(near_misses)
        strength = random.choice(strengths) ** (1 / (1 + len(near_misses) / 16))
        room = sum(count for _, count in self.usual) / STEPS_FOR_FAULT
        size = min(math.ceil(strength * min(self._space_for(()).budget, room)), MAX_FAULTS)
        return Task(
            *arrange(kept, start),
            over_budget=OverBudgetSample(random.getrandbits(62), size, self.usual),
            wants_behaviours=random.random() < self._falling(HALF_READ, LEAST_READ),
            may_leave_space=True,
        )

    def _falling(self, half: int, least: float) -> float:
        """A share that starts at 1, and is a half after `half` samples."""
        return max(least, 1 / (1 + self._samples / half))

    def _origin(self, near_misses: Sequence[Sequence[Placed]]) -> tuple[Origin, Sequence[int]]:
        """Choose where a sample starts, and the strengths that suit that."""
        random = self._random
        most = self._space_for(()).budget + MAX_EXCESS
        near_misses = [world for world in near_misses[-20:] if len(world) <= most]
        if near_misses and random.random() < FROM_NEAR_MISSES:
            near_miss = [*min(random.choices(near_misses, k=3), key=len)]
            tick = min(
                near_miss.pop(random.randrange(len(near_miss)))[1]
                for _ in range(min(2, len(near_miss)))
            )
            return (near_miss, tick - random.randint(0, min(2, max(0, tick)))), (1,)
        from_baseline = self._falling(HALF_FROM_BASELINE, LEAST_FROM_BASELINE)
        if not self._rare or random.random() < from_baseline:
            return (self._settings(), 0), STRENGTHS
        if not self._forks:
            route = self._pick()
            route.tries += 1
            start = random.choice((route.tick + 1, route.tick, route.lead, route.lead))
            forks = min(MAX_FORKS, 1 + self._samples // SAMPLES_FOR_FORK)
            kept = route.world[: route.length]
            if random.random() < MIRRORS and (copies := self._mirrored(kept)):
                start = min(start, *(tick for _, tick in copies))
                return ([*kept, *copies], start), (1,)
            self._forks = [(kept, start)] * forks
        return self._forks.pop(), LATER_STRENGTHS

    def _mirrored(self, world: Sequence[Placed]) -> list[Placed]:
        """Copy one of a world's last faults to its role's peers, since a quorum masks one."""
        intervention, tick = self._random.choice(world[-3:])
        target, taken = intervention.target, {each.target for each, _ in world}
        peers_of = self._space_for(schedule_of(world)).peers_of
        targets: list[Target] = []
        if type(target) is MessageTarget:
            targets += [target._replace(to=peer) for peer in peers_of(target.to)]
        elif type(target) is TickTarget and isinstance(target.who, str):
            targets += [target._replace(who=peer) for peer in peers_of(target.who)]
        free = [each for each in targets if each not in taken]
        chosen = self._random.sample(free, self._random.randint(1, len(free))) if free else []
        return [(intervention._replace(target=each), tick) for each in chosen]

    def _pick(self) -> Route:
        space, routes = self._space_for(()), self._rare
        if len(routes) > ROUTES_COMPARED:
            routes = routes[-8:] + self._random.sample(routes, ROUTES_COMPARED)
        end = 1.02 * max(1, *(window.stop for window in space.windows))
        weights = [
            EXCESS_DISCOUNT ** min(100, max(0, route.length + 1 - space.budget))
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
