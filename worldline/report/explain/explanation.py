"""Build one failure's explanation: the violation, the faults, and the steps between them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from worldline.causality.graph import StepGraph
from worldline.causality.steps import Step, Steps, schema_of
from worldline.model import events
from worldline.model.errors import place
from worldline.model.faults import Impact, ticks
from worldline.model.interventions import count_faults
from worldline.model.segments import Segment, frame_of
from worldline.model.sources import is_user_file
from worldline.model.targets import OutputTarget
from worldline.model.values import subject_of
from worldline.model.verdicts import FAIL, PASS
from worldline.report.explain import comparison, knowledge, selection
from worldline.report.explain.annotation import Notes, annotate, baseline_state
from worldline.report.explain.phrases import body_text, step_text
from worldline.run.blame import blamed, invariant_of, roles_read
from worldline.run.run import Run
from worldline.search.results import Failure, Json

MAX_STEPS = 19  # So that a failure, with its heading and its faults, fits in 30 lines.
MAX_KNOWN = 4
MAX_READ = 6
_NUMBERS = ("No", "One", "Two", "Three", "Four", "Five", "Six", "Seven", "Eight", "Nine")


def explanation_of(failure: Failure) -> Json:
    """Return a failure's explanation. Making it replays a few worlds, so it is cached."""
    if failure.explanation is None:
        failure.explanation = _Explainer(failure).explain()
    return failure.explanation


def explain_briefly(failure: Failure) -> None:
    """Give an unexplained failure an explanation with no steps, which needs no replay."""
    if failure.explanation is None:
        run = failure._run
        failure.explanation = {
            "reason": _reason(failure),
            "headline": _headline(failure),
            "faults": [each.phrase(run.runner.unit) for each in run.applied],
            "margin": "There was no time to explain it. The replay does.",
            "steps": [],
            "missing": [],
            "folded": [],
            "focus": None,
        }


def baseline_of(failure: Failure) -> Run:
    if failure._baseline is None:
        run = failure._run
        failure._baseline = run.runner.replay(()) if run.applied else run
    baseline: Run = failure._baseline
    return baseline


def _line(steps: Steps, step: Step, notes: Notes) -> str:
    """Return the source line of a step's main output, or else of the send that led to the step."""
    log, lines = steps.log, notes.lines
    order = {"decide": 0, "disk": 1}
    for n in sorted(steps.said(step) or step.outputs, key=lambda n: (order.get(log[n].kind, 2), n)):
        if line := (log[n].detail.line if log[n].kind == "decide" else lines.get(n)):
            return str(line)
    kind, _, role, _, body, cause, detail = step.record
    if kind == "fault" and type(detail.target) is OutputTarget:
        return lines.get(step.position - 1, "")
    is_carried = isinstance(body, Segment) and (kind == "fault" or role in steps.servers)
    return lines.get(cause if is_carried else step.position, "")


def _reason(failure: Failure) -> list[str]:
    lines = failure.reason.splitlines()
    if lines and lines[-1].endswith(":"):  # The reason introduces the witness.
        lines += [item["text"] for item in failure.witness if "id" not in item][-3:]
    invariant = invariant_of(failure._run, failure.invariant)
    code = getattr(invariant and invariant.check, "__code__", None)
    if not lines and code is not None and is_user_file(code.co_filename):
        where = place(code.co_filename, code.co_firstlineno)
        return [f"The invariant at {where} does not hold."]
    return lines or [f"{failure.invariant} does not hold."]


def _headline(failure: Failure) -> str:
    count, inputs = count_faults(failure._run.applied), failure._run.applied
    if failure.invariant not in failure._run.names(FAIL):
        return "It should hold in some world, and holds in none"
    if not count:
        return "No fault is needed, only this input" if inputs else "It fails with no fault at all"
    number = _NUMBERS[count] if count < len(_NUMBERS) else str(count)
    faults = f"{number} fault is" if count == 1 else f"{number} faults are"
    return f"{faults} enough" if failure.one_minimal else f"{faults} applied"


