"""What exploring and replaying give back. Each field is also a key of `--json`."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from worldline.api.trace import DECISIONS, EVERYTHING, Event, Trace
from worldline.check.judge import witness_item
from worldline.model.assumptions import DECISION_TIE, sentences
from worldline.model.interventions import to_json
from worldline.model.verdicts import FAIL, UNKNOWN
from worldline.run.run import Run
from worldline.search.shrink import Shrunk
from worldline.search.space import Space

Json = dict[str, Any]
RESUMABLE = ("interrupted", "branch_cap", "time_cap", "workers_died")  # Reasons for a stop.
MAX_WITNESS_ITEMS = 200
MAX_OUTPUT_LINES = 500


def _private(default: Any = None) -> Any:
    return field(default=default, repr=False, compare=False)


class Progress(NamedTuple):
    """How a search that is still running stands."""

    branches: int
    failing: int
    behaviours: int
    states: int
    unmet: list[str]  # Each `sometimes` that has yet to hold.


class Result:
    def to_json(self) -> Json:
        def plain(value: Any) -> Any:
            if isinstance(value, list):
                return [plain(item) for item in value]
            return value.to_json() if isinstance(value, Result) else value

        return {f.name: plain(getattr(self, f.name)) for f in fields(self) if f.repr}  # type: ignore[arg-type]

    def __getitem__(self, key: str) -> Any:
        return self.to_json()[key]


@dataclass
class Failure(Result):
    invariant: str
    case: str
    schedule: list[Json]
    reason: str
    witness: list[Json]
    digest: str
    oracle_calls: int = 0
    calls_to_one_minimal: int = 0
    one_minimal: bool = False
    smallest_amounts: bool = False
    fewest: bool = False
    recheck: Json | None = None
    failing_worlds: int = 1
    output: list[Json] = field(default_factory=list)
    explanation: Json | None = None  # Only once it has been shown, or written to a run folder.
    genome_reproduces: bool | None = None  # On its own source. Only once one has been extracted.
    _baseline: Any = _private()
    _run: Any = _private()
    _steps: Any = _private(())


@dataclass
class Exploration(Result):
    scenario: str
    verdict: str = UNKNOWN
    evidence: str = UNKNOWN
    stop_reason: str = "covered"
    strategy: str = "guided"
    seed: int = 0
    branches: int = 0
    branches_to_first_failure: int | None = None
    failing_worlds: int = 0
    oracle_calls: int = 0
    digest: str = ""
    run_dir: str | None = None
    failures: list[Failure] = field(default_factory=list)
    unknown: list[Json] = field(default_factory=list)
    never_held: list[str] = field(default_factory=list)
    nondeterminism: Json | None = None
    cases: list[Json] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    tried_first: list[Json] = field(default_factory=list)
    resumed_branches: int = 0
    idle_faults: list[str] = field(default_factory=list)
    cases_left_out: list[str] = field(default_factory=list)
    _searches: Any = _private(())


@dataclass
class Replay(Result):
    scenario: str
    case: str
    verdict: str
    failed: list[str]
    digest: str
    unapplied: list[Json]
    failures: list[Failure]
    unknown: list[Json]
    assumptions: list[str]
    nondeterminism: Json | None = None
    run_dir: str | None = None
    outside_fault_space: list[Json] = field(default_factory=list)
    _run: Any = _private()

    @property
    def trace(self) -> Trace:
        trace: Trace = self._run.trace
        return trace


def failure_of(run: Run, invariant: str) -> Failure:
    verdict = next(c.verdict for c in run.conclusions if c.invariant == invariant)
    items = list(verdict.witness) or _default_witness(run)
    witness = [witness_item(item) for item in items[:MAX_WITNESS_ITEMS]]
    return Failure(
        invariant,
        run.runner.case,
        to_json(run.applied),
        verdict.reason,
        witness,
        run.digest,
        output=[
            {"time": t, "role": role, "text": text}
            for t, role, text in run.output[-MAX_OUTPUT_LINES:]
        ],
        _run=run,
    )


def shrunk_failure(shrunk: Shrunk, invariant: str) -> Failure:
    failure = failure_of(shrunk.run, invariant)
    failure.oracle_calls, failure._steps = shrunk.oracle_calls, shrunk.steps
    failure.calls_to_one_minimal = shrunk.calls_to_one_minimal
    failure.one_minimal = shrunk.one_minimal
    failure.smallest_amounts = shrunk.one_minimal and shrunk.smallest_amounts
    return failure


def _default_witness(run: Run) -> list[Any]:
    """For an invariant that only said False: the decisions that it read, and the faults."""
    schemas = {name for kind, name in run.trace.focus if kind == "decide"}
    read = [i for i in run.decided if None in schemas or type(run.log[i].body).__name__ in schemas]
    faults = [index for index, record in enumerate(run.log) if record.kind == "fault"]
    indexes = sorted({*faults, *read[-10:]}) or range(max(0, len(run.log) - 3), len(run.log))
    return [Event(run, index) for index in indexes]


def assumed(unvaried: Iterable[tuple[str, str]], reads: Collection[str]) -> list[str]:
    """What was met and not varied. The order of decisions counts only if invariants read them."""
    judged = DECISIONS in reads or EVERYTHING in reads
    return sentences(pair for pair in unvaried if judged or pair[0] != DECISION_TIE)


def replay_of(run: Run) -> Replay:
    case = run.runner.case
    unknown = [
        {"invariant": c.invariant, "case": case, "reason": c.verdict.reason}
        for c in run.conclusions
        if c.verdict.name == UNKNOWN
    ]
    failed = run.names(FAIL)
    failures = [failure_of(run, name) for name in failed]
    name, unapplied = run.runner.scenario.name, to_json(run.unapplied)
    return Replay(
        name,
        case,
        run.verdict,
        failed,
        run.digest,
        unapplied,
        failures,
        unknown,
        [*run.plan.assumptions, *assumed(run.unvaried, run.reads)],
        outside_fault_space=[
            {"intervention": hit.to_json(), "text": hit.phrase(run.runner.unit), "reason": reason}
            for hit, reason in Space(run.plan).outside(run.struck)
        ],
        _run=run,
    )
