"""The determinism check: the same schedule must give the same events, wherever it runs."""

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
from typing import Any, NamedTuple

from worldline.machine import ambient
from worldline.model import events
from worldline.model.errors import InputError
from worldline.model.interventions import Schedule, to_json
from worldline.run.run import Run
from worldline.run.runner import Runner
from worldline.search import portable

BENT_MACHINES = 12
EXCERPT = 40  # Characters on each side of a difference that a phrase does not show.
# A set of two strings has the same order under another hash seed half of the time.
# A process's libraries may use sets too, but each fresh process must import them all.
HASH_SEEDS, HASH_SEEDS_WITH_PROCESSES, HASH_SEEDS_WITH_SETS = 2, 3, 8
# Most of a fresh process's life is importing, so it does not collect garbage until that is done.
_FRESH = """
gc.disable()
from worldline.search.audit import serve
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


class Account(NamedTuple):
    """A run, reduced to what can be compared across processes."""

    lines: list[str]
    phrases: list[str]


def account(run: Run) -> Account:
    ending = f"the verdict is {run.verdict} {sorted(c.invariant for c in run.conclusions)}"
    lines = [events.canonical(record) for record in run.log]
    phrases = [f"at {r.tick} {events.describe(r, 200)}" for r in run.log]
    return Account([*lines, ending], [*phrases, ending])


def _difference(one: Account, other: Account) -> dict[str, Any] | None:
    for index, (a, b) in enumerate(zip(one.lines, other.lines, strict=False)):
        if a != b:
            told = [one.phrases[index], other.phrases[index]]
            if told[0] == told[1]:
                at = next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), 0)
                start = max(0, at - EXCERPT)
                told = [f"{told[0]}, with …{line[start : at + EXCERPT]}…" for line in (a, b)]
            return {"index": index, "one": told[0], "other": told[1]}
    return None


def _compare(one: Run, other: Run, cause: str) -> None:
    if (one.log != other.log and one.digest != other.digest) or one.names("FAIL") != other.names(
        "FAIL"
    ):
        raise Nondeterminism(one.schedule, cause, _difference(account(one), account(other)))


def check_here(runner: Runner, schedule: Schedule, run: Run | None = None) -> Run:
    """Run a world twice; and if it reads the machine, on machines that answer differently."""
    with ambient.patched():
        run = run or runner.replay(schedule)
        if run.touched is not None:
            _check_bent(runner, schedule, run.touched)
        cause = "two runs in one process differ. Look for state kept outside the roles"
        if not run.is_endless:
            _compare(run, runner.replay(schedule), cause)
    return run


def _check_bent(runner: Runner, schedule: Schedule, touched: tuple[str, str]) -> None:
    advice = "ctx.now" if touched[0] == ambient.WALL_CLOCK else "ctx.random"
    cause = f"{touched[1] or 'a role'} reads {touched[0]}. Use {advice} instead"
    runs = []
    for variant in range(BENT_MACHINES):
        ambient.state.source = ambient.Bent(variant)
        try:
            runs.append(runner.replay(schedule))
        finally:
            ambient.state.source = None
        _compare(runs[0], runs.pop() if variant else runs[0], cause)
    if touched[0] == ambient.GLOBAL_RANDOM:  # A rare draw may differ, though none of these did.
        raise Nondeterminism(schedule, cause, None)


def check_fork(runner: Runner, run: Run) -> None:
    """A second line of defence: a fork should be exact, or not be made at all."""
    applied = run.struck
    if applied:
        forked = runner.replay(run.applied, [site.tick for _, site in applied])
        _compare(run, forked, "a fork differs from a replay. Look for state kept outside the roles")


def check_elsewhere(worlds: Sequence[tuple[Runner, Run]]) -> str:
    """Replay in fresh processes, under other hash seeds. Says how the worlds were re-checked."""
    runner = worlds[0][0]
    try:
        scenario = portable.export(runner.scenario)
    except InputError:
        return "this process"
    uses_sets = any(r.template().may_use_sets for r, _ in worlds)
    count = HASH_SEEDS_WITH_PROCESSES if runner.plan().has_processes else HASH_SEEDS
    seeds = range(1, 1 + (HASH_SEEDS_WITH_SETS if uses_sets else count))
    asked = [(r.case, run.schedule) for r, run in worlds]
    answers = _ask(seeds, (scenario, asked, False))
    for position, (_, run) in enumerate(worlds):
        summaries = [answer[position] for answer in answers]
        own = _summary(run)
        if any(summary != own for summary in summaries):
            # Two fresh processes, where they differ, so that the report is the same everywhere.
            odd = next(
                (s for s, x in zip(seeds, summaries, strict=True) if x != summaries[0]), None
            )
            told = _ask([1] if odd is None else [1, odd], (scenario, [asked[position]], True))
            pair = [Account(*answer[0]) for answer in told] + [account(run)]
            cause = (
                "it runs differently in another process. Look for a loop over a set, whose order "
                "depends on the hash seed (use sorted), or for hash(), id() or the date"
            )
            raise Nondeterminism(run.schedule, cause, _difference(pair[0], pair[1]))
    return "a fresh process"


def _summary(run: Run) -> tuple[str, list[str]]:
    return run.digest, sorted(c.invariant + c.verdict.name for c in run.conclusions)


def _ask(seeds: Sequence[int], request: Any) -> list[Any]:
    with tempfile.TemporaryDirectory(prefix="worldline-") as folder, ExitStack() as cleanup:
        Path(folder, "request").write_bytes(pickle.dumps(request))
        home = str(Path(__file__).parents[2])
        command = [
            sys.executable,
            "-P",
            "-c",
            f"import gc, sys; sys.path.append({home!r}){_FRESH}",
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
        for seed, child in zip(seeds, children, strict=True):
            if child.wait() or not Path(folder, str(seed)).exists():
                said = Path(folder, f"{seed}.err").read_text(errors="replace").strip().splitlines()
                cause = f"it does not run in a fresh process ({said[-1] if said else 'no message'})"
                raise Nondeterminism((), cause, None)
        return [pickle.loads(Path(folder, str(seed)).read_bytes()) for seed in seeds]


def serve() -> None:
    """The fresh process."""
    folder, seed = sys.argv[1:]
    data, asked, in_full = pickle.loads(Path(folder, "request").read_bytes())
    scenario = portable.receive(data)
    runners = {case: Runner(scenario, case) for case, _ in asked}
    with ambient.patched():
        runs = (runners[case].replay(schedule) for case, schedule in asked)
        answer = [tuple(account(run)) if in_full else _summary(run) for run in runs]
    Path(folder, seed).write_bytes(pickle.dumps(answer))
    atexit._run_exitfuncs()
    os._exit(0)  # Tearing the interpreter down would take a tenth of its time.
