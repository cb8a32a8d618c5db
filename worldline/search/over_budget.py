"""Over-budget samples: inject many faults while a world runs, with no regard for the budget.

Most faults show nothing until they combine, and far more combine in a large schedule than in one of
three. Each sample leaves out some kinds of fault and some classes of site, as in swarm testing.
"""

from __future__ import annotations

from collections.abc import Hashable
from random import Random
from typing import Any, NamedTuple

from worldline.kernel.kernel import Kernel
from worldline.model.faults import Fault, Impact
from worldline.model.interventions import Intervention
from worldline.model.targets import Amount, MessageTarget, OutputTarget, Site, TickTarget
from worldline.model.values import Body
from worldline.search.space import Space
from worldline.search.substitutes import length_of

# Each sample draws one value from each of these tuples.
RATES = (0.08, 0.2, 0.35, 0.6)  # The share of messages that get a fault.
FOCUS_SHARE = 0.35  # The share of the classes of site that a focused sample injects into.
# The fields of a message's address that make its class. With none, a sample is not focused.
FOCUSES = ((), (), ("schema",), ("sender", "to"))
LENGTHS = ((0.75, 1.0), (0.75, 1.0), (0.0, 1.0), (0.0, 0.5))  # Where in its range an amount lies.
REPEATS = (0.3, 0.9)  # The chance that the retry of a faulted message gets a fault too.
SPREADS = (0.0, 0.9)  # The same chance, for the next copy of a broadcast.
TIMED_RATES = (0.1, 0.3, 1.0)  # The rate of faults on roles and links, relative to messages.
# What a step must have done for a fault on its role to follow. With none, any step will do.
TRIGGERS = (("decide",), ("decide", "disk"), (), ())
POINT_RATES = (1.0, 0.1, 0.01)  # The same, for sites in a process or just after an output.


class OverBudgetSample(NamedTuple):
    seed: int
    max_faults: int
    faults: tuple[int, ...] = ()  # Positions in the plan. If empty, a random subset is drawn.


