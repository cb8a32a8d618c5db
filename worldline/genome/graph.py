"""The causal graph of one run: what answers what, what is background, and what bears on a check.

Nothing here reads a name or the size of a time, so renaming and rescaling change nothing.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from worldline.api.world import is_process
from worldline.kernel.frames import frame_of
from worldline.model import events
from worldline.model.segments import Datagram, Segment
from worldline.model.values import is_of, subject_of
from worldline.run.run import Run
from worldline.run.steps import Step, Steps, schema_of

MAX_TIMERS = 2  # An answer may wait for this many timers in a row. After that it is news.

Stream = tuple[str, str, str]  # A sender, a recipient and a schema.


class Reads(NamedTuple):
    """What invariants look at: decisions by schema, where None is any; and roles' states."""

    schemas: frozenset[str | None]
    roles: frozenset[str]

    @staticmethod
    def of(focus: Collection[tuple[str, str | None]]) -> Reads:
        schemas = frozenset(name for kind, name in focus if kind == "decide")
        kinds = ("state",) if schemas else ("state", "receipts")
        return Reads(schemas, frozenset(str(name) for kind, name in focus if kind in kinds))

    def takes(self, decision: Any) -> bool:
        return None in self.schemas or is_of(decision, self.schemas)  # type: ignore[arg-type]


