"""Commands that find failures."""

from __future__ import annotations

from typing import Any

import click

from worldline.cli.common import (
    BAD_INPUT,
    EXIT,
    Answer,
    answers,
    case_option,
    examples,
    exit_code,
    expect_option,
    out_option,
    progress,
    say,
)


@click.command("list", epilog=examples("list"))
@answers
def list_scenarios() -> Answer:
    """List the bundled scenarios."""
    from worldline.run.loader import catalogue

    entries = catalogue()
    lines = [
        (f"{e['name']:<22}{':fixed' if e['has_fixed'] else '':<8}{e['about']}", "") for e in entries
    ]
    return Answer(0, {"scenarios": entries}, lines)


@click.command(
    epilog=examples(
        "explore port_alert",
        "explore port_alert:fixed --workers 2",
        "explore checkout --all --budget 1",
    )
)
@click.argument("scenario")
@click.option("--strategy", default="guided", show_default=True, metavar="guided|random|exhaustive")
@click.option("--seed", default=0, show_default=True, help="Varies the order of the search.")
@click.option(
    "--branches",
    type=click.IntRange(1),
    default=100_000,
    show_default=True,
    help="The most worlds to run.",
)
@click.option("--time", type=float, metavar="SECONDS", help="A deadline for the whole command.")
@click.option(
    "--budget",
    type=click.IntRange(0),
    help="The most faults in a world, in place of the scenario's own.",
)
@click.option("--workers", type=click.IntRange(1), default=1, help="Local processes to use.")
@click.option("--cluster", metavar="ADDRESS", help="A Dask scheduler to use instead.")
@click.option("--all", is_flag=True, help="Go on after a failure, and group failures by cause.")
@click.option("--fresh", is_flag=True, help="Ignore failures saved earlier.")
@click.option("--resume", is_flag=True, help="Go on from where the last search stopped.")
@click.option("--genomes", is_flag=True, help="Try the library of genomes before searching.")
@case_option
@expect_option
@out_option
@answers
def explore(
    scenario: str, fresh: bool, genomes: bool, expect: str | None, out: str, **settings: Any
) -> Answer:
    """Search for a failure, shrink it and explain it.

    SCENARIO is a bundled name, a scenario folder, or path/to/file.py:function.
    """
    from worldline.report.terminal import exploration_lines
    from worldline.search.explore import Options
    from worldline.workflows.explore import explore_with

    with progress() as update:
        options = Options(**settings, display=update)
        result, replays = explore_with(scenario, options, out, fresh=fresh, genomes=genomes)
    return Answer(
        exit_code(result.verdict, expect), result.to_json(), exploration_lines(result, replays)
    )


@click.command(
    epilog=examples("replay port_alert", "replay port_alert .worldline/port_alert/schedule.json")
)
@click.argument("scenario")
@click.argument("schedule", required=False)
@click.option("--trace", metavar="FILE", help="Write the whole trace there, as JSON lines.")
@click.option("--output", is_flag=True, help="Show what each role printed.")
@case_option
@expect_option
@out_option
@answers
def replay(
    scenario: str,
    schedule: str | None,
    trace: str | None,
    output: bool,
    case: str | None,
    expect: str | None,
    out: str,
) -> Answer:
    """Run one world: a schedule's, or the baseline."""
    from worldline.model.files import NoRoom, refuse_to_replace, write_atomic
    from worldline.report.exports import trace_lines
    from worldline.report.terminal import replay_lines
    from worldline.run.loader import imported_files, locate
    from worldline.workflows.replay import replay as replay_world

    refuse_to_replace(trace, schedule, locate(scenario)[0])
    result = replay_world(scenario, schedule, case=case, out=out, output=output)
    if trace is not None and result._run is not None:
        refuse_to_replace(trace, *imported_files())
        try:
            write_atomic(trace, "".join(trace_lines(result._run)))
        except NoRoom as error:
            result.unsaved = str(error)
    return Answer(exit_code(result.verdict, expect), result.to_json(), replay_lines(result))


@click.command(
    epilog=examples(
        "debug port_alert .worldline/port_alert/schedule.json --at failure",
        "debug port_alert .worldline/port_alert/schedule.json --at 12",
    )
)
@click.argument("scenario")
@click.argument("schedule", required=False)
@click.option("--at", metavar="EVENT|failure", help="Stop in pdb at this event's id, or there.")
@case_option
def debug(scenario: str, schedule: str | None, at: str | None, case: str | None) -> None:
    """Replay one world in the foreground, where breakpoint() and a debugger work."""
    import sys

    from worldline.model.errors import InputError
    from worldline.model.values import printable
    from worldline.report.terminal import heading
    from worldline.workflows.debug import debug_world

    try:
        result = debug_world(scenario, schedule, case, at)
    except (InputError, OSError) as error:
        click.echo(f"error: {printable(str(error))}", err=True)
        sys.exit(BAD_INPUT)
    if result is None:
        sys.exit(EXIT["UNKNOWN"])
    reasons = [f.reason for f in result.failures] + [u["reason"] for u in result.unknown]
    lines = [(f"  {line}", "") for reason in reasons for line in reason.splitlines()]
    say([heading(result.verdict, ", ".join(result.failed), result.scenario), *lines])
    sys.exit(EXIT[result.verdict])


