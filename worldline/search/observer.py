"""Watching one world run: where faults could strike, and what each handler read and did."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from types import CodeType, FrameType
from typing import Any, cast

from worldline.api.faults import Site
from worldline.api.trace import ANY
from worldline.model.errors import is_user_file
from worldline.model.events import Receipt
from worldline.model.interventions import Intervention
from worldline.search.space import Space
from worldline.search.tasks import CALLS, CLOCK, LATEST, RECEIPTS, STORY
from worldline.sim.context import Context, Host
from worldline.sim.fingerprint import WHOLE, Opaque, body_print, role_prints
from worldline.sim.hosted import Hosted
from worldline.sim.kernel import Kernel
from worldline.sim.node import Node
from worldline.sim.sharing import Outside

# Past these, a world is watched only for its sites. That costs reductions and guidance, never
# completeness.
MAX_WATCHED_STEPS = 20_000
MAX_WATCHED_PARTS = 400_000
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
    """One call of a handler."""

    role: str
    tick: int
    first: int  # Its records are log[first:end].
    end: int = 0
    uses: int = 0  # Which of CLOCK, LATEST and RECEIPTS it read.
    recalls: tuple[str, ...] = ()  # The schemas that it asked `ctx.latest` for.
    actions: list[tuple[Any, ...]] = field(default_factory=list)  # Even those that a crash lost.
    before: dict[str, str] | None = None
    prints: dict[str, str] | None = None  # The role's state after it, if that can be compared.
    changed: frozenset[str] = frozenset({WHOLE})  # The attributes of the role that it changed.
    lines: set[int] | None = None  # None if it was not traced.


@dataclass(slots=True)
class Seen:
    site: Site
    faults: list[int]
    step: Step | None  # The one that it falls in, or that its message caused.
    position: int  # The length of the log.


class _Tap:
    """Stands between a role's ctx and its node, and notes what passes."""

    step: Step

    def __init__(self, node: Node) -> None:
        self.node, self.name, self.receipts_count_as = node, node.name, RECEIPTS

    def __getattr__(self, name: str) -> Any:
        return getattr(self.node, name)

    def now(self) -> int:
        self.step.uses |= CLOCK
        return self.node.now()

    def receipts(self) -> Sequence[Receipt]:
        self.step.uses |= self.receipts_count_as
        return self.node.receipts()

    def send(self, to: str, body: Any) -> None:
        self.node.send(to, body)
        self.step.actions.append(("send", to, body))

    def act(self, action: str, *arguments: Any) -> None:
        self.node.act(action, *arguments)
        self.step.actions.append((action, *arguments))


class _TappedContext(Context):
    __slots__ = ("tap",)

    def __init__(self, node: Node) -> None:
        self.tap = _Tap(node)
        super().__init__(cast(Host, self.tap))

    @property
    def random(self) -> Random:
        return self.tap.node.ctx.random

    def latest(self, schema: type | str, subject: Any = ANY) -> Any:
        self.tap.receipts_count_as = LATEST
        self.tap.step.recalls += (str(getattr(schema, "__name__", schema)),)
        try:
            return super().latest(schema, subject)
        finally:
            self.tap.receipts_count_as = RECEIPTS


class Observer:
    def __init__(self, space: Space, detail: int) -> None:
        self.space, self.detail = space, detail
        self.sites: list[Seen] = []
        self.own_sites = 0  # Those before this one came before the last intervention.
        self.steps: list[Step] = []
        self.whole = True  # Whether `steps` has every call, each with its actions and prints.
        self.prints: dict[str, dict[str, str] | None] = {}
        self.bodies: dict[int, tuple[str, Any]] = {}
        self._contexts: dict[str, _TappedContext] = {}
        self._step: Step | None = None
        self._traced: set[int] = set()
        self._parts = self._lines = self._traced_steps = 0

    def drive(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._chooser = kernel.visitor
        kernel.visit(self._visit)
        if self.detail >= CALLS:
            kernel.watcher = self._watch
            self.whole = not any(isinstance(node.role, Hosted) for node in kernel.nodes.values())
            if self.whole:
                forked = kernel.plan is self.space.plan
                self._stirred = (self.space.outside if forked else Outside(kernel.plan)).watcher()

    def text(self, body: Any) -> str:
        return body_print(body, self.bodies)

    def _visit(self, site: Site, hit: Intervention | None) -> Intervention | None:
        if self._chooser is not None:
            hit = self._chooser(site, hit)
        if hit is not None:
            self.own_sites = len(self.sites)
        elif faults := self.space.covering(site):
            self.sites.append(Seen(site, faults, self._step, len(self.kernel.log)))
        return hit

    def _watch(self, node: Node, handler: Callable[..., None] | None) -> Callable[..., None] | None:
        kernel = self.kernel
        traced = self.detail == STORY and self._traced_steps < MAX_TRACED_STEPS
        if traced and not self.sites and len(self.steps) >= MAX_TRACED_PREFIX:
            traced = kernel.now >= self.space.first_timed_tick
        self.whole &= len(self.steps) < MAX_WATCHED_STEPS
        if kernel.cause < 0 or not (traced or self.whole):
            self.prints.pop(node.name, None)
            return handler
        step = Step(node.name, kernel.now, kernel.cause)
        self.steps.append(step)
        if self.sites and (seen := self.sites[-1]).position == step.first and seen.step is None:
            seen.step = step
        if traced:
            step.lines = set()
            self._traced_steps += 1
        return partial(self._call, node, step, handler)

    def _call(
        self, node: Node, step: Step, handler: Callable[..., None] | None, ctx: Context, *rest: Any
    ) -> None:
        if not isinstance(node.role, Hosted):  # Which keeps the ctx that it was first given.
            if node.name not in self._contexts:
                self._contexts[node.name] = _TappedContext(node)
            ctx = tapped = self._contexts[node.name]
            tapped.tap.step = step
        before = None
        if step.lines is not None:
            before = self.prints[node.name] if node.name in self.prints else self._print(node)
        previous, self._step = sys.gettrace(), step
        try:
            if handler is not None:
                if step.lines is not None and self._lines < MAX_TRACED_LINES:
                    self._traced = step.lines
                    sys.settrace(self._trace_call)
                handler(ctx, *rest)
        except BaseException:
            self.whole = False
            raise
        finally:
            if step.lines is not None:
                sys.settrace(previous)
            self._step, step.end = None, len(self.kernel.log)
        self.whole = self.whole and not self._stirred()
        step.before = before
        step.prints = after = self._print(node)
        if before is not None and after is not None:
            step.changed = frozenset(name for name, _ in before.items() ^ after.items())
            if any(action[0] == "disk" for action in step.actions):
                step.changed |= {"disk"}

    def _print(self, node: Node) -> dict[str, str] | None:
        prints = None
        if self._parts < MAX_WATCHED_PARTS and self.prints.get(node.name, True) is not None:
            try:
                prints, work = role_prints(node)
                self._parts += work
            except Opaque:
                pass
        self.whole &= prints is not None
        self.prints[node.name] = prints
        return prints

    def _trace_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if code.co_filename == "<string>":  # Such as a dataclass's, made anew for each world.
            return None
        if id(code) not in _codes:
            _codes[id(code)] = (code, is_user_file(code.co_filename))
        return self._trace_line if _codes[id(code)][1] else None

    def _trace_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        self._lines += 1
        if self._lines >= MAX_TRACED_LINES:
            sys.settrace(None)
            return None
        self._traced.add(id(frame.f_code) << _LINE_BITS | (frame.f_lineno or 0))
        return self._trace_line
