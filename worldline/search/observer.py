"""Watch one world run: record its sites, and what each handler read and did."""

from __future__ import annotations

import itertools
import math
import sys
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from worldline.faults.preempt import needs_a_conflict
from worldline.hosts.handlers import Handlers
from worldline.kernel.host import Host
from worldline.kernel.injection import opens_at
from worldline.kernel.kernel import Kernel
from worldline.memory.fingerprint import WHOLE, Outline
from worldline.memory.layouts import Uncaptured
from worldline.model.effects import Emit
from worldline.model.inputs import Input
from worldline.model.interventions import Intervention
from worldline.model.sources import is_user_file
from worldline.model.targets import CONFLICT, PointTarget, Site, TickTarget, Who
from worldline.model.values import show
from worldline.search.space import Space

# Past these limits only sites are recorded. That weakens guidance, but never a proof.
MAX_OUTLINED_PARTS = 400_000
MAX_TRACED_STEPS = 3_000
MAX_TRACED_PREFIX = 200  # Steps to trace before the first site.
MAX_TRACED_LINES = 200_000
# From 3.13, CPython raises OverflowError once tracing has been turned on or off 2**24 times.
MAX_TRACES_IN_PROCESS = 4_000_000 if sys.version_info >= (3, 13) else math.inf
_traces_begun = itertools.count()

# A line is one int, since hashing a code object is slow. Holding the code keeps its id unique.
_codes: dict[int, tuple[CodeType, bool]] = {}  # With each: whether it is the user's code.
_LINE_BITS = 24


def line_of(line: int) -> tuple[CodeType, int]:
    return _codes[line >> _LINE_BITS][0], line & ((1 << _LINE_BITS) - 1)


@dataclass(slots=True)
class Step:
    """One traced call of a handler."""

    first: int  # Its records are log[first:end].
    lines: set[int]
    end: int = 0
    reads: int = 0  # The flags of `api/context.py`.
    recalls: tuple[str, ...] = ()  # The schemas that it asked `ctx.latest` for.
    before: dict[str, str] | None = None  # The role's attributes, if they can be read.
    after: dict[str, str] | None = None
    changed: frozenset[str] = frozenset({WHOLE})


@dataclass(slots=True)
class SeenSite:
    site: Site
    faults: list[int]
    step: Step | None  # The step that the site falls in, or that its message caused.
    position: int  # The length of the log at the time.
    applied: int  # How many interventions came before it.
    weight: float  # 0 for a site that so far is the same as its neighbour.


