"""The determinism check: run a world again, and require the same events and verdicts.

The second run is made in one of four ways, and each finds what the others cannot:

- in this process (`check_here`), for state that outlives a world;
- with other clocks and random seeds (`check_here`), for reads of the real machine;
- from a snapshot (`check_fork`), for state that a snapshot does not capture;
- in fresh processes (`check_elsewhere`), for set order, `hash()` and `id()`.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from worldline.machine import ambient
from worldline.model import events, scratch
from worldline.model.errors import UNREPEATABLE, InputError
from worldline.model.interventions import Schedule, to_json
from worldline.model.verdicts import FAIL
from worldline.run.folders import put_back
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.search import portable

THIS_PROCESS, FRESH_PROCESS = "this process", "a fresh process"  # Where a world was checked.
ALTERED_MACHINES = 12
EXCERPT = 40  # Characters to quote on each side of a difference that a phrase hides.
# A set of two strings has the same order under another hash seed half of the time.
# A process's libraries may use sets too, but each fresh process must import them all.
HASH_SEEDS, HASH_SEEDS_WITH_PROCESSES, HASH_SEEDS_WITH_SETS = 2, 3, 8
# Most of a fresh process's life is importing, so it does not collect garbage until that is done.
_FRESH_PROCESS_CODE = """
gc.disable()
from worldline.search.determinism import serve
gc.freeze()
gc.enable()
serve()
"""


class Nondeterminism(Exception):
    def __init__(self, schedule: Schedule, cause: str, difference: dict[str, Any] | None) -> None:
        self.report = {
            "cause": cause,
            "schedule": to_json(schedule),
            "first_difference": difference,
        }
        where = ""
        if difference is not None:
            where = (
                f" The first event that differs is number {difference['index']}: "
                f"in one run {difference['one']}, in another {difference['other']}."
            )
        super().__init__(f"the scenario is not deterministic: {cause}.{where}")
        self.unknown = {"invariant": UNREPEATABLE, "reason": str(self)}


class Unrepeatable(Exception):
    """A world failed in the search, and did not fail the same way on replay. See `diagnose`."""

    def __init__(self, run: Run) -> None:
        self.runner, self.schedule = run.runner, run.schedule


class _Transcript(NamedTuple):
    """A run's events as text, which can be compared across processes."""

    lines: list[str]
    phrases: list[str]


def _transcript(run: Run) -> _Transcript:
    ending = f"the verdict is {run.verdict} {sorted(c.invariant for c in run.conclusions)}"
    lines = [events.canonical(record) for record in run.log]
    phrases = [f"at {r.tick} {events.describe(r, 200)}" for r in run.log]
    return _Transcript([*lines, ending], [*phrases, ending])


def _difference(one: _Transcript, other: _Transcript) -> dict[str, Any] | None:
    for index, (a, b) in enumerate(zip(one.lines, other.lines, strict=False)):
        if a != b:
            phrases = [one.phrases[index], other.phrases[index]]
            if phrases[0] == phrases[1]:
                at = next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), 0)
                start = max(0, at - EXCERPT)
                phrases = [f"{phrases[0]}, with …{line[start : at + EXCERPT]}…" for line in (a, b)]
            return {"index": index, "one": phrases[0], "other": phrases[1]}
    return None


def _compare(one: Run, other: Run, cause: str) -> None:
    same_events = one.log == other.log or one.digest == other.digest
    if not same_events or one.names(FAIL) != other.names(FAIL):
        raise Nondeterminism(one.schedule, cause, _difference(_transcript(one), _transcript(other)))


def check_here(runner: Runner, schedule: Schedule, run: Run | None = None) -> Run:
    """Run a world twice, and on altered machines if it reads the real clock or randomness."""
    with ambient.patched():
        run = run or runner.replay(schedule)
        if run.touched is not None:
            _check_ambient_read(runner, schedule, run.touched)
        cause = "two runs in one process differ. Look for state kept outside the roles"
        if not run.is_endless:
            _compare(run, runner.replay_afresh(schedule), cause)
    return run


def _check_ambient_read(runner: Runner, schedule: Schedule, touched: tuple[str, str]) -> None:
    advice = "ctx.now" if touched[0] == ambient.WALL_CLOCK else "ctx.random"
    cause = f"{touched[1] or 'a role'} reads {touched[0]}. Use {advice} instead"
    first = _replay_on_altered_machine(runner, schedule, 0)
    for variant in range(1, ALTERED_MACHINES):
        _compare(first, _replay_on_altered_machine(runner, schedule, variant), cause)
    # Another draw may change the world, though none of these did.
    if touched[0] == ambient.GLOBAL_RANDOM:
        raise Nondeterminism(schedule, cause, None)


def _replay_on_altered_machine(runner: Runner, schedule: Schedule, variant: int) -> Run:
    ambient.state.source = ambient.Bent(variant)
    try:
        return runner.replay(schedule)
    finally:
        ambient.state.source = None


