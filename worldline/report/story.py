"""A failure, explained by what each role knew and when. The terminal and the page both tell it."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from worldline.kernel.kernel import RAISED
from worldline.model import events
from worldline.model.events import Record, is_loss
from worldline.model.faults import Effect, ticks
from worldline.model.interventions import count_faults
from worldline.model.values import brief, subject_of
from worldline.model.verdicts import FAIL
from worldline.run.run import Run
from worldline.search.results import Failure

_NUMBERS = ("No", "One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine")
MAX_ROWS = 14
MAX_KNOWN = 5


@dataclass
class Row:
    tick: int
    baseline: str
    world: str
    line: str = ""


def _told(record: Record) -> bool:
    if record.kind == "fault":
        return record.body is None or is_loss(record)
    return record.kind in ("receive", "decide", "lost", "raise", "restart", "resume")


def _phrase(record: Record) -> str:
    if record.kind == "receive":
        return f"{record.role} gets {brief(record.body, 48)}"
    if is_loss(record):
        return f"{brief(record.body, 48)} to {record.role} is dropped"
    return events.describe(record, 48)


class Story:
    def __init__(self, failure: Failure) -> None:
        self.failure = failure
        self.run: Run = failure._run
        self.unit = self.run.runner.unit

    @cached_property
    def baseline(self) -> Run:
        return self.run.runner.replay(()) if self.run.applied else self.run

    def faults(self) -> list[str]:
        return [hit.phrase(self.unit) for hit in self.run.applied]

    def headline(self) -> str:
        count, inputs = count_faults(self.run.applied), self.run.applied
        if self.failure.invariant not in self.run.names(FAIL):
            return "It should hold in some world, and holds in none"
        if not count:
            return (
                "No fault is needed, only this input" if inputs else "It fails with no fault at all"
            )
        number = _NUMBERS[count] if count < len(_NUMBERS) else str(count)
        faults = f"{number} fault is" if count == 1 else f"{number} faults are"
        return f"{faults} enough" if self.failure.one_minimal else f"{faults} applied"

    def cause(self) -> str:
        faults = self.faults()
        return f"{self.headline()}: {'; '.join(faults)}." if faults else f"{self.headline()}."

    def margin(self) -> str:
        """How close the one sized fault is to passing. It is run, not inferred."""
        applied = self.run.applied
        sized = [
            h
            for h in applied
            if not h.is_choice
            and h.effect is not Effect.INTERLEAVES
            and type(h.amount) is int
            and h.amount > 1
        ]
        if len(sized) != 1 or not self.failure.one_minimal:
            return ""
        less = sized[0]._replace(amount=sized[0].amount - 1)
        milder = self.run.runner.replay(tuple(less if h == sized[0] else h for h in applied))
        return f"At {ticks(less.amount, self.unit)} it passes." if milder.verdict == "PASS" else ""

    @cached_property
    def decision(self) -> int | None:
        """The decision to explain: one in the witness, or the first that the baseline lacks."""
        log = self.run.log
        expected = Counter(
            (self.baseline.log[i].role, self.baseline.log[i].body) for i in self.baseline.decided
        )
        cited = [item["id"] for item in self.failure.witness if item.get("kind") == "decide"]
        new = []
        for index in self.run.decided:
            expected[log[index].role, log[index].body] -= 1
            if expected[log[index].role, log[index].body] < 0:
                new.append(index)
        both = [index for index in new if index in cited]
        return next(iter(both or cited[-1:] or new), None)

    def chain(self) -> list[int]:
        """From the first cause to the decision, or to the exception."""
        log = self.run.log
        index = self.decision if self.run.ended != RAISED else len(log) - 1
        found: list[int] = []
        while index is not None and index >= 0 and len(found) < 50:
            found.append(index)
            index = log[index].cause
        return found[::-1]

    def knowledge(self) -> tuple[list[str], list[str]]:
        """What the deciding role had received, and what had happened and not reached it."""
        if self.decision is None:
            return [], []
        log = self.run.log
        _, when, role, _, body, _, _ = log[self.decision]
        arrival = {log[i].cause: i for i in reversed(self.run.received(role))}
        lost = {r.cause for r in log if r.kind == "lost" or is_loss(r)}
        knew, lacked = [], []
        for index, record in enumerate(log):
            sent = record.kind == "send" and record.peer == role
            if record.tick <= when and (sent or (record.kind == "truth" and record.role == role)):
                got = arrival.get(index)
                fate = (
                    f"received at {log[got].tick}"
                    if got
                    else "lost"
                    if index in lost
                    else "never received"
                )
                line = (
                    subject_of(record.body),
                    f"{brief(record.body, 48)}   happened at {record.tick}, {fate}",
                )
                if got is not None and got < self.decision:
                    knew.append(line)
                elif index < self.decision:
                    lacked.append(line)

        def pertinent(lines: list[tuple[object, str]]) -> list[str]:
            same = [text for subject, text in lines if subject == subject_of(body)]
            return (same or [text for _, text in lines])[-MAX_KNOWN:]

        return pertinent(knew), pertinent(lacked)  # type: ignore[arg-type]

    def rows(self) -> tuple[list[Row], int]:
        """The baseline beside this world, and how many rows were left out."""
        sides: list[dict[int, list[tuple[str, str]]]] = []
        for run in (self.baseline, self.run):
            sides.append(defaultdict(list))
            for record in filter(_told, run.log):
                sides[-1][record.tick].append(
                    (_phrase(record), record.detail.line if record.kind == "decide" else "")
                )
        key = None if self.decision is None else self.run.log[self.decision]
        context, differing = [], []
        for tick in sorted({*sides[0], *sides[1]}):
            before, after = Counter(sides[0][tick]), Counter(sides[1][tick])
            gone, new = list((before - after).elements()), list((after - before).elements())
            for position in range(max(len(gone), len(new))):
                old = gone[position][0] if position < len(gone) else ""
                differing.append(
                    Row(tick, old, *(new[position] if position < len(new) else ("·", "")))
                )
            for text, line in (before & after).elements():
                if key is None or (text.startswith(f"{key.role} ") and tick <= key.tick):
                    context.append(Row(tick, text, "same", line))
        if self.baseline is self.run:
            return context[-MAX_ROWS:], max(0, len(context) - MAX_ROWS)
        start = differing[0].tick if differing else 1 << 62
        kept = differing
        if len(differing) > MAX_ROWS:
            end = sum(row.tick <= key.tick for row in differing) if key else len(differing)
            end = max(end, MAX_ROWS)
            kept = differing[: MAX_ROWS // 2] + differing[end - MAX_ROWS // 2 : end]
        rows = [row for row in context if row.tick <= start][-2:] + kept
        return sorted(rows, key=lambda row: row.tick), len(differing) - len(kept)

    def first_divergence(self) -> int | None:
        """The first record of this world that the baseline does not have in the same place."""
        pairs = zip(self.run.log, self.baseline.log, strict=False)
        found = next((i for i, (a, b) in enumerate(pairs) if a != b), len(self.baseline.log))
        return found if found < len(self.run.log) else None
