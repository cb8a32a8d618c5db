"""How much each step of a run bears on what the invariants read.

Lineage runs back from those reads: through the message or timer that caused a step, and through
the attributes that a step read and an earlier one changed. It only orders the search.
"""

from __future__ import annotations

import dis
import functools
import zlib
from collections import defaultdict
from types import CodeType
from typing import Any, NamedTuple

from worldline.model import events
from worldline.run import Run
from worldline.search.observer import Line, Observer, Step
from worldline.sim.fingerprint import WHOLE
from worldline.sim.sharing import names_in

FLOOR = 0.02


class Path(NamedTuple):
    """The lines that a step ran, and the kinds of thing that it did."""

    name: int
    reads: frozenset[str]
    stores: frozenset[str]
    may_decide: bool
    kinds: set[str]


@functools.lru_cache(maxsize=4096)
def _path(lines: frozenset[Line], shape: tuple[Any, ...]) -> Path:
    touched: dict[bool, set[str]] = {False: set(), True: set()}
    for code, line in lines:
        for stores, name in _attributes_by_line(code).get(line, ()):
            touched[stores].add(name)
    places = sorted((code.co_qualname, line - code.co_firstlineno) for code, line in lines if line)
    may_decide = any("decide" in code.co_names for code, _ in lines)
    identity = stable_hash((places, sorted(set(shape))))
    return Path(
        identity,
        frozenset(touched[False]),
        frozenset(touched[True]),
        may_decide,
        {kind for kind, _ in shape},
    )


@functools.lru_cache(maxsize=4096)
def _attributes_by_line(code: CodeType) -> dict[int, set[tuple[bool, str]]]:
    found: dict[int, set[tuple[bool, str]]] = defaultdict(set)
    for op in dis.get_instructions(code):
        if op.opname in ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR") and op.positions:
            found[op.positions.lineno or 0].add((op.opname == "STORE_ATTR", op.argval))
    return found


def stable_hash(value: Any) -> int:
    return zlib.crc32(ascii(value).encode())


class Lineage:
    def __init__(self, run: Run, observer: Observer) -> None:
        self.run, self.log = run, run.log
        self.steps = [step for step in observer.steps if step.lines is not None]
        # Each of these is keyed by the position of a step's first record.
        self.weight: dict[int, float] = {}
        self.path: dict[int, Path] = {}
        self.goal: dict[int, int] = {}  # The deciding step that it most supports, or -1.
        self.confirming: set[int] = set()  # It learns of an effect that has already happened.
        self._deciding: set[int] = set()
        self._parent: dict[int, Step] = {}
        self.wanted: dict[str | None, dict[str, float]] = defaultdict(dict)
        self._schemas = {name for kind, name in run.trace.focus if kind == "decide"}
        self._index()
        self._backward()
        self._forward()

    def _index(self) -> None:
        log = self.log
        owner: dict[int, Step] = {}
        for step in self.steps:
            shape = []
            for index in range(step.first, step.end):
                kind, _, _, _, body, cause, _ = log[index]
                owner[index] = step
                if kind in events.STEPS:
                    if cause < step.first and cause in owner:
                        self._parent.setdefault(step.first, owner[cause])
                elif kind == "decide" and self.is_read(body):
                    self._deciding.add(step.first)
                elif kind in ("fault", "truth"):
                    continue
                shape.append((kind, type(body).__name__))
            self.path[step.first] = _path(frozenset(step.lines or ()), tuple(shape))

    def _backward(self) -> None:
        weight, wanted = self.weight, self.wanted
        named = frozenset().union(*(names_in(i.check) for i in self.run.plan.invariants))
        for kind, role in self.run.trace.focus:
            if kind == "state" and role is not None:
                own = getattr(self.run.kernel.nodes[role].role, "__dict__", {})
                wanted[role] = dict.fromkeys(
                    [n for n in (*own, "disk") if n in named] or [WHOLE], 0.9
                )
        goals: dict[tuple[str | None, str], int] = {}  # Whose sake each attribute is wanted for.
        for step in reversed(self.steps):
            first, role, path = step.first, step.role, self.path[step.first]
            wants = wanted[role]
            best = (
                (1.0, first)
                if first in self._deciding
                else (weight.get(first, 0.0), self.goal.get(first, -1))
            )
            if WHOLE in step.changed:
                flows = [(0.5, name) for name in wants]
            else:
                flows = [(0.85, name) for name in ((*step.changed, WHOLE) if step.changed else ())]
                flows += [(0.7, name) for name in path.stores]  # The same value, this time.
            for share, name in flows:
                if name in wants:
                    best = max(best, (share * wants[name], goals.get((role, name), -1)))
            value, goal = weight[first], self.goal[first] = best
            if first in self._parent and 0.95 * value > weight.get(
                parent := self._parent[first].first, 0.0
            ):
                weight[parent], self.goal[parent] = 0.95 * value, goal
            reads = path.reads
            if value < 0.3 and path.may_decide:
                # It decided nothing, but might have: what it only looked at holds it back.
                value, reads = 0.3, reads - step.changed
            for name in reads if step.lines else (WHOLE,):
                if value > wants.get(name, 0.0):
                    wants[name], goals[role, name] = value, goal

    def _forward(self) -> None:
        """Replies to a step that matters matter too: losing one starts a retry or a fallback."""
        log, weight = self.log, self.weight
        effects: set[int] = set()
        by_schema: dict[type, float] = {}
        for step in self.steps:
            first, kinds = step.first, self.path[step.first].kinds
            value, parent = weight[first], self._parent.get(first)
            active = bool(step.changed) or len(kinds) > 1
            if "receive" in kinds and parent is not None:
                share = 0.97 if "cancel" in kinds else 0.6 if active else 0.15
                value = max(
                    value,
                    share * weight[parent.first] * (0.3 if log[parent.first][0] == "start" else 1),
                )
                if parent.first in effects and "decide" not in kinds:
                    effects.add(first)
                    if "cancel" in kinds:
                        self.confirming.add(first)
            if first in self._deciding or "disk" in kinds:
                effects.add(first)
            weight[first] = max(value, 0.3 if "cancel" in kinds else 0.08 if active else FLOOR)
            if log[first][0] == "receive":
                schema = type(log[first][4])
                by_schema[schema] = max(by_schema.get(schema, 0.0), value)
        for step in self.steps:  # What matters to one role may matter to its peer.
            if log[step.first][0] == "receive":
                share = 0.6 if step.changed else 0.2
                weight[step.first] = max(
                    weight[step.first], share * by_schema[type(log[step.first][4])]
                )

    def of(self, step: Step | None) -> float:
        return 0.2 if step is None else self.weight.get(step.first, FLOOR)

    def is_read(self, decision: Any) -> bool:
        schemas = self._schemas
        return None in schemas or any(cls.__name__ in schemas for cls in type(decision).__mro__)
