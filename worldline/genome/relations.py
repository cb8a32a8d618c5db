"""The part that each event plays, inferred from the causal graph of one run.

Nothing here reads a name or the size of a time, so renaming and rescaling change nothing.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import networkx as nx

from worldline.model import events
from worldline.model.events import Record
from worldline.model.values import field_names, subject_of

NEIGHBOURS = 16  # How far back along a chain, or among messages on one subject, to look.


class Relations:
    def __init__(self, log: Sequence[Record]) -> None:
        self.log = log
        self.arrival: dict[int, int] = {}  # send: its first receipt
        self.decisions: dict[str, list[int]] = defaultdict(list)
        self.receipts: dict[tuple[str, Any], list[int]] = defaultdict(list)  # by role and subject
        self.senders: dict[tuple[str, type], set[str]] = defaultdict(set)
        self.sends: dict[tuple[str, str, Any], int] = {}
        self.last_disk: dict[str, int] = {}
        # An edge is "direct" from a cause to its effect, and otherwise from a step to the next.
        graph: Any = nx.DiGraph()
        graph.add_nodes_from(range(len(log)))
        previous: dict[str, int] = {}
        for index, (kind, _, role, peer, body, cause, _) in enumerate(log):
            if kind in events.STEPS:
                if role in previous:
                    graph.add_edge(previous[role], index, direct=False)
                previous[role] = index
            if cause >= 0:
                graph.add_edge(cause, index, direct=True)
            if kind == "receive":
                self.arrival.setdefault(cause, index)
                self.receipts[role, subject_of(body)].append(index)
            elif kind == "send":
                self.senders[peer, type(body)].add(role)
                self.sends.setdefault((role, peer, body), index)
            elif kind == "decide":
                self.decisions[role].append(index)
            elif kind == "disk":
                self.last_disk[role] = index
        self.graph = graph
        self.direct = nx.subgraph_view(graph, filter_edge=lambda a, b: graph[a][b]["direct"])
        graph.add_edges_from(((i, -1) for own in self.decisions.values() for i in own), direct=True)
        self.supporting = nx.ancestors(graph, -1) if -1 in graph else set()
        self.triggering = nx.ancestors(self.direct, -1) if -1 in graph else set()
        self.answered = {
            request
            for index, record in enumerate(log)
            if record.kind == "send" and (request := self._request(index)) is not None
        }

    def chain(self, index: int) -> Iterator[int]:
        """The direct causes of an event, nearest first."""
        for _ in range(NEIGHBOURS):
            index = self.log[index].cause
            if index < 0:
                return
            yield index

    def _is(self, index: int, kind: str, role: str) -> bool:
        return self.log[index].kind == kind and self.log[index].role == role

    def effects(self, step: int) -> list[int]:
        return [i for i in self.direct.successors(step) if i >= 0]

    def _request(self, send: int) -> int | None:
        """The recipient's own message that this one answers."""
        recipient = self.log[send].peer
        return next((i for i in self.chain(send) if self._is(i, "send", recipient)), None)

    def _acts_on_reply(self, index: int) -> bool:
        role = self.log[index].role
        return any(
            self._is(i, "receive", role)
            and self.log[i].peer is not None
            and self._request(self.log[i].cause) is not None
            for i in (index, *self.chain(index))
        )

    def _revises(self, earlier: int, later: int) -> bool:
        """Whether one receipt says something else of a subject than an earlier one did."""
        a, b = self.log[earlier], self.log[later]
        if type(a.body) is type(b.body):
            return bool(_differences(a, b))
        # Under another schema it may be the next step of a conversation, and no correction.
        between = self.graph.subgraph(range(earlier, min(b.cause, earlier + 400) + 1))
        return not (b.cause in between and nx.has_path(between, earlier, b.cause))

    def _on_subject(self, receipt: int) -> tuple[list[int], list[int]]:
        record = self.log[receipt]
        subject = subject_of(record.body)
        same = [] if subject is None else self.receipts[record.role, subject]
        at = bisect.bisect_left(same, receipt)
        return same[max(0, at - NEIGHBOURS) : at], same[at + 1 : at + 1 + NEIGHBOURS]

    def corrections(self, receipt: int) -> list[int]:
        return [later for later in self._on_subject(receipt)[1] if self._revises(receipt, later)]

    def next_decisions(self, role: str | None, index: int) -> list[int]:
        own = self.decisions.get(role or "", [])
        at = bisect.bisect_left(own, index)
        return own[at : at + NEIGHBOURS]

    def of_message(self, send: int) -> set[str]:
        _, _, sender, to, body, _, _ = self.log[send]
        request = self._request(send)
        found = _true(
            retries=self.sends[sender, to, body] < send,
            acknowledges=request is not None,
            requests=send in self.answered,
            acts_on_reply=self._acts_on_reply(send),
            rivalled=len(self.senders[to, type(body)]) > 1,
            confirms_effect=request is not None
            and any(self._decides(i) for i in self.chain(send) if i > request),
        )
        receipt = self.arrival.get(send)
        if receipt is None:
            return found
        before, after = self._on_subject(receipt)
        revised = [earlier for earlier in before if self._revises(earlier, receipt)]
        decisions = self.next_decisions(to, receipt)
        return (found | self.of_step(receipt) - {"acts_on_reply"}) | _true(
            corrects=revised,
            corrected=self.corrections(receipt),
            changes_status=revised and _in_kind(self.log[revised[-1]], self.log[receipt]),
            last_word=decisions and not any(later < decisions[0] for later in after),
        )

    def _decides(self, step: int) -> bool:
        return any(self.log[i].kind == "decide" for i in self.effects(step))

    def of_step(self, step: int) -> set[str]:
        kind, _, role, *_ = self.log[step]
        decisions = self.next_decisions(role, step)
        return _true(
            on_timer=kind == "timer",
            acts_on_reply=self._acts_on_reply(step),
            cancels_timer=any(self.log[i].kind == "cancel" for i in self.effects(step)),
            triggers_decision=step in self.triggering,
            supports_decision=step in self.supporting,
            before_timed_decision=any(
                self.log[self.log[i].cause].kind == "timer" for i in decisions
            ),
            after_effect=self.decisions.get(role)
            and self.log[self.decisions[role][0]].cause <= step,
        )

    def of_output(self, index: int) -> set[str]:
        kind, _, role, _, _, step, _ = self.log[index]
        rest = [self.log[i].kind for i in self.effects(step) if i > index] if step >= 0 else []
        return _true(
            is_decision=kind == "decide",
            is_send=kind == "send",
            is_record=kind == "disk",
            before_record=kind != "disk" and self.last_disk.get(role, -1) > index,
            mid_handler=events.OUTPUTS.intersection(rest),
            acts_on_reply=self._acts_on_reply(index),
            triggers_decision=index in self.triggering,
            after_effect=self.decisions.get(role) and self.decisions[role][0] <= index,
        )


def _true(**relations: object) -> set[str]:
    return {name for name, holds in relations.items() if holds}


def _differences(a: Record, b: Record) -> list[tuple[Any, Any]]:
    """The fields in which two receipts differ, other than those that only name the sender."""
    pairs = ((getattr(a.body, name), getattr(b.body, name)) for name in field_names(type(a.body)))
    return [pair for pair in pairs if pair[0] != pair[1] and pair != (a.peer, b.peer)]


def _in_kind(a: Record, b: Record) -> bool:
    """A count or a timestamp changes in every message. A status changes seldom."""
    return type(a.body) is not type(b.body) or any(
        type(value) not in (int, float) for value, _ in _differences(a, b)
    )
