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
from typing import Any

from worldline.model import events
from worldline.runner import Run
from worldline.search.observer import Observer, Step
from worldline.sim.fingerprint import WHOLE
from worldline.sim.sharing import names_in

FLOOR = 0.03


@functools.lru_cache(maxsize=4096)
def _attributes_by_line(code: CodeType) -> dict[int, frozenset[str]]:
    found: dict[int, set[str]] = defaultdict(set)
    for op in dis.get_instructions(code):
        if op.opname in ("LOAD_ATTR", "LOAD_METHOD") and op.positions and op.positions.lineno:
            found[op.positions.lineno].add(op.argval)
    return {line: frozenset(names) for line, names in found.items()}


def stable_hash(value: Any) -> int:
    return zlib.crc32(ascii(value).encode())


class Lineage:
    def __init__(self, run: Run, observer: Observer) -> None:
        self.run, self.log = run, run.log
        self.steps = [step for step in observer.steps if step.end > step.first]
        self.weight: dict[int, float] = {}  # By the position of a step's first record.
        self.path: dict[int, int] = {}  # Which code it ran, and what kinds of thing it did.
        self.deciding: set[int] = set()
        self._read: dict[int, frozenset[str]] = {}
        self._parent: dict[int, int] = {}
        self.wanted: dict[str | None, dict[str, float]] = defaultdict(dict)
        self._schemas = {name for kind, name in run.trace.focus if kind == "decide"}
        self._index()
        self._backward()
        self._forward()

    def _index(self) -> None:
        log, owner = self.log, {}
        paths: dict[Any, tuple[int, frozenset[str]]] = {}
        for step in self.steps:
            shape = []
            for index in range(step.first, step.end):
                kind, _, _, _, body, cause, _ = log[index]
                owner[index] = step.first
                if kind in events.STEPS and cause in owner and owner[cause] != step.first:
                    self._parent.setdefault(step.first, owner[cause])
                if kind == "decide" and self.is_read(body):
                    self.deciding.add(step.first)
                if kind not in ("fault", "truth"):
                    shape.append((kind, type(body).__name__))
            key = (frozenset(step.lines), tuple(shape))
            if key not in paths:
                lines = sorted((c.co_qualname, n - c.co_firstlineno) for c, n in step.lines if n)
                read = (_attributes_by_line(code).get(line, ()) for code, line in step.lines)
                paths[key] = (stable_hash((lines, sorted(set(shape)))), frozenset().union(*read))
            self.path[step.first], self._read[step.first] = paths[key]

    def _backward(self) -> None:
        weight, wanted = self.weight, self.wanted
        named = frozenset().union(*(names_in(i.check) for i in self.run.plan.invariants))
        for kind, role in self.run.trace.focus:
            if kind == "state" and role is not None:
                own = getattr(self.run.kernel.nodes[role].role, "__dict__", {})
                wanted[role] = dict.fromkeys(
                    [n for n in (*own, "disk") if n in named] or [WHOLE], 0.9
                )
        for step in reversed(self.steps):
            first, wants = step.first, wanted[step.role]
            value = 1.0 if first in self.deciding else weight.get(first, 0.0)
            if step.changed and wants:
                if WHOLE in step.changed:
                    value = max(value, 0.5 * max(wants.values()))
                else:
                    flows = max(wants.get(name, 0.0) for name in (*step.changed, WHOLE))
                    value = max(value, 0.8 * flows)
            weight[first] = value
            if first in self._parent:
                parent = self._parent[first]
                weight[parent] = max(weight.get(parent, 0.0), 0.95 * value)
            read = self._read[first]
            if value < 0.3 and any("decide" in code.co_names for code, _ in step.lines):
                # It decided nothing, but might have: what it only looked at holds it back.
                value, read = 0.3, read - step.changed
            for name in read if step.lines else (WHOLE,):
                if value > wants.get(name, 0.0):
                    wants[name] = value

    def _forward(self) -> None:
        """Replies to a step that matters matter too: losing one starts a retry or a fallback."""
        log, weight = self.log, self.weight
        for step in self.steps:
            first = step.first
            kinds = {record[0] for record in log[first : step.end]}
            value = weight[first]
            if "receive" in kinds and first in self._parent:
                active = step.changed or len(kinds) > 1
                share = 0.9 if "cancel" in kinds else 0.6 if active else 0.15
                parent = self._parent[first]
                value = max(
                    value, share * weight[parent] * (0.3 if log[parent][0] == "start" else 1)
                )
            floor = 0.3 if "cancel" in kinds else 0.1 if step.changed or len(kinds) > 1 else FLOOR
            weight[first] = max(value, floor)

    def of(self, step: Step | None) -> float:
        return 0.2 if step is None else self.weight.get(step.first, FLOOR)

    def is_read(self, decision: Any) -> bool:
        schemas = self._schemas
        return None in schemas or any(cls.__name__ in schemas for cls in type(decision).__mro__)