_AS_VERDICT = {"REPRODUCED": "FAIL", "NOT_REPRODUCED": "PASS", "PRECONDITIONS_UNMET": "UNKNOWN"}


@click.command(
    epilog=examples("transfer genome.json convoy_lostlink", "transfer --all blind_retry")
)
@click.argument("names", nargs=-1, metavar="GENOME SCENARIO")
@click.option("--all", "whole_library", is_flag=True, help="Try every bundled genome on SCENARIO.")
@expect_option
@out_option
@answers
def transfer(names: tuple[str, ...], whole_library: bool, expect: str | None, out: str) -> Answer:
    """Try the mechanism of one failure on another scenario.

    GENOME is a path; or that file from the latest explore; or a bundled name.
    """
    from pathlib import Path

    from worldline.genome.format import library
    from worldline.report.terminal import audit_lines, transfer_lines
    from worldline.workflows.transfer import find_genome, transfers

    if len(names) != (1 if whole_library else 2):
        raise click.UsageError("Give GENOME and SCENARIO, or --all and SCENARIO.")
    if whole_library:
        genomes = [(path, f"{name}, from the library") for name, path in library().items()]
    else:
        genomes = [find_genome(names[0], Path(out))]
    done = [*transfers(genomes, names[-1], Path(out))]
    data = min(done, key=lambda pair: list(_AS_VERDICT).index(pair[0].outcome))[0].to_json()
    if whole_library:
        data["branches"] = sum(result.branches for result, _ in done)
        data["transfers"] = [result.to_json() for result, _ in done]
        lines = audit_lines(dict(zip(library(), done, strict=True)))
    else:
        lines = transfer_lines(*done[0])
    return Answer(exit_code(_AS_VERDICT[data["outcome"]], expect), data, lines)


@click.command(epilog=examples("linearizable history.edn --model kv"))
@click.argument("history")
@click.option("--model", type=click.Choice(["register", "kv"]), required=True)
@click.option(
    "--limit",
    type=click.IntRange(1),
    default=3_000_000,
    show_default=True,
    help="The most steps to try before UNKNOWN.",
)
@expect_option
@answers
def linearizable(history: str, model: str, limit: int, expect: str | None) -> Answer:
    """Check a Jepsen history: log lines, EDN or JSON lines."""
    from worldline.check.histories import check_history
    from worldline.report.terminal import heading

    verdict, count = check_history(history, model, limit)
    witness = [str(item) for item in verdict.witness]
    data = {
        "verdict": verdict.name,
        "operations": count,
        "reason": verdict.reason,
        "witness": witness,
    }
    lines = [heading(verdict.name, f"linearizable as a {model}", history)]
    lines += [
        (f"  {text}", "")
        for text in (verdict.reason or f"All {count:,} operations fit one order.", *witness)
    ]
    return Answer(exit_code(verdict.name, expect), data, lines)


@click.command(epilog=examples("benchmark checkout --seeds 3 --out results"))
@click.argument("scenarios", nargs=-1)
@click.option("--seeds", type=click.IntRange(1), default=20, show_default=True)
@click.option(
    "--branches",
    type=click.IntRange(2),
    default=1000,
    show_default=True,
    help="The cap when looking for a first failure.",
)
@click.option(
    "--all-branches",
    type=click.IntRange(2),
    default=100,
    show_default=True,
    help="The branches of each --all search.",
)
@click.option("--workers", type=click.IntRange(1), default=1, help="Searches to run side by side.")
@click.option("--out", default="experiments/out", show_default=True, metavar="DIR")
@answers
def benchmark(scenarios: tuple[str, ...], out: str, **settings: int) -> Answer:
    """Measure guided search against random baselines."""
    from worldline.report.benchmark import benchmark_lines, write_benchmark
    from worldline.workflows import benchmark as measuring

    data = measuring.benchmark(
        scenarios, lambda name: click.echo(f"measuring {name}", err=True), **settings
    )
    return Answer(0, data, benchmark_lines(data, write_benchmark(data, out)))
