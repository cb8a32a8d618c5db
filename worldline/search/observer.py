"""Watching one world run: where faults could strike, and what each handler read and did."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from worldline.hosts.handlers import Handlers
from worldline.kernel.host import Host
from worldline.kernel.kernel import Kernel
from worldline.memory.fingerprint import WHOLE, Outline
from worldline.memory.layouts import Uncaptured
from worldline.model.events import Fields, Record
from worldline.model.interventions import Intervention
from worldline.model.sources import is_user_file
from worldline.model.targets import Site
from worldline.model.values import show
from worldline.search.space import Space

# Past these, a world is watched only for its sites. That costs guidance, never completeness.
MAX_OUTLINED_PARTS = 400_000
MAX_TRACED_STEPS = 3_000
MAX_TRACED_PREFIX = 200  # Of the steps before any fault can strike.
MAX_TRACED_LINES = 200_000

# A line is one int, since hashing a code object is slow. Holding the code keeps its id unique.
_codes: dict[int, tuple[CodeType, bool]] = {}  # And whether it is the user's.
_LINE_BITS = 24


def line_of(line: int) -> tuple[CodeType, int]:
    return _codes[line >> _LINE_BITS][0], line & ((1 << _LINE_BITS) - 1)


@dataclass(slots=True)
class Step:
    """One traced call of a handler."""

    first: int  # Its records are log[first:end].
    lines: set[int]
    end: int = 0
    reads: int = 0  # The flags of `kernel/context.py`.
    recalls: tuple[str, ...] = ()  # The schemas that it asked `ctx.latest` for.
    before: dict[str, str] | None = None  # The role's attributes, if they can be read.
    after: dict[str, str] | None = None
    changed: frozenset[str] = frozenset({WHOLE})


@dataclass(slots=True)
class Seen:
    site: Site
    faults: list[int]
    step: Step | None  # The one that it falls in, or that its message caused.
    position: int  # The length of the log.


class Observer:
    def __init__(self, space: Space, traces: bool) -> None:
        self.space, self._traces = space, traces
        self.sites: list[Seen] = []
        self.own_sites = 0  # Those before this one came before the last intervention.
        self.steps: list[Step] = []
        self.opens: dict[tuple[int, Any], int] = {}  # When a fault can next strike each spot.
        self._texts: dict[int, tuple[str, Any]] = {}  # Holds each body, so that ids stay unique.
        self._outlines: dict[str, tuple[Any, dict[str, str] | None]] = {}  # With the role's object.
        self._step: Step | None = None
        self._parts = self._lines = 0

    def drive(self, kernel: Kernel) -> None:
        self.kernel = kernel
        kernel.watch(self._visit)
        if any(self.space.spots):
            self._note_openings()
            kernel.after_fault += (self._note_openings,)
        if self._traces:
            kernel.caller = self._call

    def text(self, body: Any) -> str:
        if id(body) not in self._texts:
            self._texts[id(body)] = (show(body), body)
        return self._texts[id(body)][0]

    def _note_openings(self) -> None:
        for index, (fault, spots) in enumerate(
            zip(self.space.faults, self.space.spots, strict=True)
        ):
            for who in spots:
                self.opens[index, who] = fault.opens_at(self.kernel, who)

    def _visit(self, site: Site, hit: Intervention | None) -> Intervention | None:
        if hit is not None:
            self.own_sites = len(self.sites)
        elif (faults := self.space.covering(site)) or site.variants:
            self.sites.append(Seen(site, faults, self._step, len(self.kernel.log)))
        return hit

    def _call(self, host: Host, fields: Fields) -> None:
        kernel, given = self.kernel, Record(*fields)
        traced = kernel.cause >= 0 and len(self.steps) < MAX_TRACED_STEPS
        if traced and not self.sites and len(self.steps) >= MAX_TRACED_PREFIX:
            traced = kernel.now >= self.space.first_timed_tick
        if not traced:
            self._outlines.pop(given.role, None)
            return host.handle(kernel, given)
        step = Step(kernel.cause, set())
        self.steps.append(step)
        if self.sites and (seen := self.sites[-1]).position == step.first and seen.step is None:
            seen.step = step
        if type(host) is not Handlers:
            return self._trace(host, given, step)
        port, known = host.port, self._outlines.get(given.role)
        before = known[1] if known and known[0] is host.role else self._outline(host)
        port.reads = 0
        port.recalled.clear()
        self._trace(host, given, step)
        step.reads, step.recalls = port.reads, tuple(port.recalled)
        after = None if before is None else self._outline(host)
        self._outlines[given.role] = (host.role, after)
        if before is not None and after is not None:
            step.before, step.after = before, after
            step.changed = frozenset(name for name, _ in before.items() ^ after.items())
            if any(record.kind == "disk" for record in kernel.log[step.first :]):
                step.changed |= {"disk"}

    def _trace(self, host: Host, given: Record, step: Step) -> None:
        previous, self._step = sys.gettrace(), step
        try:
            if self._lines < MAX_TRACED_LINES:
                sys.settrace(self._trace_call)
            host.handle(self.kernel, given)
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
        if code.co_filename == "<string>":  # Such as a dataclass's, made anew for each world.
            return None
        if id(code) not in _codes:
            _codes[id(code)] = (code, is_user_file(code.co_filename))
        return self._trace_line if _codes[id(code)][1] else None

    def _trace_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._lines += 1
        if self._lines >= MAX_TRACED_LINES or self._step is None:
            sys.settrace(None)
            return None
        self._step.lines.add(id(frame.f_code) << _LINE_BITS | (frame.f_lineno or 0))
        return self._trace_line
