"""report.html: one file, with its data as JSON and a script that only ever inserts text."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from worldline.model import events
from worldline.model.interventions import Schedule
from worldline.model.values import brief
from worldline.model.verdicts import witness_lines
from worldline.report import summary
from worldline.report.story import Story
from worldline.report.terminal import shrinking
from worldline.run.run import Run
from worldline.search.results import Exploration, Failure, Json

MAX_EVENTS = 60_000
MAX_FAILURES = 20
MAX_SHRINK_STEPS = 200
_ASSETS = Path(__file__).parent


def _world(run: Run, around_tick: int = 0) -> Json:
    """Each event is [id, kind, tick, role, peer, cause, text, body]. Timers set are left out."""
    lanes = {name: position for position, name in enumerate(run.role_names())}
    kept = [i for i, record in enumerate(run.log) if record.kind not in ("set", "cancel")]
    middle = sum(run.log[i].tick < around_tick for i in kept)
    start = max(0, min(middle - MAX_EVENTS // 2, len(kept) - MAX_EVENTS))
    rows = []
    for index in kept[start : start + MAX_EVENTS]:
        kind, tick, role, peer, body, cause, _ = record = run.log[index]
        if events.is_loss(record):
            kind = "drop"
        text = "" if body is None else brief(body, 120)
        rows.append(
            [
                index,
                kind,
                tick,
                lanes.get(role, -1),
                lanes.get(peer, -1),
                cause,
                events.describe(record, 120),
                text,
            ]
        )
    return {"roles": list(lanes), "events": rows, "left_out": len(kept) - len(rows)}


def _tree(shown: Sequence[tuple[Schedule, str]], unit: str) -> list[Json]:
    """Each branch, under the branch that it extends."""
    position: dict[Schedule, int] = {}
    nodes: list[Json] = []
    for number, (schedule, verdict) in enumerate(shown, 1):
        known = next(
            (n for n in range(len(schedule) - 1, -1, -1) if schedule[:n] in position), None
        )
        label = "; ".join(hit.phrase(unit) for hit in schedule[known or 0 :]) or "baseline"
        parent = -1 if known is None else position[schedule[:known]]
        position.setdefault(schedule, len(nodes))
        nodes.append({"number": number, "parent": parent, "label": label, "verdict": verdict})
    return nodes


def failure_view(failure: Failure, replay: str | None, genome: Json | None) -> Json:
    story = Story(failure)
    run, divergence = story.run, story.first_divergence()
    around = 0 if divergence is None else run.log[divergence].tick
    decision = None if story.decision is None else run.log[story.decision]
    steps = failure._steps
    if len(steps) > MAX_SHRINK_STEPS:
        steps = [step for position, step in enumerate(steps) if step[1] or position < 20]
    return {
        "title": failure.invariant,
        "case": failure.case,
        "cause": f"{story.cause()} {story.margin()}".strip(),
        "reason": failure.reason,
        "witness": witness_lines(failure.witness),
        "output": summary.output(failure),
        "replay": replay,
        "world": _world(run, around),
        "baseline": _world(story.baseline, around) if run.applied else None,
        "divergence": divergence,
        "decision": story.decision,
        "line": decision and decision.detail.line,
        "chain": [
            f"at {run.log[i].tick}, {events.describe(run.log[i], 120)}" for i in story.chain()
        ],
        "shrinking": shrinking(failure),
        "steps": [
            ["; ".join(hit.phrase(story.unit) for hit in s) or "no fault", fails]
            for s, fails in steps
        ],
        "genome": genome,
    }


def world_view(run: Run, title: str) -> Json:
    return {"title": title, "case": run.runner.case, "world": _world(run), "baseline": None}


def search_view(result: Exploration) -> Json:
    cases = []
    for case, search in zip(result.cases, result._searches, strict=False):
        cases.append(
            {
                "case": case["case"],
                "bounds": summary.bounds(case),
                "checked": ", ".join(case["bounds"]["invariants"]),
                "coverage": summary.coverage(case),
                "by_faults": case["worlds_by_faults"],
                "branches": case["branches"],
                "tree": _tree(search.shown, search.executor.runner.unit),
            }
        )
    notes = [f"UNKNOWN {entry['invariant']}: {entry['reason']}" for entry in result.unknown]
    notes += [f"Never held: {name}" for name in result.never_held]
    notes += [f"Idle: {text}" for text in summary.idle(result)]
    notes += [f"Assumes: {text}" for text in result.assumptions]
    return {
        "evidence": result.evidence,
        "claim": summary.claim(result),
        "cases": cases,
        "notes": notes,
    }


def render(scenario: str, verdict: str, views: Sequence[Json], search: Json) -> str:
    data: dict[str, Any] = {
        "scenario": scenario,
        "verdict": verdict,
        "views": views,
        "search": search,
    }
    script = (_ASSETS / "page.js").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = (_ASSETS / "page.html").read_text(encoding="utf-8")
    page = page.replace("{{hash}}", digest).replace("{{script}}", script)
    page = page.replace("{{style}}", (_ASSETS / "page.css").read_text(encoding="utf-8"))
    # With no "<" in it, nothing in the data can end its element or open a comment.
    return page.replace("{{data}}", json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))
