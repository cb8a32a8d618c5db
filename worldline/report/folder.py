"""The run folder: all that one run leaves behind."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from worldline.genome.format import Genome
from worldline.model.errors import InputError
from worldline.model.files import check_version, read_json, write_atomic, write_json
from worldline.model.verdicts import FAIL, FAILED, PASS, UNKNOWN
from worldline.report import exports, page
from worldline.report.regression import regression
from worldline.report.sarif import sarif
from worldline.run.run import Run
from worldline.search.results import Exploration, Failure, Json, Replay

VERSION = 1
MAX_TRACE_LINES = 100_000
EXPORTS = {
    "junit": "junit.xml",
    "mermaid": "sequence.mmd",
    "jsonl": "trace.jsonl",
    "sarif": "findings.sarif",
    "pytest": "regression.py",
}


def latest(out: Path, key: str) -> Path | None:
    """The folder of the latest "run", or of the latest explore that found a "failure"."""
    name = _pointers(out).get(key)
    return out / name if isinstance(name, str) else None


def run_file(run: str | None, out: str, name: str, key: str = "run") -> Path:
    """A file of the folder `run`, or else of the latest run."""
    folder = Path(run) if run else latest(Path(out), key)
    if folder is None or not (folder / name).is_file():
        raise InputError(
            f"there is no {name} under {folder or out}. Run `worldline explore` first."
        )
    return folder / name


def _pointers(out: Path) -> Json:
    path = out / "latest.json"
    if not path.exists():
        return {}
    data: Json = read_json(path, "note of the latest run")
    check_version(data, "note of the latest run", VERSION, str(path))
    return data


def _numbered(stem: str, position: int) -> str:
    return f"{stem}.json" if position == 0 else f"{stem}-{position + 1}.json"


class RunFolder:
    def __init__(self, out: Path, scenario: str, spec: str, suffix: str = "") -> None:
        """`spec` is how the user named the scenario, for the commands that are printed."""
        name = re.sub(r"[^\w.-]+", "-", scenario).strip(".")[:100] or "scenario"
        self.out, self.spec = out, spec
        self.command: str | None = None  # In place of `worldline replay`; it holds {schedule}.
        self.path = out / (name + ("-run" if name == "saved" else "") + suffix)
        try:
            is_new = not out.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            if is_new:  # Or `git add -A` would put every run into a repair.
                write_atomic(out / ".gitignore", "*\n")
        except OSError as error:
            raise InputError(
                f"cannot write under {out}: {error.strerror}. Choose another --out."
            ) from None

    def replay_commands(self, failures: Sequence[Failure]) -> list[str]:
        commands = []
        for position, failure in enumerate(failures):
            words = [
                "worldline",
                "replay",
                self.spec,
                str(self.path / _numbered("schedule", position)),
            ]
            if failure.case != failure._run.runner.scenario.case(None):
                words += ["--case", failure.case]
            own = self.command and self.command.replace("{schedule}", shlex.quote(words[3]))
            commands.append(own or shlex.join(words))
        return commands

    def _failures(self, failures: Sequence[Failure], genomes: Sequence[Genome]) -> list[Json]:
        """A passing run leaves the last schedule, genome and test in place, for the repair."""
        for stale in (*self.path.glob("schedule-*.json"), *self.path.glob("genome-*.json")):
            if failures:
                stale.unlink()
        for position, failure in enumerate(failures):
            write_json(self.path / _numbered("schedule", position), failure.schedule)
        for position, genome in enumerate(genomes):
            write_json(self.path / _numbered("genome", position), genome)
        commands = self.replay_commands(failures)
        write_json(self.path / EXPORTS["sarif"], sarif(failures[: page.MAX_FAILURES], commands))
        if replayable := [f for f in failures if f.invariant in f._run.names(FAIL)]:
            if self.command is None:  # A marked test keeps its regressions as schedules.
                write_atomic(self.path / EXPORTS["pytest"], regression(self.spec, replayable))
        return [
            page.failure_view(failure, commands[position], genomes[position] if genomes else None)
            for position, failure in enumerate(failures[: page.MAX_FAILURES])
        ]

    def _finish(
        self, name: str, record: Json, run: Run | None, html: str, junit: str, *keys: str
    ) -> None:
        write_json(self.path / name, {"version": VERSION, "spec": self.spec, **record})
        write_atomic(self.path / "report.html", html)
        write_atomic(self.path / EXPORTS["junit"], junit)
        if run is None:
            for export in ("mermaid", "jsonl"):
                (self.path / EXPORTS[export]).unlink(missing_ok=True)
        else:
            write_atomic(self.path / EXPORTS["mermaid"], exports.mermaid(run))
            write_atomic(
                self.path / EXPORTS["jsonl"], "".join(exports.trace_lines(run, MAX_TRACE_LINES))
            )
        pointers = _pointers(self.out) | dict.fromkeys(("run", *keys), self.path.name)
        write_json(self.out / "latest.json", pointers | {"version": VERSION})

    def write_exploration(self, result: Exploration, genomes: Sequence[Genome]) -> None:
        result.run_dir = str(self.path)
        runs = [failure._run for failure in result.failures]
        views = self._failures(result.failures, genomes)
        if not runs and result.stop_reason not in (
            "nondeterministic",
            "step_limit",
            "interrupted",
            "workers_died",
        ):
            runs = [
                search.executor.runner.replay(())
                for search in result._searches[: page.MAX_FAILURES]
            ]
            views = [page.world_view(run, "baseline") for run in runs]
        html = page.render(result.scenario, result.verdict, views, page.search_view(result))
        checks = [
            (case["case"], name) for case in result.cases for name in case["bounds"]["invariants"]
        ]
        unknown = result.unknown
        if result.verdict == UNKNOWN and not unknown:
            unknown = [{"invariant": "search", "reason": result.stop_reason}]
        settled = result.stop_reason in ("covered", "branch_cap")
        junit = exports.junit(result.scenario, checks, result.failures, unknown, settled)
        keys = ["failure"] if result.failures else []
        self._finish("result.json", result.to_json(), runs[0] if runs else None, html, junit, *keys)

    def write_replay(self, result: Replay) -> None:
        result.run_dir, run = str(self.path), result._run
        views = self._failures(result.failures, ()) or [page.world_view(run, "replay")]
        notes = [f"UNKNOWN {entry['invariant']}: {entry['reason']}" for entry in result.unknown]
        notes += [
            f"Outside the fault space: {entry['text']}" for entry in result.outside_fault_space
        ]
        notes += [f"Assumes: {text}" for text in result.assumptions]
        evidence = FAILED if result.failures else "one world" if result.verdict == PASS else UNKNOWN
        about = {
            "evidence": evidence,
            "claim": "One schedule was replayed.",
            "cases": [],
            "notes": notes,
        }
        checks = [(result.case, i.name) for i in run.plan.invariants if i.mode != "sometimes"]
        junit = exports.junit(
            result.scenario, checks, result.failures, result.unknown, run.ended is None
        )
        self._finish(
            "result.json",
            result.to_json(),
            run,
            page.render(result.scenario, result.verdict, views, about),
            junit,
        )

    def write_transfer(self, record: Json, failures: Sequence[Failure], genome: Genome) -> None:
        views = self._failures(failures, [genome] * len(failures))
        notes = [f"Genome: {genome['reading']}", *record["unmet"]]
        claim = (
            f"{record['outcome']}, after {len(record['bindings'])} bindings. A transfer is not a"
            " search."
        )
        about = {
            "evidence": FAILED if failures else "none",
            "claim": claim,
            "cases": [],
            "notes": notes,
        }
        html = page.render(
            record["scenario"], "FAIL" if failures else record["outcome"], views, about
        )
        junit = exports.junit(record["scenario"], [], failures, [], True)
        self._finish("transfer.json", record, failures[0]._run if failures else None, html, junit)
