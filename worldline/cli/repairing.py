"""Commands that hand a failure to a coding agent to repair."""

from __future__ import annotations

from typing import Any

import click

from worldline.cli.common import (
    Answer,
    answers,
    examples,
    isolation_option,
    out_option,
    timeout_option,
)


@click.command(epilog=examples("brief"))
@click.argument("run", required=False)
@out_option
@answers
def brief(run: str | None, out: str) -> Answer:
    """Write the latest failure, or that in the folder RUN, as a task for a coding agent."""
    from worldline.attest.brief import write_brief
    from worldline.report.folder import run_file

    folder = run_file(run, out, "result.json", "failure").parent
    path, text = write_brief(folder)
    return Answer(0, {"path": str(path), "brief": text}, [(line, "") for line in text.splitlines()])


@click.command(epilog=examples("repair orders --agent 'my-agent --yes' --attempts 3"))
@click.argument("scenario")
@click.option("--agent", required=True, metavar="COMMAND", help="A shell command line.")
@click.option("--attempts", type=click.IntRange(1, 100), default=3, show_default=True)
@click.option(
    "--agent-timeout",
    type=click.FloatRange(0.1),
    default=1800,
    show_default=True,
    help="Seconds that one attempt may take.",
)
@click.option("--policy", metavar="P.toml", help="For its `allow` and `under_test`.")
@click.option("--branches", type=click.IntRange(1), default=100_000, show_default=True)
@isolation_option
@timeout_option
@answers
def repair(
    agent: str, attempts: int, agent_timeout: float, policy: str | None, **request: Any
) -> Answer:
    """Have a coding agent repair the failure of SCENARIO at HEAD, in a work tree of its own."""
    from worldline.attest import repair as repairs
    from worldline.attest.policy import read_policy
    from worldline.attest.terminal import repair_lines

    if policy is not None:
        rules = read_policy(policy)
        request |= {"allow": rules.allow, "under_test": rules.under_test}
    result = repairs.repair(agent, attempts, agent_timeout, request)
    return Answer(0 if result["outcome"] == repairs.REPAIRED else 1, result, repair_lines(result))