class Observer:
    def __init__(self, space: Space, traces: bool) -> None:
        self.space, self._traces = space, traces
        self.sites: list[SeenSite] = []
        self.own_sites = 0  # The index in `sites` of the first site after the last intervention.
        self.reopened: list[SeenSite] = []  # Earlier sites that only later conflicts gave weight.
        self._points: dict[tuple[str, str], list[SeenSite | None]] = {}  # By role and name.
        self.steps: list[Step] = []
        # For each timed fault and each role or link: the first tick at which it can be injected.
        self.opens: dict[tuple[int, Who], int] = {}
        self._texts: dict[int, tuple[str, Any]] = {}  # Holds each body, so that ids stay unique.
        # Each role's object, and the outline of its attributes after its last step.
        self._outlines: dict[str, tuple[Any, dict[str, str] | None]] = {}
        self._step: Step | None = None
        self._parts = self._lines = 0

    def drive(self, kernel: Kernel) -> None:
        self.kernel = kernel
        kernel.watch(self._visit)
        if any(self.space.spots):
            self._note_openings()
            kernel.injector.after_fault += (self._note_openings,)
        if self._traces:
            kernel.injector.caller = self._call

    def text(self, body: Any) -> str:
        if id(body) not in self._texts:
            self._texts[id(body)] = (show(body), body)
        return self._texts[id(body)][0]

    def _note_openings(self) -> None:
        for index, fault in enumerate(self.space.faults):
            for who in self.space.spots[index]:
                self.opens[index, who] = opens_at(self.kernel.state, TickTarget(0, fault.kind, who))

    def _visit(self, site: Site, intervention: Intervention | None) -> Intervention | None:
        point, seen = site.target if type(site.target) is PointTarget else None, None
        waits = point is not None and needs_a_conflict(point)
        if intervention is not None:
            self.own_sites, self.reopened = len(self.sites), []
        elif point is not None and point.kind == CONFLICT:
            self._note_conflict(point)
        elif (faults := self.space.covering(site)) or site.variants:
            position, applied = len(self.kernel.log), len(self.kernel.injector.applied)
            seen = SeenSite(site, faults, self._step, position, applied, 0 if waits else 1)
            self.sites.append(seen)
        if point is not None and waits:
            self._points.setdefault((point.role, point.name), []).append(seen)
        return intervention

    def _note_conflict(self, target: PointTarget) -> None:
        weight, sites_since, name = target.name.split(" ", 2)
        points, back = self._points.get((target.role, name), []), int(sites_since) + 1
        if len(points) >= back and (seen := points[-back]) is not None:
            if not seen.weight and seen.applied < len(self.kernel.injector.applied):
                self.reopened.append(seen)
            seen.weight = float(weight)

    def _call(self, role: str, given: Input, emit: Emit) -> None:
        kernel, host = self.kernel, self.kernel.hosts[role]
        traced = kernel.state.history.cause >= 0 and len(self.steps) < MAX_TRACED_STEPS
        if traced and not self.sites and len(self.steps) >= MAX_TRACED_PREFIX:
            traced = kernel.now >= self.space.first_timed_tick
        if not traced:
            self._outlines.pop(role, None)
            return host.handle(given, emit)
        step = Step(kernel.state.history.cause, set())
        self.steps.append(step)
        if self.sites and (seen := self.sites[-1]).position == step.first and seen.step is None:
            seen.step = step
        if type(host) is not Handlers:
            return self._trace(host, given, emit, step)
        port, known = host.port, self._outlines.get(role)
        before = known[1] if known and known[0] is host.role else self._outline(host)
        port.reads = 0
        port.recalled.clear()
        self._trace(host, given, emit, step)
        step.reads, step.recalls = port.reads, tuple(port.recalled)
        after = None if before is None else self._outline(host)
        self._outlines[role] = (host.role, after)
        if before is not None and after is not None:
            step.before, step.after = before, after
            step.changed = frozenset(name for name, _ in before.items() ^ after.items())
            if any(record.kind == "disk" for record in kernel.log[step.first :]):
                step.changed |= {"disk"}

    def _trace(self, host: Host, given: Input, emit: Emit, step: Step) -> None:
        previous, self._step = sys.gettrace(), step
        try:
            if self._lines < MAX_TRACED_LINES and next(_traces_begun) < MAX_TRACES_IN_PROCESS:
                sys.settrace(self._trace_call)
            host.handle(given, emit)
        finally:
            sys.settrace(previous)
            self._step, step.end = None, len(self.kernel.log)

    def _outline(self, host: Handlers) -> dict[str, str] | None:
        if self._parts >= MAX_OUTLINED_PARTS:
            return None
        outline = Outline()
        try:
            return outline.by_attribute(host.role)
        except Uncaptured:
            return None
        finally:
            self._parts += outline.limit - outline.room

    def _trace_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        # Generated code, such as a dataclass's, is new in each world.
        if code.co_filename == "<string>":
            return None
        if id(code) not in _codes:
            _codes[id(code)] = (code, is_user_file(code.co_filename))
        return self._trace_line if _codes[id(code)][1] else None

    def _trace_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._lines += 1
        if self._lines >= MAX_TRACED_LINES or self._step is None:
            if sys.gettrace() == self._trace_call:  # A process may trace on top of this.
                sys.settrace(None)
            return None
        self._step.lines.add(id(frame.f_code) << _LINE_BITS | (frame.f_lineno or 0))
        return self._trace_line
