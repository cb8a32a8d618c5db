"""Explore, replay and transfer, whole: what the commands and `wl.explore` and `wl.replay` do."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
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
    from worldline.genome.moments import Survey
    from worldline.genome.transfer import MAX_BINDINGS, Binder

    baseline = Survey(search.executor.runner, ())
    search.branches += 1
    for name, path in library().items():
        binder = Binder(load_genome(path), search.executor.runner, baseline)
        run = binder.bind(min(MAX_BINDINGS, branches_left()))
        search.branches += binder.branches
        if run is not None:
            yield f"the genome {name}", run.applied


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


def transfer(
    path: Path, source: str, spec: str, out: Path, suffix: str = ""
) -> tuple[Transfer, str | None]:
    """Also gives the command that replays what it reproduced."""
    from worldline.genome import transfer as binding

    genome, scenario = load_genome(path), load(spec)
    folder = RunFolder(out, scenario.name, spec, f"-transfer{suffix}")
    try:
        with ambient.patched():
            result = binding.transfer(genome, scenario)
    except (audit.Nondeterminism, ProcessDied) as error:
        result = binding.Transfer(
            scenario.name, genome["reading"], unmet=[f"deterministic: {error}"]
        )
    result.genome, result.run_dir = source, str(folder.path)
    folder.write_transfer(result.to_json(), result.failures, genome)
    return result, next(iter(folder.replay_commands(result.failures)), None)
