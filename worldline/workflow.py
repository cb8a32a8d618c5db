"""Explore, replay and transfer, whole: what the commands and `wl.explore` and `wl.replay` do."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from worldline.api.scenario import Scenario
from worldline.genome.format import library, load_genome
from worldline.hosts.children import ProcessDied
from worldline.machine import ambient
from worldline.model.errors import InputError, suggest
from worldline.model.files import PathLike
from worldline.model.interventions import Schedule
from worldline.model.verdicts import UNKNOWN
from worldline.report.folder import RunFolder, latest
from worldline.run import inputs
from worldline.run.loader import load
from worldline.run.runner import Runner
from worldline.run.schedules import parse_schedule, read_schedule
from worldline.search import audit
from worldline.search.engine import Search
from worldline.search.explore import DEFAULT_BRANCHES, Explorer, Options
from worldline.search.results import Exploration, Replay, replay_of
from worldline.search.saved import Saved

if TYPE_CHECKING:
    from worldline.genome.transfer import Transfer

AUDIT_BINDINGS = 20  # For each genome and case, where the whole library is tried.


def _spec(named: Scenario | PathLike, scenario: Scenario) -> str:
    """How to name the scenario in a command."""
    if not isinstance(named, Scenario):
        return os.fspath(named)
    code = scenario.function.__code__
    return scenario.spec or f"{os.path.relpath(code.co_filename)}:{code.co_name}"


def explore(
    scenario: Scenario | PathLike,
    *,
    strategy: str = "guided",
    seed: int = 0,
    branches: int = DEFAULT_BRANCHES,
    time: float | None = None,
    budget: int | None = None,
    workers: int = 1,
    cluster: str | None = None,
    all: bool = False,
    fresh: bool = False,
    resume: bool = False,
    genomes: bool = False,
    case: str | None = None,
    out: PathLike | None = None,
) -> Exploration:
    """Search for a failure. Files are read and written only if `out` names a folder."""
    options = Options(strategy, seed, branches, budget, workers, cluster, all, case, resume=resume)
    options.time = time
    return explore_with(scenario, options, out, fresh=fresh, genomes=genomes)[0]


def explore_with(
    named: Scenario | PathLike,
    options: Options,
    out: PathLike | None,
    *,
    fresh: bool = False,
    genomes: bool = False,
    first: Sequence[tuple[str, Schedule]] = (),
    command: str | None = None,
) -> tuple[Exploration, list[str]]:
    """Also gives the command that replays each failure."""
    with inputs.recording() as opened:
        scenario = load(named)
    options.files = inputs.digests(opened)
    folder = None if out is None else RunFolder(Path(out), scenario.name, _spec(named, scenario))
    if folder is not None:
        folder.command = command
    if options.resume and folder is None:
        raise InputError("resume needs out=, the folder of the search that was stopped.")

    def opener(search: Search) -> Iterator[tuple[str, Schedule]]:
        yield from first
        if folder is not None and not fresh and not options.resume:
            for schedule in Saved(folder.out, scenario, search.executor.runner.case).load():
                yield "a failure saved earlier", schedule
        if genomes:
            yield from _from_library(search, lambda: options.branches - 1 - explorer.spent())

    options.opener, options.journals = opener, folder.path if folder else None
    explorer = Explorer(scenario, options)
    result = explorer.explore()
    if folder is None:
        return result, []
    extracted = []
    if result.failures:
        from worldline.genome.extract import extract

        extracted = [extract(failure) for failure in result.failures]
    for case in scenario.cases:
        if schedules := [f.schedule for f in result.failures if f.case == case and f.schedule]:
            Saved(folder.out, scenario, case).add(schedules)
    folder.write_exploration(result, extracted)
    return result, folder.replay_commands(result.failures)


def _from_library(
    search: Search, branches_left: Callable[[], int]
) -> Iterator[tuple[str, Schedule]]:
    from worldline.genome.binder import Binder
    from worldline.genome.survey import Worlds

    worlds = Worlds(search.executor.runner)
    for name, path in library().items():
        before, found = worlds.branches, None
        for found in islice(Binder(load_genome(path), worlds).attempts(), AUDIT_BINDINGS):
            search.branches += worlds.branches - before
            before = worlds.branches
            if found is not None or branches_left() < 2:
                break
        search.branches += worlds.branches - before
        if found is not None:
            yield f"the genome {name}", found.survey.run.applied
        if branches_left() < 2:
            return


def replay(
    scenario: Scenario | PathLike,
    schedule: Sequence[dict[str, Any]] | PathLike | None = None,
    *,
    case: str | None = None,
    out: PathLike | None = None,
) -> Replay:
    """Run one world. With `out`, it is also re-checked in a fresh process and written there."""
    if isinstance(schedule, str | os.PathLike):
        interventions = read_schedule(schedule)
    else:
        interventions = parse_schedule(() if schedule is None else schedule)
    loaded = load(scenario)
    runner = Runner(loaded, case)
    # A caller in Python may look at its own objects afterwards, so they keep what the world did.
    run_it = runner.replay_in_place if out is None else runner.replay
    try:
        with ambient.patched():
            run = run_it(interventions)
    except ProcessDied as error:
        unknown = [{"invariant": "process", "case": runner.case, "reason": str(error)}]
        return Replay(loaded.name, runner.case, UNKNOWN, [], "", [], [], unknown, [])
    result = replay_of(run)
    try:
        if out is not None or run.touched is not None:
            with runner.keeping_changes():
                audit.check_here(runner, interventions, run)
        if out is not None and not run.is_endless:
            audit.check_elsewhere([(runner, run)])
    except audit.Nondeterminism as error:
        result.verdict, result.failed, result.failures = UNKNOWN, [], []
        result.nondeterminism = error.report
        result.unknown = [{"invariant": "determinism", "reason": str(error)}]
    if out is not None:
        RunFolder(Path(out), loaded.name, _spec(scenario, loaded), "-replay").write_replay(result)
    return result


def find_genome(name: str, out: Path) -> tuple[Path, str]:
    """A path; or that file from the latest explore that wrote one; or a bundled name."""
    if Path(name).is_file():
        return Path(name), name
    folder = latest(out, "failure")
    if folder is not None and (folder / name).is_file():
        return folder / name, f"{folder / name}, from the latest explore"
    bundled = library()
    if (stem := name.removesuffix(".json")) in bundled:
        return bundled[stem], f"{stem}, from the library"
    raise InputError(
        f"there is no genome {name!r}: no such file, here or from the latest explore. "
        f"Run `worldline explore` first, or name a bundled one. {suggest(stem, bundled)}"
    )


def transfers(
    genomes: Sequence[tuple[Path, str]], spec: str, out: Path
) -> Iterator[tuple[Transfer, str | None]]:
    """Each genome has its path, and words for where it is from.

    With each result comes the command that replays what it reproduced.
    """
    from worldline.genome.binder import MAX_BINDINGS
    from worldline.genome.transfer import Target, Transfer

    loaded = [load_genome(path) for path, _ in genomes]
    scenario, is_audit = load(spec), len(genomes) > 1
    target = Target(scenario)
    for genome, (path, source) in zip(loaded, genomes, strict=True):
        folder = RunFolder(out, scenario.name, spec, "-transfer" + f"-{path.stem}" * is_audit)
        try:
            with ambient.patched():
                result = target.transfer(genome, AUDIT_BINDINGS if is_audit else MAX_BINDINGS)
        except (audit.Nondeterminism, ProcessDied) as error:
            result = Transfer(scenario.name, genome["reading"], unmet=[f"deterministic: {error}"])
        result.genome, result.run_dir = source, str(folder.path)
        folder.write_transfer(result.to_json(), result.failures, genome)
        yield result, next(iter(folder.replay_commands(result.failures)), None)
