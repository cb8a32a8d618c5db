"""Commands that show a run or the demo, start a project, or check the machine."""

from __future__ import annotations

import sys

import click

from worldline.cli.common import BAD_INPUT, Answer, answers, examples, out_option


@click.command(epilog=examples("report --no-open"))
@click.argument("run", required=False)
@click.option(
    "--open/--no-open", "launch", default=True, help="Open it in a browser, or only name it."
)
@out_option
@answers
def report(run: str | None, launch: bool, out: str) -> Answer:
    """Open the report of the latest run, or of the folder RUN."""
    import webbrowser

    from worldline.report.folder import run_file

    path = run_file(run, out, "report.html")
    opened = launch and webbrowser.open(path.resolve().as_uri())
    return Answer(0, {"report": str(path), "opened": opened}, [(str(path), "")])


@click.command(
    epilog=examples("export mermaid", "export junit .worldline/port_alert", "export pytest")
)
@click.argument("form", type=click.Choice(["junit", "sarif", "pytest", "mermaid", "jsonl"]))
@click.argument("run", required=False)
@out_option
def export(form: str, run: str | None, out: str) -> None:
    """Print the latest run, or the folder RUN, for another tool."""
    from worldline.model.errors import InputError
    from worldline.report.folder import EXPORTS, run_file

    key = "failure" if form == "pytest" else "run"
    try:
        click.echo(run_file(run, out, EXPORTS[form], key).read_bytes(), nl=False)
    except InputError as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(BAD_INPUT)


@click.command(epilog=examples("new orders", "new shop --service"))
@click.argument("name")
@click.option("--service", is_flag=True, help="Write a scenario around a command line.")
@answers
def new(name: str, service: bool) -> Answer:
    """Write a small working scenario folder, with its test and a policy."""
    import shlex

    from worldline.workflows.new import scaffold

    files = scaffold(name, service)
    lines = [(f"  wrote {file}", "") for file in files]
    lines += [("", ""), (f"It has a bug. Find it: worldline explore {shlex.quote(name)}", "bold")]
    return Answer(0, {"folder": name, "files": files}, lines)


@click.command(epilog=examples("demo"))
@click.option(
    "--out",
    metavar="DIR",
    help="Keep the repository, the bundle, the public key and the policy there.",
)
@answers
def demo(out: str | None) -> Answer:
    """Tell the whole story: a failure, its transfer, a cheat denied, a repair authorized."""
    from worldline.workflows.demo import tell

    return Answer(
        0, {"steps": tell(out, click.get_current_context().meta["screen"]), "out": out}, ()
    )


@click.command(epilog=examples("doctor"))
@answers
def doctor() -> Answer:
    """Say what this machine can run, and what to install or allow for the rest."""
    from worldline.workflows.doctor import checks, machine

    found, lines = [*checks()], [(machine(), "bold")]
    for name, problem in found:
        lines.append((f"  no   {name}: {problem}", "yellow") if problem else (f"  yes  {name}", ""))
    return Answer(0, {"machine": machine(), "checks": [c._asdict() for c in found]}, lines)
