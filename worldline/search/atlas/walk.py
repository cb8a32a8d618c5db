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
from worldline.search.atlas.habits import MISPREDICTED, Astray, Unseen
from worldline.search.atlas.rules import Rules, footprint_of
from worldline.search.atlas.sketch import Sketch
from worldline.search.space import SpaceFor, Usage, spends_no_more
from worldline.search.tasks import Calls

# Past any of these the atlas gives up, and the sweep carries on alone.
MAX_STATES = 1_500_000
MAX_HABITS = 200_000
MAX_PLANS = 2_000
TRIAL_WORLDS = 1_000  # From here on, it must save one world for every two that it asks for.

MAX_FORKS = 40_000  # Past this it goes depth first, which drains them.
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
        self.merged = self.predicted = self._saved = 0
        self._views: set[Any] = set()
        self._origins: dict[int, Sketch] = {}
        self._states: dict[bytes, Usage] = {}
        self._levels: dict[int, deque[Iterator[Path]]] = {0: deque([self._plans(())])}
        self._forks = 1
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
        return not (self._levels or self._ready or self._waiting)

    @property
    def is_waiting(self) -> bool:
        """Whether all that is left waits for worlds that have been asked for."""
        return not (self._levels or self._ready) and bool(self._waiting)

    def need(self) -> Need | None:
        """Walk on until a path needs a world that has not been asked for, or the turn is over."""
        self._credit = STEPS_IN_TURN
        while self._credit > 0 and (path := self._next_path()):
            if need := self._follow(path):
                return need
        if self._size() > MAX_STATES:
            raise Astray("there are too many states")
        return None

    def ask(self, need: Need) -> None:
        """The world that `need` just gave is going to run."""
        self._waiting[need.key] = [self._ready.popleft()]
        self._asked += 1
        if self._asked >= TRIAL_WORLDS and self._asked % 64 == 0:
            if 2 * self._saved < self._asked:
                raise Astray("comparing states costs more than it saves")
            habits = sum(rules.habits.size for rules in self._rules.values())
            if self._size() > MAX_STATES or habits > MAX_HABITS:
                raise Astray("there are too many states")

    def answer(self, need: Need) -> None:
        """That world has run, and has been learned from."""
        if not self._worlds or self._worlds[-1] != need.schedule:
            raise Astray("a world could not be watched")
        self._ready.extendleft(reversed(self._waiting.pop(need.key, ())))

    def _size(self) -> int:
        chains = sum(len(rules.chains) for rules in self._rules.values())
        return len(self._states) + 3 * (chains + len(self._views))

    def _next_path(self) -> Path | None:
        if self._ready:
            return self._ready.popleft()
        while self._levels:
            level = max(self._levels) if self._forks > MAX_FORKS else min(self._levels)
            queue = self._levels[level]
            if path := next(queue[0], None):
                return path
            queue.popleft()
            self._forks -= 1
            if not queue:
                del self._levels[level]
        return None

    def _push(self, level: int, paths: Iterator[Path]) -> None:
        self._levels.setdefault(level, deque()).append(paths)
        self._forks += 1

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
        sketch, states = start.fork(hits), self._states
        for _ in range(done):
            sketch.step()
        sketch.sites.clear()
        try:
            while True:
                before = start if not done else sketch.fork() if sketch.room else None
                if not sketch.step():
                    break
                if sketch.sites:
                    assert before is not None
                    self._branch(before, () if done else hits, sketch)
                done += 1
                self._credit -= 1
                # With no fault left to spend, it is enough to look at the start of each tick.
                if sketch.room or done == 1 or not sketch.work:
                    key = sketch.key()
                    owner = states.get(key)
                    if owner is not None and spends_no_more(owner, sketch.usage):
                        self.merged += 1
                        self._saved += 10 if sketch.room else 1
                        return None
                    if owner is None or len(sketch.usage) < len(owner):
                        states[key] = sketch.usage
            view = sketch.view()
            if view is not None and view not in self._views:
                raise Unseen(view)
        except Unseen as unseen:
            missing = (sketch.rules.number, unseen.args[0])
            return self._wait(missing, Path(start, hits, done, waited=True))
        if not waited:
            self.predicted += 1
            self._saved += 1
        return None

    def _wait(self, key: Hashable, path: Path) -> Need | None:
        if key in self._waiting:
            self._waiting[key].append(path)
            return None
        self._ready.appendleft(path)
        # All of its own hits fall in its first step, and so on one tick.
        start = path.start
        return Need(key, start.schedule + path.hits, start.ticks + (start.now,) * len(path.hits))

    def _branch(self, before: Sketch, hits: Schedule, after: Sketch) -> None:
        faults = count_faults(after.schedule)
        # Unlimited faults are not counted, so the state that stands in may have more of them.
        self._in_levels &= len(after.usage) == faults
        self._push(faults + 1, _children(before, hits, after.sites, after.room))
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
            report["faults_covered"] = min([*self._levels, *open_levels]) - 1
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