def check_fork(run: Run) -> None:
    """Run a world again from a snapshot, as the search does, and compare it with its replay."""
    if run.struck:
        forked = run.runner.replay(run.applied, [site.tick for _, site in run.struck])
        _compare(run, forked, "a fork differs from a replay. Look for state kept outside the roles")


def confirm_failure(replayed: Run, invariant: str, digest: str | None = None) -> None:
    """Require the replay of a failing world to fail the same invariant, with the same digest."""
    if invariant not in replayed.names(FAIL) or (digest is not None and digest != replayed.digest):
        raise Unrepeatable(replayed)


def diagnose(error: Unrepeatable) -> NoReturn:
    """Try each way of running the world again, and raise the most specific cause."""
    run = check_here(error.runner, error.schedule)
    check_fork(run)
    check_elsewhere([(error.runner, run)])
    cause = "a world failed in the search, and passed when it was run again"
    raise Nondeterminism(error.schedule, cause, None) from None


def check_elsewhere(worlds: Sequence[tuple[Runner, Run]]) -> str:
    """Replay worlds in fresh processes, under other hash seeds. Return where they ran."""
    runner = worlds[0][0]
    try:
        scenario = portable.export(runner.scenario)
    except InputError:
        return THIS_PROCESS
    if any(each.template().may_use_sets for each, _ in worlds):
        count = HASH_SEEDS_WITH_SETS
    else:
        count = HASH_SEEDS_WITH_PROCESSES if runner.plan().has_processes else HASH_SEEDS
    seeds = range(1, count + 1)
    asked = [(each.case, run.schedule) for each, run in worlds]
    request = _Request(scenario, runner.scenario.folders, asked, in_full=False)
    answers = _ask_fresh_processes(request, seeds)
    for position, (_, run) in enumerate(worlds):
        summaries = {seed: answer[position] for seed, answer in zip(seeds, answers, strict=True)}
        own = _summary(run)
        if any(summary != own for summary in summaries.values()):
            # Compare two fresh processes if any differ, since this one's hash seed may be random.
            differing = [seed for seed in seeds if summaries[seed] != summaries[1]]
            request = request._replace(worlds=[asked[position]], in_full=True)
            answers = _ask_fresh_processes(request, [1, *differing[:1]])
            one, other, *_ = [answer[0] for answer in answers] + [_transcript(run)]
            cause = (
                "it runs differently in another process. Look for a loop over a set, whose order "
                "depends on the hash seed (use sorted), or for hash(), id() or the date"
            )
            raise Nondeterminism(run.schedule, cause, _difference(one, other))
    return FRESH_PROCESS


def _summary(run: Run) -> tuple[str, list[str]]:
    return run.digest, sorted(c.invariant + c.verdict.name for c in run.conclusions)


class _Request(NamedTuple):
    scenario: bytes
    folders: dict[str, str | None]
    worlds: Sequence[tuple[str, Schedule]]  # Each is a case and a schedule.
    in_full: bool  # Whether to answer with transcripts, or only with summaries.


def _ask_fresh_processes(request: _Request, seeds: Sequence[int]) -> list[list[Any]]:
    """Start a process for each hash seed, and return each one's answer for each world."""
    with tempfile.TemporaryDirectory(dir=scratch.root()) as folder, ExitStack() as cleanup:
        Path(folder, "request").write_bytes(pickle.dumps(request))
        home = str(Path(__file__).parents[2])
        command = [
            sys.executable,
            "-P",
            "-c",
            f"import gc, sys; sys.path.append({home!r}){_FRESH_PROCESS_CODE}",
            folder,
        ]
        children = []
        for seed in seeds:
            errors = cleanup.enter_context(open(Path(folder, f"{seed}.err"), "wb"))
            child = subprocess.Popen(
                [*command, str(seed)],
                env=os.environ | {"PYTHONHASHSEED": str(seed)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
            )
            cleanup.callback(child.wait)
            cleanup.callback(child.kill)
            children.append(child)
            if request.folders:  # Otherwise they would all write in the same folders at once.
                child.wait()
        for seed, child in zip(seeds, children, strict=True):
            if child.wait() or not Path(folder, str(seed)).exists():
                said = Path(folder, f"{seed}.err").read_text(errors="replace").strip().splitlines()
                cause = f"it does not run in a fresh process ({said[-1] if said else 'no message'})"
                raise Nondeterminism((), cause, None)
        return [pickle.loads(Path(folder, str(seed)).read_bytes()) for seed in seeds]


def serve() -> None:
    """Answer one request, in a fresh process."""
    folder, seed = sys.argv[1:]
    data, folders, asked, in_full = pickle.loads(Path(folder, "request").read_bytes())
    scratch.nest_in(folder)
    scenario = portable.receive(data)
    scenario.folders |= folders
    runners = {case: Runner(scenario, case) for case, _ in asked}
    with ambient.patched():
        runs = (runners[case].replay(schedule) for case, schedule in asked)
        answer = [_transcript(run) if in_full else _summary(run) for run in runs]
    put_back(scenario)
    Path(folder, seed).write_bytes(pickle.dumps(answer))
    atexit._run_exitfuncs()
    os._exit(0)  # Tearing the interpreter down would take a tenth of its time.
