"""How much each act of a profile bears on what the invariants read.

Lineage runs back from those reads: through the message or timer that caused an act, and through
the attributes that it consulted and an earlier act changed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from worldline.memory.fingerprint import WHOLE
from worldline.search.guided.profile import ANY_RECEIPT, Act, Profile

FLOOR = 0.02
MATTERS = 0.2  # An act with less weight than this is background.


def _with_receipts(profile: Profile) -> Sequence[Act]:
    """Where a role's receipts are read, each arrival changes them as it would an attribute."""
    read = {(act.role, name) for act in profile.acts for name in act.recalls}
    read.update(pair for pair in profile.inspected if pair[1] == ANY_RECEIPT)
    if not read:
        return profile.acts
    acts = []
    for act in profile.acts:
        names = [n for n in (act.schema, ANY_RECEIPT) if n and act.schema and (act.role, n) in read]
        keyed = names if act.subject is not None else ()
        acts.append(act._replace(changed=(*act.changed, *names), keyed=(*act.keyed, *keyed)))
    return acts


def _surprises(profile: Profile, parent: Profile) -> set[int]:
    """The acts that went a way, or made a decision, that their role did not in the parent."""

    def ways(act: Act) -> list[tuple[str, int]]:
        decided = [(act.role, text) for kind, _, text in act.outputs if kind == "decide"]
        return [(act.role, act.path), *decided]

    usual = {way for act in parent.acts for way in ways(act)}
    seen: Counter[tuple[str, int]] = Counter()
    found = set()
    for at, act in enumerate(profile.acts):
        for way in ways(act) if act.tick >= profile.since else ():
            if way not in usual and seen[act.role, act.path] < 3:
                seen[act.role, act.path] += 1
                found.add(at)
    return found