class OverBudgetInjector:
    """Chooses the interventions of one over-budget sample, as its world runs."""

    def __init__(self, space: Space, sample: OverBudgetSample) -> None:
        self.space, self.left = space, sample.max_faults
        random = self.random = Random(sample.seed)
        faults = sample.faults or self._swarm()
        self.timed_faults = [n for n in faults if space.spots[n]]
        self.at_sites = [space.faults[n] for n in faults if not space.spots[n]]
        self.timed_rate = random.choice(TIMED_RATES) if self.at_sites else 1.0
        self.at_outputs = random.random() < 0.2 or any(
            fault.output_roles(list(space.plan.roles)) for fault in self.at_sites
        )
        self.at_sites += [space.faults[n] for n in self.timed_faults if self.at_outputs]
        self.focus, self.length = random.choice(FOCUSES), random.choice(LENGTHS)
        self.rate = random.choice(RATES) * (2 if self.focus else 1)
        self.repeats, self.spreads = random.choice(REPEATS), random.choice(SPREADS)
        self.point_rate = random.choice(POINT_RATES)
        self.variant_rate = random.choice((0.0, 0.2, 0.5))
        self.is_brief = random.random() < 0.4  # Whether a crash is over at once.
        self.is_serial = random.random() < 0.5  # Whether only one role has a fault at a time.
        self.triggers = random.choice(TRIGGERS)
        self._focused: dict[Hashable, bool] = {}
        self._injected: dict[Hashable, Fault] = {}  # The last fault at each address and broadcast.
        self._busy_until: dict[str | None, int] = {}

    def _swarm(self) -> list[int]:
        """Draw a random subset of the plan's faults."""
        random, faults = self.random, list(self.space.open_faults(()))
        size = random.choice((1, 1, 2, random.randint(1, len(faults) or 1), *[len(faults)] * 2))
        return random.sample(faults, min(size, len(faults)))

    def drive(self, kernel: Kernel) -> None:
        self.kernel, self._position, watched = kernel, len(kernel.log), kernel.injector.watched
        kernel.watch(self._visit)
        if not self.at_outputs:
            kernel.injector.watched = watched
        if self.timed_faults:
            kernel.injector.after_step += (self._after_step,)

    def _is_in_focus(self, site_class: Hashable, share: float = FOCUS_SHARE) -> bool:
        if site_class not in self._focused:
            self._focused[site_class] = self.random.random() < share
        return self._focused[site_class]

    def _amount(self, fault: Fault, body: Body = None) -> Amount:
        amounts, random = fault.amounts(body), self.random
        if not fault.lasting:
            return random.choice(amounts)
        if fault.impact is Impact.KILLS and self.is_brief:
            return amounts[0]  # Restart at once, so that the role loses its memory but no messages.
        return amounts[min(len(amounts) - 1, int(random.uniform(*self.length) * len(amounts)))]

    def _visit(self, site: Site, intervention: Intervention | None) -> Intervention | None:
        target: Any = site.target
        if intervention is not None:
            return intervention
        draw = self.random.random
        if site.variants:
            amount = self.random.choice(site.variants)
            return Intervention(target.kind, target, amount) if draw() < self.variant_rate else None
        if self.left <= 0 or (type(target) is OutputTarget and not self.at_outputs):
            # Draw nothing here: whether outputs are offered as sites depends on the snapshot.
            return None
        if type(target) is not MessageTarget:
            return self._inject(site, None) if draw() < self.rate * self.point_rate else None
        address, broadcast = target[:4], (target.sender, *target[2:4], site.sent_at, None)
        if (fault := self._injected.pop(address, None)) and draw() < self.repeats:
            intervention = self._inject(site, fault if draw() < 0.6 else None)
        elif (fault := self._injected.get(broadcast)) and draw() < self.spreads:
            intervention = self._inject(site, fault)
        elif draw() < self.rate:
            site_class = tuple([getattr(target, name) for name in self.focus])
            if not self.focus or self._is_in_focus(site_class):
                intervention = self._inject(site, None)
        if intervention is not None:
            self._injected[address] = self._injected[broadcast] = self._last_fault
        return intervention

    def _inject(self, site: Site, fault: Fault | None) -> Intervention | None:
        faults = self.at_sites if fault is None else [fault]
        faults = [each for each in faults if each.is_tried_at(site) and each.amounts(site.body)]
        if not faults:
            return None
        self.left -= 1
        fault = self._last_fault = self.random.choice(faults)
        return Intervention(fault.kind, site.target, self._amount(fault, site.body))

    def _arm(self, role: str, tick: int) -> Intervention | None:
        """Schedule a fault on a role, or on its links, for the start of a later tick."""
        space, index = self.space, self.random.choice(self.timed_faults)
        fault, spots = space.faults[index], space.spots_of(index, role)
        if not (spots and tick in space.windows[index]):
            return None
        target = TickTarget(tick, fault.kind, self.random.choice(spots))
        if target in self.kernel.injector.armed:
            return None
        self.kernel.arm([intervention := Intervention(fault.kind, target, self._amount(fault))])
        self.left -= 1
        return intervention

    def _after_step(self) -> None:
        """Sometimes inject on the tick after a step, when the step's role has just changed."""
        kernel, first, random = self.kernel, self._position, self.random
        self._position = end = len(kernel.log)
        if first == end or self.left <= 0:
            return
        if random.random() > 3 * self.rate * self.timed_rate:
            return
        step = kernel.log[first]
        tick, role = step.tick, step.role
        victim = None if self.is_serial else role
        if role is None or step.kind == "fault" or self._busy_until.get(victim, -1) > tick:
            return
        outputs = frozenset([record.kind for record in kernel.log[first + 1 : end]])
        if self.triggers and outputs.isdisjoint(self.triggers):
            return
        step_class = (type(step.body).__name__, outputs)
        if self._is_in_focus(step_class, 0.6 if self.triggers else FOCUS_SHARE):
            if intervention := self._arm(role, tick + 1):
                self._busy_until[victim] = tick + 1 + length_of(intervention) * 3 // 4
