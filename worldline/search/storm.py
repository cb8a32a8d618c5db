"""A storm: many faults, placed while a world runs, with no regard for the budget.

Most faults show nothing until they meet others, and far more meet in a storm than in a schedule of
three. Each storm leaves out some kinds of fault and some kinds of place, as in swarm testing.
"""

from __future__ import annotations

from random import Random
from typing import Any, NamedTuple

from worldline.kernel.kernel import Kernel
from worldline.model.faults import Effect, Fault
from worldline.model.interventions import Intervention
from worldline.model.targets import MessageTarget, OutputTarget, Site, TickTarget
from worldline.search.space import Space
from worldline.search.substitutes import length_of

RATES = (0.08, 0.2, 0.35, 0.6)  # The share of messages that it strikes.
PRONE = 0.35  # The share of the kinds of place that a focused storm strikes.
# The fields of a message's target that make its kind of place.
FOCUSES = ((), (), (2,), (0, 1))
LENGTHS = ((0.75, 1.0), (0.75, 1.0), (0.0, 1.0), (0.0, 0.5))  # Where in its range an amount lies.
REPEATS = (0.3, 0.9)  # The chance that it goes on to strike a retry.
SPREADS = (0.0, 0.9)  # The chance that it goes on to strike the next copy of a broadcast.
SPANS = (0.1, 0.3, 1.0)  # How often it strikes a role or a link, against a message.
# What a step must have done for a fault on its role to follow. With none, any step will do.
TRIGGERS = (("decide",), ("decide", "disk"), (), ())
POINTS = (1.0, 0.1, 0.01)  # The same for a place inside a process, or just after an output.


class Storm(NamedTuple):
    seed: int
    most: int  # Faults.
    faults: tuple[int, ...] = ()  # By their position in the plan. If none, it draws its own.


class Stormer:
    def __init__(self, space: Space, storm: Storm) -> None:
        self.space, self.left = space, storm.most
        random = self.random = Random(storm.seed)
        faults = storm.faults or self._swarm()
        self.spans = [n for n in faults if space.spots[n]]
        self.at_sites = [space.faults[n] for n in faults if not space.spots[n]]
        self.span_rate = random.choice(SPANS) if self.at_sites else 1.0
        self.at_outputs = random.random() < 0.2 or any(
            fault.output_roles(list(space.plan.roles)) for fault in self.at_sites
        )
        self.at_sites += [space.faults[n] for n in self.spans if self.at_outputs]
        self.focus, self.length = random.choice(FOCUSES), random.choice(LENGTHS)
        self.rate = random.choice(RATES) * (2 if self.focus else 1)
        self.repeats, self.spreads = random.choice(REPEATS), random.choice(SPREADS)
        self.point_rate, self.varies = random.choice(POINTS), random.choice((0.0, 0.2, 0.5))
        self.is_brief = random.random() < 0.4  # Whether a crash is over at once.
        self.is_serial = random.random() < 0.5  # Whether it strikes one role at a time.
        self.triggers = random.choice(TRIGGERS)
        self._prone: dict[Any, bool] = {}
        self._struck: dict[Any, Fault] = {}  # For an address, and for a broadcast.
        self._calm_until: dict[str | None, int] = {}

    def _swarm(self) -> list[int]:
        random, faults = self.random, list(self.space.open_faults(()))
        size = random.choice((1, 1, 2, random.randint(1, len(faults) or 1), *[len(faults)] * 2))
        return random.sample(faults, min(size, len(faults)))

    def drive(self, kernel: Kernel) -> None:
        self.kernel, self._position, watched = kernel, len(kernel.log), kernel.watched
        kernel.watch(self._visit)
        if not self.at_outputs:
            kernel.watched = watched
        if self.spans:
            kernel.after_step += (self._after_step,)

    def _is_prone(self, place: Any, share: float = PRONE) -> bool:
        if place not in self._prone:
            self._prone[place] = self.random.random() < share
        return self._prone[place]

    def _amount(self, fault: Fault, body: Any = None) -> Any:
        amounts, random = fault.amounts(body), self.random
        if not fault.lasting:
            return random.choice(amounts)
        if fault.effect is Effect.KILLS and self.is_brief:
            return amounts[0]  # It forgets, and misses nothing.
        return amounts[min(len(amounts) - 1, int(random.uniform(*self.length) * len(amounts)))]

    def _visit(self, site: Site, hit: Intervention | None) -> Intervention | None:
        target: Any = site.target
        if hit is not None:
            return hit
        draw = self.random.random
        if site.variants:
            amount = self.random.choice(site.variants)
            return Intervention(target.kind, target, amount) if draw() < self.varies else None
        if self.left <= 0 or (type(target) is OutputTarget and not self.at_outputs):
            return None  # Whether it is shown outputs depends on the snapshot, so it draws nothing.
        if type(target) is not MessageTarget:
            return self._strike(site, None) if draw() < self.rate * self.point_rate else None
        address, broadcast = target[:4], (target.sender, *target[2:4], site.sent_at, None)
        if (fault := self._struck.pop(address, None)) and draw() < self.repeats:
            hit = self._strike(site, fault if draw() < 0.6 else None)
        elif (fault := self._struck.get(broadcast)) and draw() < self.spreads:
            hit = self._strike(site, fault)
        elif draw() < self.rate:
            if not self.focus or self._is_prone(tuple([target[n] for n in self.focus])):
                hit = self._strike(site, None)
        if hit is not None:
            self._struck[address] = self._struck[broadcast] = self._last
        return hit

    def _strike(self, site: Site, fault: Fault | None) -> Intervention | None:
        faults = self.at_sites if fault is None else [fault]
        faults = [each for each in faults if each.is_tried_at(site) and each.amounts(site.body)]
        if not faults:
            return None
        self.left -= 1
        fault = self._last = self.random.choice(faults)
        return Intervention(fault.kind, site.target, self._amount(fault, site.body))

    def _arm(self, role: str, tick: int) -> Intervention | None:
        """Strike a role, or its links, at the start of a later tick."""
        space, index = self.space, self.random.choice(self.spans)
        fault, spots = space.faults[index], space.spots_of(index, role)
        if not (spots and tick in space.windows[index]):
            return None
        target = TickTarget(tick, fault.kind, self.random.choice(spots))
        if target in self.kernel.armed:
            return None
        self.kernel.arm([hit := Intervention(fault.kind, target, self._amount(fault))])
        self.left -= 1
        return hit

    def _after_step(self) -> None:
        """Strike on the tick after each step of some kinds, when its role has just changed."""
        kernel, first, random = self.kernel, self._position, self.random
        self._position = end = len(kernel.log)
        if first == end or self.left <= 0:
            return
        if random.random() > 3 * self.rate * self.span_rate:
            return
        kind, tick, role, _, body, _, _ = kernel.log[first]
        victim = None if self.is_serial else role
        if role is None or kind == "fault" or self._calm_until.get(victim, -1) > tick:
            return
        made = frozenset([record.kind for record in kernel.log[first + 1 : end]])
        if self.triggers and made.isdisjoint(self.triggers):
            return
        if self._is_prone((type(body).__name__, made), 0.6 if self.triggers else PRONE):
            if hit := self._arm(role, tick + 1):
                self._calm_until[victim] = tick + 1 + length_of(hit) * 3 // 4
