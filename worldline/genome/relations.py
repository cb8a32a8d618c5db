"""Find the relations that hold for each event. `format.RELATIONS` says what each one means."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import islice

from worldline.causality.graph import direct_causes
from worldline.causality.steps import Step
from worldline.genome.graph import Graph, Stream, may_be_same
from worldline.model.events import Record
from worldline.model.segments import frame_of
from worldline.model.values import Body, field_names

NEIGHBOURS = 16  # How far to look along a chain, or among the receipts of one role.


class Relations:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.log = graph, graph.log
        self.receipts: dict[str, list[int]] = defaultdict(list)
        self.effects: dict[str, list[int]] = defaultdict(list)
        self.streams: dict[Stream, list[int]] = defaultdict(list)
        self.senders: dict[tuple[str, str], set[str]] = defaultdict(set)
        self.first_copy: dict[tuple[Stream, Body], int] = {}
        self.timers: dict[int, set[str]] = defaultdict(set)  # What each step did to its timers.
        self.last_record: dict[str, int] = {}
        for step in graph.foreground:
            if step.record.kind == "receive":
                self.receipts[step.record.role].append(step.position)
        for position in graph.effects:
            self.effects[self.log[position].role].append(position)
        for send in graph.sends:
            sender, to, schema = stream = graph.stream(send)
            self.streams[stream].append(send)
            self.senders[to, schema].add(sender)
            self.first_copy.setdefault((stream, self.log[send].body), send)
        for position, record in enumerate(self.log):
            if record.kind in ("set", "cancel"):
                self.timers[record.cause].add(record.kind)
            elif _is_record(record):
                self.last_record[record.role] = position

    def _acts_on_reply(self, position: int) -> bool:
        role, log = self.log[position].role, self.log
        return any(
            (log[n].kind, log[n].role) == ("receive", role) and log[n].cause in self.graph.asked
            for n in (position, *islice(direct_causes(self.log, position), NEIGHBOURS))
        )

    def _revises(self, earlier: int, later: int) -> bool:
        """Whether a later receipt contradicts an earlier one on the same subject."""
        a, b = self.log[earlier], self.log[later]
        if type(a.body) is type(b.body):
            return bool(_differences(a, b))
        # If the earlier one caused it, it is the next step of a conversation, not a correction.
        return earlier not in islice(direct_causes(self.log, later), 4 * NEIGHBOURS)

    def _on_subject(self, receipt: int) -> tuple[list[int], list[int]]:
        """Return the role's nearby receipts on the same subject: the earlier, and the later."""
        own, about = self.receipts[self.log[receipt].role], self.graph.about(receipt)
        before, after = bisect_left(own, receipt), bisect_right(own, receipt)
        sides = own[max(0, before - 4 * NEIGHBOURS) : before], own[after : after + 4 * NEIGHBOURS]
        earlier, later = ([n for n in side if self.graph.about(n) == about] for side in sides)
        return earlier[-NEIGHBOURS:], later[:NEIGHBOURS]

    def corrections(self, receipt: int) -> list[int]:
        return [later for later in self._on_subject(receipt)[1] if self._revises(receipt, later)]

    def next_effects(self, position: int) -> list[int]:
        """Return the role's next effects that may be on the same subject as an event."""
        own, about = self.effects[self.log[position].role], self.graph.about(position)
        after = own[(at := bisect_left(own, position)) : at + NEIGHBOURS]
        return [n for n in after if may_be_same(about, self.graph.about(n))]

    def _rival_follows(self, receipt: int) -> bool:
        """Whether the role's next such receipt is from a rival, or says something different."""
        own, record = self.receipts[self.log[receipt].role], self.log[receipt]
        schema, about = self.graph.stream(receipt)[2], self.graph.about(receipt)
        after = own[(at := bisect_right(own, receipt)) : at + NEIGHBOURS]
        alike = (
            self.log[n]
            for n in after
            if self.graph.stream(n)[2] == schema and self.graph.about(n) == about
        )
        other = next(alike, None)
        is_single = len(self.senders[record.role, schema]) < 2
        return other is not None and (
            other.body != record.body if is_single else other.peer != record.peer
        )

    def of_message(self, send: int) -> set[str]:
        graph, record = self.graph, self.log[send]
        step = graph.steps.of[send]
        if record.kind == "decide":  # It counts as a message to the invariants.
            return self.of_step(step) & {"triggers_decision", "supports_decision"} | _true(
                acts_on_reply=self._acts_on_reply(send), is_decision=True
            )
        stream, request = graph.stream(send), graph.asked.get(send)
        found = _true(
            retries=self.first_copy[stream, record.body] < send,
            acknowledges=request is not None,
            requests=send in graph.answers,
            acts_on_reply=request is None and self._acts_on_reply(send),
            rivalled=len(self.senders[stream[1:]]) > 1,
            confirms_effect=request in graph.triggering,
            routine=stream in graph.background,
            broadcast=len(self.siblings(send)) > 1,
            first=self.streams[stream][0] == send,
            last=self.streams[stream][-1] == send,
        )
        receipt = graph.arrival.get(send)
        if receipt is None:
            return found
        found |= self.of_step(graph.steps.of[receipt]) - {"acts_on_reply", "answers", "routine"}
        if "routine" in found:
            return found
        before, after = self._on_subject(receipt)
        revised = [earlier for earlier in before if self._revises(earlier, receipt)]
        effects = self.next_effects(receipt)
        return found | _true(
            corrects=revised,
            corrected=self.corrections(receipt),
            changes_status=revised and _changes_status(self.log[revised[-1]], self.log[receipt]),
            last_word=effects and not any(later < effects[0] for later in after),
        )

    def siblings(self, send: int) -> list[int]:
        """Return the sends of the same step with the same schema and subject: a broadcast."""
        graph = self.graph
        same = graph.stream(send)[2], graph.about(send)
        sends = (n for n in graph.steps.said(graph.steps.of[send]) if self.log[n].kind == "send")
        return [n for n in sends if (graph.stream(n)[2], graph.about(n)) == same]

    def of_step(self, step: Step) -> set[str]:
        graph, position, record = self.graph, step.position, step.record
        effects = self.effects[record.role]
        answers = [graph.asked[n] for n in step.outputs if n in graph.asked]
        return _true(
            on_timer=record.kind == "timer",
            acts_on_reply=self._acts_on_reply(position),
            cancels_timer="cancel" in self.timers[position],
            sets_timer="set" in self.timers[position],
            triggers_decision=position in graph.triggering,
            supports_decision=position in graph.supporting,
            before_timed_decision=any(
                graph.steps.of[n].record.kind == "timer" for n in self.next_effects(position)
            ),
            after_effect=(effects and graph.steps.of[effects[0]].position <= position)
            or any(request in graph.triggering for request in answers),
            answers=answers,
            routine=graph.is_background(step),
            rival_follows=record.kind == "receive" and self._rival_follows(position),
        )

    def before_output(self, position: int, is_send: bool) -> set[str]:
        found = self.of_step(self.graph.steps.of[position]) - {"sets_timer", "cancels_timer"}
        return found | _true(mid_handler=True, before_send=is_send)

    def of_output(self, position: int) -> set[str]:
        graph, record = self.graph, self.log[position]
        step = graph.steps.of[position]
        rest = [self.log[n] for n in graph.steps.said(step) if n > position]
        awaits_server = record.peer in graph.steps.servers
        return self.of_step(step) - {"sets_timer", "cancels_timer", "after_effect"} | _true(
            is_decision=record.kind == "decide",
            is_send=record.kind == "send" and not _is_record(record),
            is_record=_is_record(record),
            before_record=not _is_record(record)
            and self.last_record.get(record.role, -1) > position,
            before_send=awaits_server or any(later.kind == "send" for later in rest),
            mid_handler=awaits_server or rest,
            after_effect=any(n <= position for n in self.effects[record.role][:1]),
        )


def _true(**relations: object) -> set[str]:
    return {name for name, holds in relations.items() if holds}


def _is_record(record: Record) -> bool:
    frame = frame_of(record.body)
    return record.kind == "disk" or (record.kind == "send" and bool(frame and frame.writes))


def _differences(a: Record, b: Record) -> list[tuple[object, object]]:
    """The fields in which two receipts differ, other than those that only name the sender."""
    pairs = ((getattr(a.body, name), getattr(b.body, name)) for name in field_names(type(a.body)))
    return [pair for pair in pairs if pair[0] != pair[1] and pair != (a.peer, b.peer)]


def _changes_status(a: Record, b: Record) -> bool:
    """Whether more than numbers differ. A count or a timestamp changes in every message."""
    return type(a.body) is not type(b.body) or any(
        type(value) not in (int, float) for value, _ in _differences(a, b)
    )
