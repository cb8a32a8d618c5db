"""Covering a fault space state by state, and running a world only where it would show more.

The checker follows paths, fewest faults first. A path ends where it meets a state that another
reached with no less budget, or at the stop. There, its view is all that invariants read. Only a
real world is ever judged, so a view that no world has shown is asked for.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from worldline.api.trace import EVERYTHING
from worldline.hosts.cached import CacheMiss, MemoryLimit, TooLarge
from worldline.hosts.value_numbers import Uncached
from worldline.model.interventions import Intervention, Schedule, choice, count_faults
from worldline.model.targets import BEFORE_START, Site
from worldline.search.fault_usage import FaultUsage
from worldline.search.modelcheck.frontier import Frontier
from worldline.search.modelcheck.model import Model
from worldline.search.modelcheck.rules import NAMES, Rules, Untracked
from worldline.search.modelcheck.symmetry import Asymmetric
from worldline.search.space import SpaceFor, Usage, spends_no_more
from worldline.search.tasks import Outcome

T = TypeVar("T")

# The checker stops when it has passed one of these, or expects to. Enumeration carries on alone.
MAX_STEPS = 3_000_000
MAX_STEPS_IN_WORLD = 20_000
MAX_PLANS = 2_000
TRIAL_STEPS = 60_000  # It makes no forecast before this.
TRIAL_WORLDS = 500  # From here on, it must save one world for every two that it asks for.


class Path(NamedTuple):
    """From `start`, with any `hits` in its first step, and no intervention after."""

    start: Model
    hits: Schedule = ()


class Need(NamedTuple):
    """A world to run."""

    schedule: Schedule
    ticks: tuple[int, ...]


class Checker:
    """Any method may raise Uncached, after which only `progress` may be called."""

    def __init__(self, space_for: SpaceFor, fault_usage: FaultUsage) -> None:
        self._space_for, self._fault_usage = space_for, fault_usage
        self._memory_limit = MemoryLimit()
        self._rules: dict[str, Rules] = {}
        self._footprint: set[str] = set()  # The parts of the past that anything has read.
        self._worlds: list[Schedule] = []
        self._asked = 0
        self._begin()

    def _begin(self) -> None:
        self.merged = self.predicted = self._saved = self._steps = 0
        self._needs: deque[Need] = deque()
        self._views: set[Any] = set()
        self._origins: dict[int, Model] = {}
        self._states: dict[bytes, tuple[Usage, ...]] = {}  # With what each path to it had spent.
        self._owners: dict[tuple[Usage, ...], tuple[Usage, ...]] = {}  # States share these.
        self._last_key = b""
        self._frontier: Frontier[Path] = Frontier()
        self._frontier.push(0, self._plans(()), 1, 0)
        self._waiting: dict[Hashable, int] = {}  # For each view asked for, its fewest faults.
        self._in_levels = True  # Whether the levels still say which worlds are covered.

    def _rules_for(self, schedule: Schedule) -> Rules:
        space = self._space_for(schedule)
        name = repr(space.plan.chosen)
        rules = self._rules.get(name)
        if rules is None:
            if len(self._rules) >= MAX_PLANS:
                raise Uncached("there are too many choices")
            rules = self._rules[name] = Rules(
                len(self._rules), space, self._fault_usage, self._memory_limit
            )
            rules.track(self._footprint)
        return rules

    def _tracking(self, work: Callable[[], T]) -> T:
        """Do the work, and start again with more of the past whenever it turns out to need it."""
        while True:
            try:
                return work()
            except Untracked as untracked:
                self._widen(set(untracked.args))
            except Asymmetric:
                self._widen({NAMES})

    def _widen(self, reads: set[str]) -> None:
        """States that were equal may now differ. Transitions still hold, so they are kept."""
        self._footprint |= reads
        for rules in self._rules.values():
            rules.track(self._footprint)
        self._begin()
        self._tracking(
            lambda: self._views.update([self._finished(world).view() for world in self._worlds])
        )

    # Worlds that have run

    def learn(self, schedule: Schedule, outcome: Outcome) -> None:
        """Take in a world that has run, and that no invariant failed."""
        self._rules_for(schedule)
        if EVERYTHING in outcome.reads:
            raise Uncached("an invariant reads the whole trace, or a past state")
        if outcome.signature[0] > MAX_STEPS_IN_WORLD:
            raise Uncached(f"a world takes more than {MAX_STEPS_IN_WORLD:,} steps")
        if not self._footprint.issuperset(outcome.reads):
            self._widen(set(outcome.reads))
        model = self._tracking(lambda: self._finished(schedule))
        signature = (model.state.agenda.steps, model.state.agenda.order, model.state.ended is None)
        if signature != outcome.signature or model.schedule_so_far != schedule:
            raise Uncached("a world did not run as its cached transitions did")
        self._views.add(model.view())
        self._worlds.append(schedule)

    def answer(self, need: Need) -> None:
        """The world that it needed has run, and has been learned from."""
        if not self._worlds or self._worlds[-1] != need.schedule:
            raise Uncached("a world did not run as it was asked to")
        for view in [view for view in self._waiting if view in self._views]:
            del self._waiting[view]

    def foresees(self, schedule: Schedule) -> bool:
        """Whether running this world would show nothing new. It runs none of the user's code."""
        try:
            view = self._finished(schedule, may_run=False).view()
        except CacheMiss:
            return False
        return view is None or view in self._views

    def _finished(self, schedule: Schedule, may_run: bool = True) -> Model:
        rules = self._rules_for(schedule)
        if may_run and rules.number not in self._origins:
            self._origins[rules.number] = _origin(rules)
        origin = self._origins.get(rules.number)
        model = Model.initial(rules) if origin is None else origin.fork()
        model.summary.may_run = may_run
        model.kernel.arm([hit for hit in schedule if not hit.is_choice])
        if not may_run:
            model.kernel.add_chooser(rules.space.if_allowed)
        model.run()
        return model

    # Following paths

    @property
    def is_idle(self) -> bool:
        """Whether all that is left, if anything, is to hear of worlds that it has asked for."""
        return not (self._frontier.levels or self._needs)

    @property
    def complete(self) -> bool:
        return self.is_idle and not self._waiting

    def need(self, steps: int) -> Need | None:
        """Go on until a path needs a world that has not been asked for, or for about `steps`."""
        if self._steps > TRIAL_STEPS and self._steps * (1 + self._frontier.forecast()) > MAX_STEPS:
            raise TooLarge("there are too many states")
        if self._asked >= TRIAL_WORLDS and 2 * self._saved < self._asked:
            raise TooLarge("comparing states costs more than it saves")
        try:
            return self._tracking(lambda: self._take_turn(steps))
        finally:
            for rules in self._rules.values():
                self._fault_usage.matched.update(rules.matcher.found)

    def _take_turn(self, steps: int) -> Need | None:
        end = self._steps + steps
        while not self._needs and self._steps < end and (path := self._frontier.pop()) is not None:
            model = path.start.fork()
            try:
                self._follow(model, path)
                if model.rules.symmetry is not None:
                    model.rules.symmetry.check()
            finally:
                unvaried = model.state.history.unvaried
                if not unvaried <= self._fault_usage.unvaried:
                    self._fault_usage.unvaried |= unvaried
                model.rules.matcher.note_draws(unvaried)
        self._asked += bool(self._needs)
        return self._needs.popleft() if self._needs else None

    def _plans(self, picks: Schedule) -> Iterator[Path]:
        """One path for each combination of choices."""
        rules = self._rules_for(picks)
        yield Path(Model.initial(rules))
        names = list(rules.plan.choices)
        for name in names[names.index(list(rules.plan.chosen)[-1]) + 1 if picks else 0 :]:
            for value in rules.plan.choices[name][1:]:
                yield from self._plans((*picks, choice(name, value)))

    def _follow(self, model: Model, path: Path) -> None:
        self._last_key = b""
        if path.hits:
            model.take_step(path.hits)
            if model.sites:
                self._branch(path.start, path.hits, model)
        self._steps += 1
        tick = None
        while model.is_ready():
            if model.now != tick and model.is_quiet():
                if self._is_merged(model):
                    return
                self._steps += model.finish_tick()
                continue
            forks = model.may_branch()
            if forks or model.now != tick:
                is_new, tick = model.now != tick, model.now
                if self._is_merged(model):
                    return
                if is_new and model.open_delays and (later := model.end_open_delay()) is not None:
                    self._push(
                        count_faults(a.hit for a in model.applied), iter([Path(later)]), 1, later
                    )
                    tick = None
                    continue
            before = model.fork() if forks else path.start
            model.take_step((), forks)
            if model.sites:
                self._branch(before, (), model)
            self._steps += 1
        self._ask_for(model)

    def _is_merged(self, model: Model) -> bool:
        """Whether another path has been here with no less budget."""
        key, usage = model.key(), model.usage
        if key == self._last_key:  # Its last step changed nothing, as that of a dead timer does.
            return False
        self._last_key = key
        owners = self._states.get(key, ())
        for owner in owners:
            if owner == usage or spends_no_more(owner, usage):
                self.merged += 1
                self._saved += 10 if model.usable_faults else 1
                return True
        self._states[key] = self._owners.setdefault((*owners, usage), (*owners, usage))
        return False

    def _ask_for(self, model: Model) -> None:
        faults = count_faults(hit for hit, _ in model.applied)
        view = model.view()
        if view is None or view in self._views or view in self._waiting:
            self.predicted += 1
            self._saved += 1
            if view in self._waiting:
                self._waiting[view] = min(self._waiting[view], faults)
            return
        self._waiting[view] = faults
        ticks = (*[BEFORE_START] * len(model.rules.picks), *[a.site.tick for a in model.applied])
        self._needs.append(Need(model.schedule_so_far, ticks))

    def _branch(self, before: Model, hits: Schedule, after: Model) -> None:
        sites, after.sites = after.sites, []
        rules, level = after.rules, count_faults(hit for hit, _ in after.applied)
        # Unlimited faults are not counted, so the state that stands in may have more of them.
        self._in_levels &= len(after.usage) == level
        free = [(site.target.kind, site, site.variants) for site, _ in sites if site.variants]  # type: ignore[union-attr]
        costly = [
            (
                fault.kind,
                site,
                (1,) if rules.longest_delay(site, fault.kind) else fault.amounts(site.body),
            )
            for site, indexes in sites
            for fault in map(rules.space.faults.__getitem__, indexes)
        ]
        options: Any
        for cost, options in enumerate((free, costly)):
            if options:
                count = sum(len(amounts) for _, _, amounts in options)
                self._push(level + cost, _children(before, hits, options), count, before)

    def _push(self, level: int, paths: Iterator[Path], count: int, start: Model) -> None:
        if not self._frontier.push(level, paths, count, start.state.size()):
            raise TooLarge("the states that wait their turn take too much memory")

    def progress(self) -> dict[str, Any]:
        report: dict[str, Any] = {
            "states": len(self._states),
            "merged": self.merged,
            "pruned": self.merged + self.predicted,
        }
        if self._in_levels and not self.complete:
            levels = [*self._frontier.levels, *self._waiting.values()]
            report["faults_covered"] = min(levels) - 1
        return report


def _children(
    before: Model, hits: Schedule, options: Sequence[tuple[str, Site, Sequence[Any]]]
) -> Iterator[Path]:
    for kind, site, amounts in options:
        for amount in amounts:
            yield Path(before, (*hits, Intervention(kind, site.target, amount)))


def _origin(rules: Rules) -> Model:
    """The end of the last tick before any fault can strike. All worlds agree until then."""
    model = Model.initial(rules)
    tick = None
    while model.is_ready():
        tick = model.now
        model.take_step()
        if model.sites:
            break
    origin = Model.initial(rules)
    origin.run(BEFORE_START if tick is None else tick - 1)
    return origin