class Lineage:
    """Acts are known here by their place in the profile."""

    def __init__(self, profile: Profile, parent: Profile | None = None) -> None:
        """What it did otherwise than its `parent` matters too."""
        self.profile, self.acts = profile, _with_receipts(profile)
        self.paths = {path.name: path for path in profile.paths}
        self.index = {act.first: at for at, act in enumerate(self.acts)}
        self.parent = [self.index.get(act.parent, -1) for act in self.acts]
        self.deciding = [
            any(kind == "decide" and name in profile.judged for kind, name, _ in act.outputs)
            for act in self.acts
        ]
        self.weight = [0.0] * len(self.acts)
        self.wanted: dict[str, dict[str, float]] = defaultdict(dict)
        self.keyed = {(act.role, name) for act in self.acts for name in act.keyed}
        self.reads: list[frozenset[str]] = []
        self.inputs: list[list[int]] = []  # The acts that last wrote what each one read.
        self.support: list[int] = []  # A bit for each act in its causal past, and for itself.
        self.origin: list[int] = []  # The act that began its chain of messages.
        self.answers: dict[int, int] = {}  # An act that learns of an effect: the effect.
        self._connect()
        self._backward(() if parent is None else _surprises(profile, parent))
        self._forward()

    def _connect(self) -> None:
        written: dict[str, set[str]] = defaultdict(set)
        for act in self.acts:
            written[act.role].update(act.changed, self.paths[act.path].stores)
        known: dict[Any, frozenset[str]] = {}
        cells: dict[Any, tuple[int, int]] = {}  # The last writer, and its support.
        for at, act in enumerate(self.acts):
            role, path, parent = act.role, self.paths[act.path], self.parent[at]
            reads = known.get(key := (role, act.path, act.changed, act.recalls))
            if reads is None:
                names = {*path.consults, *(n for n in path.loads if n not in act.changed)}
                names.update(act.recalls)
                whole = {WHOLE} if WHOLE in act.changed else ()
                reads = known[key] = frozenset((names & written[role]).union(whole))
            support, inputs = 1 << at | (self.support[parent] if parent >= 0 else 0), []
            for name in sorted(reads):
                if cell := cells.get(self._cell(act, name)):
                    inputs.append(cell[0])
                    support |= cell[1]
            for name in (*act.changed, *(n for n in path.stores if n not in act.changed)):
                cell_name = self._cell(act, name)
                kept = cells[cell_name][1] if name in path.loads and cell_name in cells else 0
                cells[cell_name] = cells[role, name, None] = (at, support | kept)
            self.reads.append(reads)
            self.inputs.append(inputs)
            self.support.append(support)
            self.origin.append(self.origin[parent] if parent >= 0 and act.kind == "receive" else at)

    def _cell(self, act: Act, name: str) -> Any:
        """A container that is looked up by subject holds each subject apart."""
        return act.role, name, act.subject if (act.role, name) in self.keyed else None

    def _backward(self, surprises: Collection[int]) -> None:
        weight, wanted = self.weight, self.wanted
        for role, name in self.profile.inspected:
            wanted[role][name] = 0.9
        aimless = not (self.profile.inspected or any(self.deciding))
        topics: set[tuple[str, Any]] = set()
        for at in range(len(self.acts) - 1, -1, -1):
            act = self.acts[at]
            wants, path = wanted[act.role], self.paths[act.path]
            value = 1.0 if self.deciding[at] else max(weight[at], 0.8 if at in surprises else 0.0)
            if aimless and any(output[0] == "cancel" for output in act.outputs):
                value = max(value, 0.8)  # What it calls off may be what invariants look for.
            if wants:
                # Where a role's state cannot be seen, a shared subject is the best clue.
                known = WHOLE not in act.changed or (act.role, act.subject) in topics
                share = 0.92 if known else 0.4
                for name in (*act.changed, WHOLE) if act.changed else ():
                    value = max(value, share * wants.get(name, 0.0))
                for name in path.stores:  # The same value, this time.
                    value = max(value, 0.7 * wants.get(name, 0.0))
            weight[at] = value
            if value > 0.5 and act.subject is not None:
                topics.add((act.role, act.subject))
            if (parent := self.parent[at]) >= 0:
                weight[parent] = max(weight[parent], 0.95 * value)
            if path.may_decide:  # If it decided nothing, what it read may have held it back.
                value = max(value, 0.8 if aimless else 0.3)
            for name in self.reads[at]:
                if value > wants.get(name, 0.0):
                    wants[name] = value

    def _forward(self) -> None:
        """Replies to an act that matters matter too: losing one starts a retry or a fallback."""
        weight = self.weight
        effects: dict[int, int] = {}
        by_schema: dict[str | None, float] = {}
        for at, act in enumerate(self.acts):
            value, parent = weight[at], self.parent[at]
            cancels = any(output[0] == "cancel" for output in act.outputs)
            active = bool(act.outputs) or any(n in self.wanted[act.role] for n in act.changed)
            if act.kind == "receive" and parent >= 0:
                share = 0.97 if cancels or self._replies(at) else 0.6 if active else 0.15
                started = self.acts[parent].kind == "start"
                value = max(value, share * weight[parent] * (0.3 if started else 1))
                if parent in effects and not self.deciding[at]:
                    effects[at] = self.answers[at] = effects[parent]
            if self.deciding[at] or any(output[0] == "disk" for output in act.outputs):
                effects[at] = at
            weight[at] = max(value, 0.3 if cancels else 0.08 if active else FLOOR)
            by_schema[act.schema] = max(by_schema.get(act.schema, 0.0), value)
        for at, act in enumerate(self.acts):  # What matters to one role may matter to its peer.
            if act.schema is not None:
                weight[at] = max(weight[at], (0.6 if act.changed else 0.2) * by_schema[act.schema])

    def _replies(self, at: int) -> bool:
        """Whether it passes a message on."""
        return any(output[0] == "send" for output in self.acts[at].outputs)

    def chain(self, at: int) -> list[int]:
        """The receipts that led to an act, nearest first."""
        found: list[int] = []
        while at >= 0 and self.acts[at].kind == "receive" and len(found) < 12:
            found.append(at)
            at = self.parent[at]
        return found
