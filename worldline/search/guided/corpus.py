"""The cheapest known way to each behaviour, and the storms that set out from the rare ones."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from worldline.model.interventions import Intervention
from worldline.model.targets import BEFORE_START, FOREVER
from worldline.search.descent import SLACK
from worldline.search.guided.behaviours import Sighting
from worldline.search.sampling import pick_choices
from worldline.search.space import SpaceFor
from worldline.search.storm import Storm
from worldline.search.substitutes import Placed, arrange
from worldline.search.tasks import Task

MAX_BEHAVIOURS = 100_000
ENTRANTS = 48  # How many behaviours are weighed for each storm.
AFRESH = 0.2  # The share of storms that set out from the baseline,
FROM_CORES = 0.15  # and from a failure that could not be brought inside the space.
# A storm of any kinds of fault; one of a few faults; one kind, on top of a whole earlier world.
FULL, GUST, OVERLAY = "full", "gust", "overlay"
STRENGTHS = (4, 8, 16)  # How many times the budget a storm may spend.
MAX_FAULTS = 160
THRIFT = 0.85  # What each fault over the budget leaves of a way's weight.


@dataclass(slots=True)
class Way:
    """The faults in `world[:length]` lead to a behaviour."""

    world: Sequence[Placed]
    length: int
    tick: int
    lead: int
    worlds: int = 1  # How many have shown the behaviour.
    tries: float = 0


class Corpus:
    def __init__(self, space_for: SpaceFor, random: Random) -> None:
        self._space_for, self._random = space_for, random
        self.ways: dict[int, Way] = {}
        self._rare: list[Way] = []  # Those that need a fault.
        self._ticks: list[int] = []  # Of the baseline's behaviours.

    def note(self, world: Sequence[Placed], sightings: Sequence[Sighting]) -> float:
        """Take in a world. Gives how strangely it behaved, from 0 to 1."""
        length, counts = 0, []
        for name, tick, lead in sightings:
            while length < len(world) and world[length][1] <= tick:
                length += 1
            way = self.ways.get(name)
            if way is not None:
                way.worlds += tick != way.tick  # On the same tick, it is most often inherited.
                if (length, tick) < (way.length, way.tick):
                    way.world, way.length, way.tick, way.lead = world, length, tick, lead
                    way.tries /= 2
            elif len(self.ways) < MAX_BEHAVIOURS:
                way = self.ways[name] = Way(world, length, tick, lead)
                if length:
                    self._rare.append(way)
                else:
                    self._ticks.append(lead)
            if way is not None and way.length:
                counts.append(way.worlds)
        rarest = heapq.nsmallest(3, counts)
        return min(1.0, sum(0.55 / count**0.5 / 2**n for n, count in enumerate(rarest)))

    def storm(self, cores: Sequence[Sequence[Placed]]) -> Task:
        """`cores` fail, and have a few faults too many. Each makes later storms weaker."""
        random = self._random
        kept, start, kind = self._origin(cores)
        space = self._space_for(tuple(hit for hit, _ in kept))
        faults = space.open_faults(())
        most = round(space.budget * random.choice(STRENGTHS) ** (1 / (1 + len(cores) / 8)))
        storm = Storm(
            random.getrandbits(62),
            random.randint(1, 3) if kind == GUST else min(most, MAX_FAULTS),
            (random.choice(faults),) if kind == OVERLAY and faults else (),
        )
        return Task(*arrange(kept, start), storm=storm, sights=True, loose=True)

    def _origin(self, cores: Sequence[Sequence[Placed]]) -> tuple[Sequence[Placed], int, str]:
        """The faults that a storm keeps, its first tick, and its kind."""
        random = self._random
        cores = [core for core in cores[-20:] if len(core) <= self._space_for(()).budget + SLACK]
        if cores and random.random() < FROM_CORES:
            core = [*min(random.choices(cores, k=3), key=lambda core: len(core))]
            tick = min(core.pop(random.randrange(len(core)))[1] for _ in range(min(2, len(core))))
            return core, tick - random.randint(0, min(2, max(0, tick))), GUST
        if not self._rare or random.random() < AFRESH:
            return self._settings(), random.choice((0, random.choice(self._ticks or [0]))), FULL
        kind = random.choice((FULL, FULL, GUST, OVERLAY))
        way = self._pick(0.4 if kind == GUST else THRIFT)
        way.tries += 1
        first = min(way.tick, max(0, way.world[0][1]) if way.world else 0)
        start = random.choice((way.tick, way.lead, way.lead, random.randint(first, way.tick)))
        if kind == GUST:
            start = random.choice((way.tick, start))
        if kind == OVERLAY:
            return way.world, random.choice((first, start)), kind
        return way.world[: way.length], start, kind

    def _pick(self, thrift: float) -> Way:
        space, rare = self._space_for(()), self._rare
        ways = rare if len(rare) <= ENTRANTS else rare[-8:] + self._random.sample(rare, ENTRANTS)
        end = 1.02 * (space.plan.stop or FOREVER)
        weights = [
            thrift ** min(100, max(0, way.length + 1 - space.budget))
            * max(0.02, 1 - way.tick / end)
            / (way.worlds**1.5 * (1 + way.tries) ** 0.7)
            for way in ways
        ]
        return self._random.choices(ways, weights)[0]

    def _settings(self) -> list[Placed]:
        """Choices, skews and seeds, which apply before the start."""
        random = self._random
        hits = list(pick_choices(random, lambda picks: self._space_for(picks).plan))
        space = self._space_for(tuple(hits))
        for site in space.clocks:
            if (faults := space.covering(site)) and random.random() < 0.3:
                fault = space.faults[random.choice(faults)]
                hits.append(Intervention(fault.kind, site.target, random.choice(fault.amounts())))
        return [(hit, BEFORE_START) for hit in hits]
