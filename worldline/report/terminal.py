"""Telling a result in the terminal: the cause, then the evidence, then the next step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from worldline.model.values import printable
from worldline.model.verdicts import FAIL, PASS, witness_lines
from worldline.report import summary
from worldline.report.story import Story
from worldline.report.summary import plural
from worldline.search.results import Exploration, Failure, Json, Replay

Line = tuple[str, str]  # text, rich style
BLANK: Line = ("", "")
_WIDTH = 78
_STYLES = {FAIL: "bold red", PASS: "bold green"}


def heading(verdict: str, what: str, scenario: str, style: str | None = None) -> Line:
    left = f"{verdict}  {what}".rstrip()
    return f"{left}  {scenario:>{max(0, _WIDTH - len(left) - 2)}}", style or _STYLES.get(
        verdict, "bold yellow"
    )


def _labelled(label: str, texts: Sequence[str], width: int) -> Iterator[Line]:
    for position, text in enumerate(texts):
        yield f"  {'' if position else label:<{width}} {text}", ""


def failure_lines(failure: Failure, scenario: str) -> Iterator[Line]:
    story = Story(failure)
    several = len(story.run.runner.scenario.cases) > 1
    yield heading(
        FAIL, failure.invariant, f"{scenario}, case {failure.case}" if several else scenario
    )
    yield BLANK
    if len(failure.schedule) > 1:
        yield f"  {story.headline()}:", "bold"
        yield from ((f"    {fault}", "bold") for fault in story.faults())
    else:
        yield f"  {story.cause()}", "bold"
    if margin := story.margin():
        yield f"  {margin}", ""
    rows, left_out = story.rows()
    if rows:
        yield BLANK
        width = max(8, *(len(row.baseline) for row in rows))
        other = "this world" if failure.schedule else ""
        yield f"  {'time':>6}   {'baseline':<{width}}   {other}".rstrip(), "dim"
        for row in rows:
            text = (
                f"  {row.tick:>6}   {row.baseline:<{width}}   {row.world if other else ''}  "
                f" {row.line}"
            )
            yield text.rstrip(), "dim" if row.world == "same" and other else ""
        if left_out:
            yield f"  {'':>6}   and {left_out:,} more, in the report", "dim"
    knew, lacked = story.knowledge()
    if story.decision is not None and (knew or lacked):
        label = f"{story.run.log[story.decision][2]} knew"
        width = max(len(label), len("It did not yet know"))
        yield BLANK
        yield from _labelled(label, knew or ["nothing"], width)
        yield from _labelled("It did not yet know", lacked, width)
    yield BLANK
    yield from _labelled("Because", failure.reason.splitlines()[:12], 8)
    told = witness_lines(failure.witness)
    yield from _labelled("Witness", told[:8] + [f"and {len(told) - 8} more"] * (len(told) > 8), 8)
    said = summary.output(failure)
    earlier = [f"({len(said) - 12} earlier lines are in the report)"] * (len(said) > 12)
    yield from _labelled("Output", earlier + said[-12:], 8)
    yield BLANK


def shrinking(failure: Failure) -> str:
    if not failure.one_minimal:
        return "Not shrunk."
    checked = f", re-checked in {failure.recheck['where']}" if failure.recheck else ""
    fewest = ", and no fewer faults fail" * (failure.fewest and len(failure.schedule) > 1)
    return f"Minimal{fewest}{checked}."


def _unknown(entries: Sequence[Json]) -> Iterator[Line]:
    for entry in entries:
        yield f"  UNKNOWN  {entry['invariant']}: {entry['reason']}", "yellow"


def exploration_lines(result: Exploration, replays: Sequence[str] = ()) -> Iterator[Line]:
    """`replays` is the command that replays each failure."""
    for tried in result.tried_first:
        yield f"Tried first: {tried['source']}, which {_TRIED[tried['outcome']]}.", "dim"
    if result.resumed_branches:
        yield f"Resumed after {plural(result.resumed_branches, 'branch')}.", "dim"
    for position, failure in enumerate(result.failures):
        yield from failure_lines(failure, result.scenario)
        effort = (
            f"{plural(result.branches, 'branch')}, {plural(failure.oracle_calls, 'shrink run')}"
        )
        yield f"  {shrinking(failure)} {effort}. Evidence: {result.evidence}", ""
        yield from _labelled("Replay", replays[position : position + 1], 8)
        if position + 1 < len(result.failures):
            yield BLANK
    if not result.failures:
        yield heading(
            result.verdict, result.evidence if result.verdict == PASS else "", result.scenario
        )
        yield BLANK
    yield from _unknown(result.unknown)
    if result.stop_reason not in ("first_failure", "nondeterministic"):
        yield f"  {summary.claim(result)}", ""
        for case in result.cases:
            if len(result.cases) > 1:
                yield f"  Case {case['case']}", "bold"
            yield from _labelled("Bounds", [summary.bounds(case)], 8)
            yield from _labelled(
                "Checked",
                [", ".join(case["bounds"]["invariants"]) or "only the built-in checks"],
                8,
            )
            yield from _labelled("Covered", [summary.coverage(case)], 8)
            yield from _labelled("Seen", summary.seen(case), 8)
    else:
        reasons = dict.fromkeys(case["unmerged"] for case in result.cases if "unmerged" in case)
        yield from ((f"  Reductions were off, because {reason}.", "dim") for reason in reasons)
    yield from ((f"  Never held: {name}", "yellow") for name in result.never_held)
    yield from ((text, "yellow") for text, _ in _labelled("Idle", summary.idle(result), 8))
    yield from _labelled("Assumes", result.assumptions, 8)
    if result.run_dir is not None:
        if result.stop_reason in ("interrupted", "branch_cap", "time_cap"):
            more = " and more --branches" if result.stop_reason == "branch_cap" else ""
            yield from _labelled("Go on", [f"run it again with --resume{more}"], 8)
        yield from _labelled("Report", [f"{result.run_dir}/report.html"], 8)


_TRIED = {
    "still fails": "fails",
    "no longer fails": "now passes",
    "outside the fault space": "is outside today's fault space, and was skipped",
}


def replay_lines(result: Replay) -> Iterator[Line]:
    for failure in result.failures:
        yield from failure_lines(failure, result.scenario)
    if not result.failures:
        yield heading(result.verdict, "one world", result.scenario)
        yield BLANK
    yield from _unknown(result.unknown)
    if result._run is None:
        return
    unapplied = [hit.phrase(result._run.runner.unit) for hit in result._run.unapplied]
    yield from _labelled("Unapplied", [f"{text} (it found no target)" for text in unapplied], 9)
    outside = [f"{entry['text']} ({entry['reason']})" for entry in result.outside_fault_space]
    if outside:
        yield (
            "  This schedule is outside the declared fault space, so no search would run it.",
            "yellow",
        )
    yield from _labelled("Outside", outside, 9)
    yield from _labelled("Assumes", result.assumptions, 9)
    yield from _labelled("Digest", [result.digest], 9)
    if result.run_dir is not None:
        yield from _labelled("Report", [f"{result.run_dir}/report.html"], 9)


def transfer_lines(result: Any, replay: str | None) -> Iterator[Line]:
    style = _STYLES[FAIL] if result.failures else "bold yellow" if result.unmet else _STYLES[PASS]
    yield heading(result.outcome, "", result.scenario, style)
    yield BLANK
    yield from _labelled("Genome", [result.genome, result.reading], 8)
    yield from _labelled("Unmet", result.unmet, 8)
    rest = "" if result.all_bindings_tried else ", which is the cap; more remain"
    yield from _labelled(
        "Tried",
        [f"{plural(len(result.bindings), 'binding')} in {plural(result.branches, 'branch')}{rest}"],
        8,
    )
    for failure in result.failures:
        yield BLANK
        yield from failure_lines(failure, result.scenario)
        yield f"  {shrinking(failure)}", ""
        yield from _labelled("Replay", [replay] if replay else [], 8)
    if result.run_dir is not None:
        yield from _labelled("Record", [f"{result.run_dir}/transfer.json"], 8)


def plain(lines: Iterator[Line]) -> str:
    return "\n".join(printable(text) for text, _ in lines)
