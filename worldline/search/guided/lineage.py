"""Weigh each call of a profile by how much it affects what the invariants read.

Lineage runs back from those reads: through the message or timer that caused a call, and through the
attributes that it consulted and an earlier call changed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from worldline.memory.fingerprint import WHOLE
from worldline.search.guided.profile import ANY_RECEIPT, Call, Profile

FLOOR = 0.02
MATTERS = 0.2  # A call with less weight than this is background.


def _with_receipts(profile: Profile) -> Sequence[Call]:
    """Treat each arrival as a change to an attribute, for a role whose receipts are read."""
    read = {(call.role, name) for call in profile.calls for name in call.recalls}
    read.update(pair for pair in profile.inspected if pair[1] == ANY_RECEIPT)
    if not read:
        return profile.calls
    calls = []
    for call in profile.calls:
        names = [
            n for n in (call.schema, ANY_RECEIPT) if n and call.schema and (call.role, n) in read
        ]
        keyed = names if call.subject is not None else ()
        calls.append(call._replace(changed=(*call.changed, *names), keyed=(*call.keyed, *keyed)))
    return calls


class Lineage:
    """The weights and dependencies of a profile's calls. A call is named by its index."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self.calls = profile, _with_receipts(profile)
        self.paths = {path.name: path for path in profile.paths}
        self.index = {call.first: at for at, call in enumerate(self.calls)}
        self.parent = [self.index.get(call.parent, -1) for call in self.calls]
        self.deciding = [
            any(kind == "decide" and name in profile.judged for kind, name, _ in call.outputs)
            for call in self.calls
        ]
        self.weight = [0.0] * len(self.calls)
        self.wanted: dict[str, dict[str, float]] = defaultdict(dict)
        self.keyed = {(call.role, name) for call in self.calls for name in call.keyed}
        self.reads: list[frozenset[str]] = []
        self.inputs: list[list[int]] = []  # The calls that last wrote what each one read.
        self.support: list[int] = []  # A bit for each call in its causal past, and for itself.
        self.origin: list[int] = []  # The call that began its chain of messages.
        # Maps a call that learns of an effect to the call that had the effect.
        self.answers: dict[int, int] = {}
        self._connect()
        self._backward()
        self._forward()

    def _connect(self) -> None:
        written: dict[str, set[str]] = defaultdict(set)
        for call in self.calls:
            written[call.role].update(call.changed, self.paths[call.path].stores)
        known: dict[Any, frozenset[str]] = {}
        cells: dict[Any, tuple[int, int]] = {}  # The last writer, and its support.
        for at, call in enumerate(self.calls):
            role, path, parent = call.role, self.paths[call.path], self.parent[at]
            reads = known.get(key := (role, call.path, call.changed, call.recalls))
            if reads is None:
                names = {*path.consults, *(n for n in path.loads if n not in call.changed)}
                names.update(call.recalls)
                whole = {WHOLE} if WHOLE in call.changed else ()
                reads = known[key] = frozenset((names & written[role]).union(whole))
            support, inputs = 1 << at | (self.support[parent] if parent >= 0 else 0), []
            for name in sorted(reads):
                if cell := cells.get(self._cell(call, name)):
                    inputs.append(cell[0])
                    support |= cell[1]
            for name in (*call.changed, *(n for n in path.stores if n not in call.changed)):
                cell_name = self._cell(call, name)
                kept = cells[cell_name][1] if name in path.loads and cell_name in cells else 0
                cells[cell_name] = cells[role, name, None] = (at, support | kept)
            self.reads.append(reads)
            self.inputs.append(inputs)
            self.support.append(support)
            self.origin.append(
                self.origin[parent] if parent >= 0 and call.kind == "receive" else at
            )

    def _cell(self, call: Call, name: str) -> Any:
        """Name the state that a call used. A container keyed by subject has a cell for each."""
        return call.role, name, call.subject if (call.role, name) in self.keyed else None

    def _backward(self) -> None:
        """Pass weight back from what the invariants read to the calls that led to it."""
        weight, wanted = self.weight, self.wanted
        for role, name in self.profile.inspected:
            wanted[role][name] = 0.9
        reads_unknown = not (self.profile.inspected or any(self.deciding))
        topics: set[tuple[str, Any]] = set()
        for at in range(len(self.calls) - 1, -1, -1):
            call = self.calls[at]
            wants, path = wanted[call.role], self.paths[call.path]
            value = 1.0 if self.deciding[at] else weight[at]
            if reads_unknown and any(output[0] == "cancel" for output in call.outputs):
                # The timer that it cancels may be what invariants look for.
                value = max(value, 0.8)
            if wants:
                # Where a role's state cannot be seen, a shared subject is the best clue.
                known = WHOLE not in call.changed or (call.role, call.subject) in topics
                share = 0.92 if known else 0.4
                for name in (*call.changed, WHOLE) if call.changed else ():
                    value = max(value, share * wants.get(name, 0.0))
                # It stored an unchanged value, but might not in another world.
                for name in path.stores:
                    value = max(value, 0.7 * wants.get(name, 0.0))
            weight[at] = value
            if value > 0.5 and call.subject is not None:
                topics.add((call.role, call.subject))
            if (parent := self.parent[at]) >= 0:
                weight[parent] = max(weight[parent], 0.95 * value)
            if path.may_decide:  # Even with no decision, what it read may be why it made none.
                value = max(value, 0.8 if reads_unknown else 0.3)
            for name in self.reads[at]:
                if value > wants.get(name, 0.0):
                    wants[name] = value

    def _forward(self) -> None:
        """Pass weight on to replies, since losing one starts a retry or a fallback."""
        weight = self.weight
        effects: dict[int, int] = {}
        by_schema: dict[str | None, float] = {}
        for at, call in enumerate(self.calls):
            value, parent = weight[at], self.parent[at]
            cancels = any(output[0] == "cancel" for output in call.outputs)
            active = bool(call.outputs) or any(n in self.wanted[call.role] for n in call.changed)
            if call.kind == "receive" and parent >= 0:
                share = 0.97 if cancels or self._sends(at) else 0.6 if active else 0.15
                started = self.calls[parent].kind == "start"
                value = max(value, share * weight[parent] * (0.3 if started else 1))
                if parent in effects and not self.deciding[at]:
                    effects[at] = self.answers[at] = effects[parent]
            if self.deciding[at] or any(output[0] == "disk" for output in call.outputs):
                effects[at] = at
            weight[at] = max(value, 0.3 if cancels else 0.08 if active else FLOOR)
            by_schema[call.schema] = max(by_schema.get(call.schema, 0.0), value)
        # A schema that matters to one role may matter to the others too.
        for at, call in enumerate(self.calls):
            if call.schema is not None:
                weight[at] = max(
                    weight[at], (0.6 if call.changed else 0.2) * by_schema[call.schema]
                )

    def _sends(self, at: int) -> bool:
        """Whether a call sends a message."""
        return any(output[0] == "send" for output in self.calls[at].outputs)

    def chain(self, at: int) -> list[int]:
        """List the receipts that led to a call, nearest first."""
        found: list[int] = []
        while at >= 0 and self.calls[at].kind == "receive" and len(found) < 12:
            found.append(at)
            at = self.parent[at]
        return found