class _Explainer:
    def __init__(self, failure: Failure) -> None:
        self.failure, self.baseline = failure, baseline_of(failure)
        self.run: Run = failure._run
        self.log, self.unit = self.run.log, self.run.runner.unit
        self.steps = Steps(self.run.log, self.run.plan)

    def explain(self) -> Json:
        run, steps = self.run, self.steps
        anchors, scores = self._anchors(), comparison.unusual_steps(run, self.baseline)
        graph = StepGraph(steps)
        turns = selection.turning_points(graph, anchors, scores)
        most = MAX_STEPS - min(len(run.applied), 7)
        usual = Steps(self.baseline.log, self.baseline.plan)
        is_unexplained = not (
            turns or any(self.log[n].kind != "send" for a in anchors for n in a.outputs)
        )
        absent = selection.missing(steps, usual) if run.applied and is_unexplained else []
        chosen = selection.select(graph, usual, anchors or turns, turns, most - len(absent))
        notes = annotate(run.runner, run.applied, {step.position for step in chosen})
        taken = [step for step in (*turns, *anchors[::-1]) if step.record.kind in events.STEPS]
        focus = min(taken, key=lambda step: not step.outputs, default=None)
        shown = {step.position for step in chosen}
        rest = [s for s in steps.all if s.position not in shown and s.record.kind in events.STEPS]
        return {
            "reason": _reason(self.failure),
            "headline": _headline(self.failure),
            "faults": [each.phrase(self.unit) for each in run.applied],
            "margin": self._margin(),
            "steps": [
                self._row(steps, step, notes, step in anchors, step in turns) for step in chosen
            ],
            "missing": self._missing(usual, absent),
            "folded": Counter(schema_of(step.record) for step in rest).most_common(),
            "focus": focus and self._focus(focus, notes),
        }

    def _anchors(self) -> list[Step]:
        """Return the steps that the violation rests on."""
        run, steps, failure = self.run, self.steps, self.failure
        conclusion = next((c for c in run.conclusions if c.invariant == failure.invariant), None)
        if conclusion is None:
            return []
        cited = [item["id"] for item in failure.witness if "id" in item]
        positions = blamed(run, failure.invariant, cited if conclusion.verdict.witness else [])
        anchors = [steps.of[position] for position in positions]
        if run.ended is None:
            subjects = {step.subject for step in anchors} - {None}
            words = comparison.words_of(run, failure.invariant)
            anchors += selection.last_writes(steps, roles_read(run), subjects, words)
        return sorted({step.position: step for step in anchors}.values(), key=lambda s: s.position)

    def _margin(self) -> str:
        """If just one fault has an amount, replay it one tick milder, and say if that passes."""
        applied = self.run.applied
        sized = [
            each
            for each in applied
            if each.fault.lasting and type(each.amount) is int and each.amount > 1
        ]
        sized += [
            each for each in applied if each.impact is Impact.SHIFTS_CLOCK and each.amount > 1
        ]
        if len(sized) != 1 or not self.failure.one_minimal:
            return ""
        less = sized[0]._replace(amount=sized[0].amount - 1)
        milder = self.run.runner.replay(
            tuple(less if each == sized[0] else each for each in applied)
        )
        return f"At {ticks(less.amount, self.unit)} it passes." if milder.verdict == PASS else ""

    def _missing(self, usual: Steps, absent: Sequence[Step]) -> list[Json]:
        positions = {step.position for step in absent}
        notes = annotate(self.run.runner, (), positions) if absent else Notes()
        return [self._row(usual, step, notes, False, False) for step in absent]

    def _row(self, steps: Steps, step: Step, notes: Notes, is_anchor: bool, is_turn: bool) -> Json:
        kind, tick, role, peer, *_ = step.record
        marks = {"fault": kind == "fault", "unusual": is_turn, "violation": is_anchor}
        return {
            "id": step.position,
            "time": tick,
            "role": role,
            "from": peer,
            "text": step_text(steps, step, notes.written, self.unit),
            "line": _line(steps, step, notes),
            "marks": [name for name, holds in marks.items() if holds],
        }

    def _focus(self, step: Step, notes: Notes) -> Json:
        """Describe what one step read, and what its role knew, lacked and had forgotten."""
        run, (_, tick, role, *_) = self.run, step.record
        known = knowledge.at_step(run, role, step.position)
        knew, lacked, forgot = (self._relevant(each, step) for each in known)
        read = notes.read.get(step.position, {})
        usual = baseline_state(run.runner, role, tick) if read and run.applied else read
        state = [
            {"name": name, "value": value, "baseline": usual.get(name, "nothing")}
            for name, value in read.items()
        ]
        state.sort(key=lambda item: item["value"] == item["baseline"])
        return {
            "id": step.position,
            "time": tick,
            "role": role,
            "read": state[:MAX_READ],
            "knew": knew,
            "lacked": lacked,
            "forgot": forgot,
            "instead": self._instead(step),
        }

    def _relevant(self, deliveries: Sequence[knowledge.Delivery], step: Step) -> list[str]:
        told = [(each, knowledge.body_of(self.run, each)) for each in deliveries]
        told = [(each, body) for each, body in told if not self.steps.is_aside(self.log[each.sent])]
        same = [(x, body) for x, body in told if frame_of(body) or subject_of(body) == step.subject]
        return [knowledge.describe(self.run, each) for each, _ in (same or told)[-MAX_KNOWN:]]

    def _instead(self, step: Step) -> str:
        """Say what the role decided on the same subject in the baseline, if that differs."""
        own = [self.log[n] for n in step.outputs if self.log[n].kind == "decide"]
        others = [self.baseline.log[n] for n in self.baseline.decided] if own else []
        others = [r for r in others if (r.role, subject_of(r.body)) == (own[0].role, step.subject)]
        if not others or any(record.body == own[0].body for record in others):
            return ""
        other = min(others, key=lambda record: abs(record.tick - step.record.tick))
        return f"In the baseline it decides {body_text(other.body)}, at {other.tick}."
