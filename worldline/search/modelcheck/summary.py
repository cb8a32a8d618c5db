"""What a state of the model checker keeps in place of its log: as much as anyone has read."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from worldline.api import trace
from worldline.api.context import CHOICES, LATEST, RECEIPTS
from worldline.hosts.cached import CITATIONS
from worldline.kernel.state import History
from worldline.model.events import Record
from worldline.model.inputs import Receive
from worldline.search.modelcheck.rules import (
    CHOOSES,
    SECRETS,
    Rules,
    Untracked,
    latest_of,
    own_receipts_of,
)


class Summary:
    """Each part of the past is the number that `Rules.chain` gave to its items so far."""

    __slots__ = ("_history", "may_run", "parts", "rules", "tied", "tied_at")

    def __init__(
        self,
        rules: Rules,
        history: History,
        parts: dict[str, int],
        tied: tuple[Any, ...] = (),
        tied_at: int = 0,
    ) -> None:
        self.rules, self._history = rules, history
        self.parts = parts  # It is replaced, and never changed in place.
        # Under `Race`: the decisions of one tick, which become one item, and that tick.
        self.tied, self.tied_at = tied, tied_at
        self.may_run = True  # Whether a handler may be run, for a transition that is not cached.

    def catch_up(self) -> None:
        """Fold the log into the parts, and empty it."""
        history, rules = self._history, self.rules
        if history.decided or history.facts or rules.on_receipt:
            for fields in history.log.fields():
                kind, tick, role, _, body, _, _ = fields
                if kind == "receive":
                    if role in rules.on_receipt:
                        self._received(Record(*fields))
                elif kind == "decide":
                    self._decided(Record(*fields))
                elif kind == "truth" and trace.TRUTH in self.parts:
                    self._add(trace.TRUTH, tick, role, rules.numbers.of_value(body))
            history.decided.clear()
            history.facts.clear()
        history.log.clear()

    def _add(self, name: str, *item: Hashable) -> None:
        self.parts = {**self.parts, name: self.rules.chain(self.parts[name], item)}

    def _received(self, record: Record) -> None:
        rules, role = self.rules, record.role
        body = rules.numbers.of_value(record.body)
        if judged := rules.on_receipt[role]:
            self._add(judged, body, record.peer, record.detail, record.tick)
        if rules.plan.secrets and rules.reveals(role, body):
            self._add(SECRETS)

    def _decided(self, record: Record) -> None:
        rules = self.rules
        if trace.DECISIONS in self.parts:
            body = rules.numbers.of_value(record.body)
            decision = (record.role, body, rules.times_read and record.tick)
            if rules.constants.raced:
                self._tie(decision, record.tick)
            else:
                self._add(trace.DECISIONS, decision)
        if cited := record.detail.cited:
            self._add(trace.receipts_of(record.role), rules.numbers.of_value(cited))

    def _tie(self, decision: tuple[Any, ...], tick: int) -> None:
        """A world is judged under each order of a tie, so any of them stands for the others."""
        if tick != self.tied_at:
            self.close_tie()
        self.tied, self.tied_at = (*self.tied, decision), tick
        if self.rules.is_unordered:
            group_of = self.rules.constants.group_of
            self.tied = tuple(sorted(self.tied, key=lambda each: group_of(each[0])))

    def close_tie(self) -> None:
        tied, self.tied = self.tied, ()
        if tied and len({role for role, _, _ in tied}) > 1:
            raced = [self.rules.constants.races(role, self.tied_at) for role, _, _ in tied]
            return self._add(trace.DECISIONS, *tied, *raced)
        for decision in tied:
            self._add(trace.DECISIONS, decision)

    # What each role can recall of its own receipts

    def remember(self, role: str, given: Receive) -> None:
        own, latest = self.rules.on_recall[role]
        body = self.rules.numbers.of_value(given.body)
        if own:
            self._add(own, body, given.sender, given.sent_at, given.clock)
        if latest:
            self.parts = {**self.parts, latest: self.rules.with_latest(self.parts[latest], body)}

    def recalled(self, role: str, reads: int) -> Hashable:
        latest = reads & LATEST and self.parts[latest_of(role)]
        return latest, reads & RECEIPTS and self.parts[own_receipts_of(role)]

    def received(self, role: str) -> list[Receive]:
        values, items = self.rules.numbers.values, self.rules.items
        if own_receipts_of(role) in self.parts:
            return [
                Receive(clock, sender, values[body], sent_at, None)
                for body, sender, sent_at, clock in items(self.parts[own_receipts_of(role)])
            ]
        latest = items(self.parts.get(latest_of(role), 0))
        return [Receive(0, None, values[body], 0, None) for body in latest]

    def require(self, role: str, reads: int) -> None:
        if reads & CHOICES and not self.rules.chooses:
            raise Untracked(CHOOSES)
        parts = {LATEST: latest_of, RECEIPTS: own_receipts_of, CITATIONS: trace.receipts_of}
        for flag, part in parts.items():
            if reads & flag and part(role) not in self.parts:
                raise Untracked(part(role))

    def forget(self, role: str) -> None:
        lost = [name for name in (latest_of(role), own_receipts_of(role)) if name in self.parts]
        if lost:
            self.parts = self.parts | dict.fromkeys(lost, 0)
