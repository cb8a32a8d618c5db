"""Covering a fault space state by state, and running a world only where it would show more.

The atlas walks sketches, fewest faults first. A path ends where it meets a state that another
reached with no less budget, or where invariants would see what they have already judged. It
waits for a world where it needs a habit or a verdict that no world has shown.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from worldline.model.interventions import Intervention, Schedule, Target, count_faults
from worldline.search.atlas.frontier import Frontier
from worldline.search.atlas.habits import MISPREDICTED, Astray, TooLarge, Unseen
from worldline.search.atlas.rules import Rules, footprint_of
from worldline.search.atlas.sketch import Sketch
from worldline.search.space import SpaceFor, Usage, spends_no_more
from worldline.search.tasks import Calls

# The atlas gives up when it has passed one of these, or expects to. The sweep carries on alone.
MAX_STEPS = 3_000_000
MAX_HABITS = 200_000
MAX_PLANS = 2_000
TRIAL_STEPS = 60_000  # It makes no forecast before this.
TRIAL_WORLDS = 500  # From here on, it must save one world for every two that it asks for.

STEPS_IN_TURN = 20_000  # So that a cap on branches bounds the time too.


class Path(NamedTuple):
    """From `start`, with `hits` in its first step, and no fault after."""

    start: Sketch
    hits: Schedule = ()
    done: int = 0  # The steps that it has already been followed for.
    waited: bool = False


class Need(NamedTuple):
    """A world to run."""

    key: Hashable
    schedule: Schedule
    ticks: tuple[int, ...]


class Atlas:
    """Any method may raise Astray, after which the atlas is of no more use."""

    def __init__(self, space_for: SpaceFor) -> None:
        self._space_for = space_for
        self._rules: dict[str, Rules] = {}
        self._footprint: set[str] = set()
        self._worlds: list[Schedule] = []
        self._asked = 0
        self._begin()

    def _begin(self) -> None:
        self.merged = self.predicted = self._saved = self._steps = 0
        self._views: set[Any] = set()
        self._origins: dict[int, Sketch] = {}
        self._states: dict[bytes, Usage] = {}
        self._frontier: Frontier[Path] = Frontier()
        self._frontier.push(0, self._plans(()), 1)
        self._ready: deque[Path] = deque()
        self._waiting: dict[Hashable, list[Path]] = {}
        self._in_levels = True  # Whether the levels still say which worlds are covered.

    def _rules_for(self, schedule: Schedule) -> Rules:
        space = self._space_for(schedule)
        name = repr(space.plan.chosen)
        rules = self._rules.get(name)
        if rules is None:
            if len(self._rules) >= MAX_PLANS:
                raise Astray("there are too many choices")
            rules = self._rules[name] = Rules(len(self._rules), space)
            rules.read(self._footprint)
        return rules

    def _origin(self, rules: Rules) -> Sketch:
        """The start of the first tick at which a fault can strike. All worlds agree until then."""
        if rules.number not in self._origins:
            sketch = Sketch(rules)
            origin = sketch.fork()
            try:
                while sketch.step() and not sketch.sites:
                    if sketch.now > origin.now:
                        origin = sketch.fork()
            except Unseen:
                return Sketch(rules)
            self._origins[rules.number] = origin
        return self._origins[rules.number]

    # Learning

    def learn(self, schedule: Schedule, calls: Calls) -> None:
        """Take in a world that has run, and that no invariant failed."""
        if not (reads := footprint_of(calls)) <= self._footprint:
            self._widen(reads)
        rules = self._rules_for(schedule)
        rules.meet(calls)
        habits = rules.habits
        start = self._origin(rules)
        start = start if start.now <= calls.since else Sketch(rules)
        habits.lesson, habits.lesson_from = iter(calls.calls), calls.since
        try:
            sketch = _finished(start, schedule)
        except Unseen:
            return  # It forked from a world that was not watched.
        finally:
            habits.lesson_from = None
        if sketch.schedule != schedule or next(habits.lesson, None):
            raise Astray(MISPREDICTED)
        self._views.add(sketch.view())
        self._worlds.append(schedule)

    def _widen(self, reads: set[str]) -> None:
        """States that were equal may now differ. Habits still hold, so start again with them."""
        self._footprint |= reads
        for rules in self._rules.values():
            rules.read(self._footprint)
        self._begin()
        for schedule in self._worlds:
            self._views.add(_finished(Sketch(self._rules_for(schedule)), schedule).view())

    def foresees(self, schedule: Schedule) -> bool:
        """Whether running this world would show nothing new."""
        rules = self._rules_for(schedule)
        try:
            view = _finished(self._origin(rules), schedule).view()
        except Unseen:
            return False
        return view is None or view in self._views

    # Walking

    @property
    def complete(self) -> bool:
        return not (self._frontier.levels or self._ready or self._waiting)

    @property
    def is_waiting(self) -> bool:
        """Whether all that is left waits for worlds that have been asked for."""
        return not (self._frontier.levels or self._ready) and bool(self._waiting)

    def need(self) -> Need | None:
        """Walk on until a path needs a world that has not been asked for, or the turn is over."""
        if self._steps > TRIAL_STEPS:
            steps = self._steps * (1 + self._frontier.forecast())
            habits = sum(rules.habits.size for rules in self._rules.values())
            if steps > MAX_STEPS or habits > MAX_HABITS:
                raise TooLarge("there are too many states")
        if self._asked >= TRIAL_WORLDS and 2 * self._saved < self._asked:
            raise TooLarge("comparing states costs more than it saves")
        end = self._steps + STEPS_IN_TURN
        while self._steps < end:
            path = self._ready.popleft() if self._ready else self._frontier.pop()
            if path is None:
                break
            if need := self._follow(path):
                self._asked += 1
                return need
        return None

    def answer(self, need: Need) -> None:
        """The world that it needed has run, and has been learned from."""
        if not self._worlds or self._worlds[-1] != need.schedule:
            raise Astray("a world could not be watched")
        self._ready.extendleft(reversed(self._waiting.pop(need.key, ())))

    def _plans(self, picks: Schedule) -> Iterator[Path]:
        """One path for each combination of choices."""
        rules = self._rules_for(picks)
        yield Path(Sketch(rules))
        names = list(rules.plan.choices)
        for name in names[names.index(picks[-1].target[1]) + 1 if picks else 0 :]:
            for value in rules.plan.choices[name][1:]:
                yield from self._plans((*picks, Intervention("choose", ("choice", name), value)))

    def _follow(self, path: Path) -> Need | None:
        start, hits, done, waited = path
        sketch = start.fork(hits)
        for _ in range(done):
            sketch.step()
        sketch.sites.clear()
        tick = sketch.now
        try:
            while True:
                before = start
                if done and ((forks := sketch.may_branch()) or sketch.now > tick or done == 1):
                    tick = sketch.now
                    if not (waited and done == path.done) and self._is_merged(sketch):
                        return None
                    before = sketch.fork() if forks else start
                if not sketch.step():
                    break
                if sketch.sites:
                    self._branch(before, () if done else hits, sketch)
                done += 1
            view = sketch.view()
            if view is not None and view not in self._views:
                raise Unseen(view)
        except Unseen as unseen:
            missing = (sketch.rules.number, unseen.args[0])
            return self._wait(missing, Path(start, hits, done, waited=True))
        finally:
            self._steps += 1 + done - path.done
        if not waited:
            self.predicted += 1
            self._saved += 1
        return None

    def _is_merged(self, sketch: Sketch) -> bool:
        """Whether another path has been here with no less budget."""
        key = sketch.key()
        owner = self._states.get(key)
        if owner is not None and spends_no_more(owner, sketch.usage):
            self.merged += 1
            self._saved += 10 if sketch.room else 1
            return True
        if owner is None or len(sketch.usage) < len(owner):
            self._states[key] = sketch.usage
        return False

    def _wait(self, key: Hashable, path: Path) -> Need | None:
        if key in self._waiting:
            self._waiting[key].append(path)
            return None
        self._waiting[key] = [path]
        # All of its own hits fall in its first step, and so on one tick.
        start = path.start
        return Need(key, start.schedule + path.hits, start.ticks + (start.now,) * len(path.hits))

    def _branch(self, before: Sketch, hits: Schedule, after: Sketch) -> None:
        faults = count_faults(after.schedule)
        # Unlimited faults are not counted, so the state that stands in may have more of them.
        self._in_levels &= len(after.usage) == faults
        size = sum(after.rules.breadth(covering & after.room) for _, covering in after.sites)
        self._frontier.push(faults + 1, _children(before, hits, after.sites, after.room), size)
        after.sites = []

    def progress(self) -> dict[str, Any]:
        report: dict[str, Any] = {
            "states": len(self._states),
            "merged": self.merged,
            "pruned": self.merged + self.predicted,
        }
        if self._in_levels and not self.complete:
            paths = [*self._ready, *(path for paths in self._waiting.values() for path in paths)]
            open_levels = [count_faults(p.start.schedule) + len(p.hits) for p in paths]
            report["faults_covered"] = min([*self._frontier.levels, *open_levels]) - 1
        return report


def _children(
    before: Sketch, hits: Schedule, sites: list[tuple[Target, int]], room: int
) -> Iterator[Path]:
    for target, covering in sites:
        for kind, amount in before.rules.space.options(covering & room):
            yield Path(before, (*hits, Intervention(kind, target, amount)))


def _finished(start: Sketch, schedule: Schedule) -> Sketch:
    sketch = start.fork(hit for hit in schedule if hit.kind != "choose")
    sketch.room = 0
    while sketch.step():
        pass
    return sketch
