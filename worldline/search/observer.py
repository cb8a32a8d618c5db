"""Watching one world run: where faults could strike, and what each step did."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from worldline.api.faults import Site
from worldline.model.errors import is_user_file
from worldline.model.interventions import Intervention
from worldline.search.space import Space
from worldline.search.tasks import LEADS, REDUCED
from worldline.sim.fingerprint import WHOLE, Opaque, kernel_print, role_prints
from worldline.sim.kernel import Kernel

# Past these, a world is watched only for its sites. That costs reductions and guidance, never
# completeness.
MAX_WATCHED_STEPS = 4_000
MAX_WATCHED_PARTS = 400_000
MAX_TRACED_LINES = 200_000

Line = tuple[CodeType, int]


@dataclass(slots=True)
class Step:
    """One turn of the kernel's loop."""

    role: str | None
    tick: int
    first: int  # Its records are log[first:end].
    end: int = 0
    changed: frozenset[str] = frozenset({WHOLE})  # The attributes of the role that it changed.
    calm: bool = False  # No fault was at work on the network.
    lines: set[Line] = field(default_factory=set)


@dataclass(slots=True)
class Seen:
    site: Site
    faults: list[int]
    step: Step | None
    position: int  # The length of the log.


class Observer:
    def __init__(self, space: Space, detail: int) -> None:
        self.space, self.detail = space, detail
        self.sites: list[Seen] = []
        self.own_sites = 0  # Those before this one came before the last intervention.
        self.steps: list[Step] = []
        self.states: list[tuple[int, int, str, str]] = []  # tick, log length, state, send times
        self.prints: dict[str, dict[str, str] | None] = {}
        self.bodies: dict[int, tuple[str, Any]] = {}
        self.watched_from: int | None = None
        self.watched_to = -1
        self._step: Step | None = None
        self._parts = self._lines = 0
        self._spent: tuple[int, tuple[int, ...]] = (0, ())
        self._own_code: dict[CodeType, bool] = {}

    def drive(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._chooser = kernel.visitor
        kernel.visit(self._visit)
        if self.detail < REDUCED:
            return
        windows = zip(self.space.windows, self.space.spots, strict=True)
        timed_from = min((window.start for window, spots in windows if spots), default=None)
        kernel.after_step.append(self._after_step)
        previous = sys.gettrace()
        try:
            struck = bool(kernel.applied or kernel.waiting)
            if timed_from is not None and not struck:
                kernel.run(timed_from - 1)
            if (struck or timed_from is not None) and self.watched_from is None:
                self.watched_from = kernel.now + 1 if kernel.steps else 0
                if kernel.next_tick() is None:
                    self.watched_to = sys.maxsize
                else:
                    self._begin_next()
            kernel.run()
        finally:
            sys.settrace(previous)
            kernel.after_step.remove(self._after_step)

    def _visit(self, site: Site, hit: Intervention | None) -> Intervention | None:
        if self._chooser is not None:
            hit = self._chooser(site, hit)
        if hit is not None:
            self.own_sites = len(self.sites)
            self.states.clear()
        elif faults := [i for i, fault in enumerate(self.space.faults) if fault.covers(site)]:
            if self.watched_from is None and self.detail >= REDUCED:
                self.watched_from = site.tick + 1  # A long prefix with no sites goes unwatched.
                if site.target[0] == "message":
                    self._begin(site.target[2], site.tick)
            self.sites.append(Seen(site, faults, self._step, len(self.kernel.log)))
        return hit

    def _begin_next(self) -> None:
        queue = self.kernel.queue
        if queue:
            tick, _, _, due = queue[0]
            item = due.item
            if item[0] in ("timer", "start", "back", "fact"):
                self._begin(item[1], tick)
            else:
                self._begin(item[1].role if item[0] == "fault" else item[1][2], tick)

    def _begin(self, role: str | None, tick: int) -> None:
        kernel = self.kernel
        if role not in kernel.nodes:
            role = None
        if role is not None and role not in self.prints:
            self._print(role)
        self._step = Step(role, tick, len(kernel.log))
        self._step.calm = not (kernel.network.parked or kernel.network.early)
        if self.detail == LEADS and self._lines < MAX_TRACED_LINES:
            sys.settrace(self._trace_call)

    def _after_step(self) -> None:
        if self.watched_from is None or len(self.steps) >= MAX_WATCHED_STEPS:
            return
        if self.detail == LEADS:
            sys.settrace(None)
        kernel, step = self.kernel, self._step
        self._step = None
        if step is not None:
            step.end = len(kernel.log)
            self.steps.append(step)
            if step.role is None or step.end == step.first:
                step.changed = frozenset()
            else:
                before, after = self.prints[step.role], self._print(step.role)
                if before is not None and after is not None:
                    names = before.keys() | after.keys()
                    step.changed = frozenset(n for n in names if before.get(n) != after.get(n))
        if kernel.tick_is_over():
            self.watched_to = kernel.now
            self._note_state()
        if len(self.steps) < MAX_WATCHED_STEPS:
            if kernel.next_tick() is None:
                self.watched_to = sys.maxsize
            else:
                self._begin_next()

    def _print(self, role: str) -> dict[str, str] | None:
        prints = None
        if self._parts < MAX_WATCHED_PARTS and self.prints.get(role, True) is not None:
            try:
                prints, work = role_prints(self.kernel.nodes[role])
                self._parts += work
            except Opaque:
                pass
        self.prints[role] = prints
        return prints

    def _note_state(self) -> None:
        kernel = self.kernel
        if not self.space.open_faults(self._usage()):
            return
        roles = [self.prints[n] if n in self.prints else self._print(n) for n in kernel.nodes]
        if None not in roles and (own := kernel_print(kernel, self.bodies)) is not None:
            self._parts += len(kernel.queue)
            self.states.append((kernel.now, len(kernel.log), repr(roles) + own[0], own[1]))

    def _usage(self) -> tuple[int, ...]:
        applied = self.kernel.applied
        if self._spent[0] != len(applied):
            self._spent = (len(applied), self.space.usage(applied))
        return self._spent[1]

    def _trace_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        own = self._own_code.get(code)
        if own is None:
            own = self._own_code[code] = is_user_file(code.co_filename)
        return self._trace_line if own else None

    def _trace_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._lines += 1
        if self._step is None or self._lines >= MAX_TRACED_LINES:
            sys.settrace(None)
            return None
        self._step.lines.add((frame.f_code, frame.f_lineno))
        return self._trace_line