class Graph:
    def __init__(self, run: Run, reads: Reads, baseline: Graph | None = None) -> None:
        self.run, self.reads, self.baseline = run, reads, baseline
        self.log, self.steps = list(run.log), Steps(run)
        roles = run.plan.roles.items()
        self.kinds = {name: name if is_process(r) else type(r).__name__ for name, r in roles}
        self.inputs = [
            step
            for step in self.steps.all
            if step.record.kind in events.STEPS and not self.steps.is_aside(step.record)
        ]
        self.sends = [
            position
            for position, record in enumerate(self.log)
            if record.kind == "send" and not self.steps.is_aside(record)
        ]
        self.arrival: dict[int, int] = {}  # For each send, its first receipt.
        for step in self.inputs:
            if step.record.kind == "receive":
                self.arrival.setdefault(step.record.cause, step.position)

    def stream(self, position: int) -> Stream:
        record = self.log[position]
        ends = (record.role, record.peer) if record.kind == "send" else (record.peer, record.role)
        frame = frame_of(record.body)
        return *ends, f"{frame.schema} {frame.subject}" if frame else schema_of(record)

    def about(self, position: int) -> Any:
        """Its subject. That of a statement or a command is the first table or key that it uses."""
        record = self.log[position]
        if record.kind in events.STEPS and record.body is None:
            return self.steps.of[position].subject
        if (frame := frame_of(record.body)) is not None:
            return next(iter((*frame.writes, *frame.reads)), None)
        return None if isinstance(record.body, Segment | Datagram) else subject_of(record.body)

    def chain(self, position: int) -> Iterator[int]:
        """The direct causes of an event, nearest first."""
        while (position := self.log[position].cause) >= 0:
            yield position

    @cached_property
    def said(self) -> set[tuple[Stream, Any]]:
        return {(self.stream(send), self.log[send].body) for send in self.sends}

    @cached_property
    def alarms(self) -> set[tuple[str, str]]:
        """Each role with the name of each of its timers that fired."""
        return {(record.role, record.detail) for record in self.log if record.kind == "timer"}

    # Requests and answers

    @cached_property
    def asked(self) -> dict[int, int]:
        """For each answer, the recipient's own request from which a chain of causes leads to it."""
        found: dict[int, int] = {}
        sends, heard = set(self.sends), [({}, 0)] * len(self.log)  # type: ignore[var-annotated]
        for position, (kind, _, role, peer, _, cause, _) in enumerate(self.log):
            askers, timers = heard[cause] if cause >= 0 else ({}, 0)
            if kind == "timer":
                askers, timers = askers if timers < MAX_TIMERS else {}, timers + 1
            elif position in sends:
                if peer in askers and askers[peer] not in found:
                    found[position] = askers[peer]
                askers, timers = askers | {role: position}, 0
            heard[position] = askers, timers
        return found

    @cached_property
    def answers(self) -> dict[int, list[int]]:
        found = defaultdict(list)
        for answer, request in self.asked.items():
            found[request].append(answer)
        return dict(found)

    # Background traffic

    @cached_property
    def _recurring(self) -> list[bool]:
        """Whether each event follows from a timer that had fired before."""
        found, fired = [False] * len(self.log), set()
        for position, (kind, _, role, _, _, cause, name) in enumerate(self.log):
            if kind == "timer":
                found[position] = (role, name) in fired
                fired.add((role, name))
            elif cause >= 0:
                found[position] = found[cause]
        return found

    @cached_property
    def periodic(self) -> set[Stream]:
        """The streams that, in the baseline, mostly follow from timers that keep firing."""
        if self.baseline is not None:
            return self.baseline.periodic
        every = Counter(map(self.stream, self.sends))
        again = Counter(self.stream(send) for send in self.sends if self._recurring[send])
        return {stream for stream, count in again.items() if 2 <= count >= every[stream] / 2}

    @cached_property
    def effects(self) -> list[int]:
        """The decisions, the writes to servers and the steps that invariants can see."""
        reads, log = self.reads, self.log
        found = [n for n in self.run.decided if reads.takes(log[n].body)]
        for role in reads.roles:
            own = [s.position for s in self.inputs if s.record.role == role and s.record.body]
            if role in self.steps.servers:
                found += [n for n in own if events.is_effect(log[n])]
            else:
                found += [n for n in own if self.stream(n) not in self.periodic] or own
        if not (reads.schemas or reads.roles):
            found = [n for n, record in enumerate(log) if events.is_effect(record)] or [
                n for n in self.arrival.values() if self.stream(n) not in self.periodic
            ]
        return sorted(found)

    @cached_property
    def triggering(self) -> set[int]:
        """The effects, and their direct causes."""
        found: set[int] = set()
        for position in self.effects:
            while position >= 0 and position not in found:
                found.add(position)
                position = self.log[position].cause
        return found

    @cached_property
    def background(self) -> set[Stream]:
        """The periodic streams of which no message leads straight to an effect."""
        leading = {self.stream(send) for send in self.sends if send in self.triggering}
        leading.update(self.stream(s) for s, ask in self.asked.items() if ask in self.triggering)
        return (self.baseline.background if self.baseline else self.periodic) - leading

    def is_background(self, step: Step) -> bool:
        if step.position in self.triggering:
            return False
        if step.record.kind == "receive":
            return self.stream(step.position) in self.background
        said = self.steps.said(step)
        only_routine = all(self.stream(n) in self.background for n in said)
        return only_routine and (bool(said) or self._recurring[step.position])

    @cached_property
    def foreground(self) -> list[Step]:
        return [step for step in self.inputs if not self.is_background(step)]

    # Lineage

    def past(self, ends: Iterable[int]) -> set[int]:
        """Events with their causes, and the earlier steps of each role on the same subjects."""
        found, foreground = set(ends), {step.position for step in self.foreground}
        subjects: dict[str, set[Any]] = defaultdict(set)
        for position in range(max(found, default=-1), -1, -1):
            record = self.log[position]
            if position in foreground:
                wanted, about = subjects[record.role], self.about(position)
                if position in found:
                    wanted.add(about)
                elif wanted and (about is None or about in wanted or None in wanted):
                    found.add(position)
            elif position in found and record.kind in ("decide", "send"):
                subjects[record.role].update({self.about(position)} - {None})
            if position in found and record.cause >= 0:
                found.add(record.cause)
        return found

    @cached_property
    def supporting(self) -> set[int]:
        return self.past(self.effects)

    @cached_property
    def behind(self) -> list[int]:
        """By how many ticks faults have put each event off, along its chain of causes."""
        found, log = [0] * len(self.log), self.log
        lost: dict[Any, int] = {}  # The tick of each message that has yet to get through.
        for position, record in enumerate(log):
            if record.cause < 0 or record.kind == "fault":
                continue
            cause, late = log[record.cause], 0
            if record.kind == "receive":
                late = record.tick - cause.tick
                late -= self.run.plan.latency.get((record.peer, record.role), 1) * bool(record.peer)
            elif record.kind == "timer":
                late = record.tick - cause.detail.due
            elif cause.kind in events.STEPS:
                late = record.tick - cause.tick
            found[position] = found[record.cause] + max(late, 0)
            if record.kind == "send" and self.baseline and not self.steps.processes:
                key = (self.stream(position), record.body)
                since = lost.setdefault(key, record.tick)
                if position in self.arrival and lost.pop(key) < record.tick:
                    is_routine = key[0] in self.baseline.periodic
                    found[position] = max(found[position], (record.tick - since) * (not is_routine))
        return found


def may_be_same(subject: Any, other: Any) -> bool:
    return subject is None or other is None or bool(subject == other)
