"""Commands that show a run or the demo, start a project, or check the machine."""

from __future__ import annotations

import sys

import click

from worldline.cli.common import BAD_INPUT, EXIT, Answer, answers, examples, out_option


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


@click.command(
    epilog=examples(
        "new checks --from Procfile --requests shop.har", "new orders", "new shop --service"
    )
)
@click.argument("name")
@click.option("--from", "procfile", metavar="PROCFILE", help="Run this Procfile's processes.")
@click.option("--requests", metavar="FILE", help="Send them those of an .http or a HAR file.")
@click.option("--service", is_flag=True, help="Write a scenario around a command line.")
@answers
def new(name: str, procfile: str | None, requests: str | None, service: bool) -> Answer:
    """Write a scenario for your Procfile, or a small working one with its test and a policy."""
    import shlex

    from worldline.model.errors import InputError
    from worldline.workflows.new import scaffold

    if procfile is not None or requests is not None:
        if procfile is None or requests is None or service:
            raise InputError("give both --from and --requests, and no --service.")
        return _new_from(name, procfile, requests)
    files = scaffold(name, service)
    lines = [(f"  wrote {file}", "") for file in files]
    lines += [("", ""), (f"It has a bug. Find it: worldline explore {shlex.quote(name)}", "bold")]
    return Answer(0, {"folder": name, "files": files}, lines)


def _new_from(name: str, procfile: str, requests: str) -> Answer:
    from worldline.workflows.from_procfile import write_and_try

    made = write_and_try(name, procfile, requests)
    lines = [(f"  wrote {file}", "") for file in made.files] + [(f"  {x}", "") for x in made.notes]
    lines += [("", ""), *((f"Missing: {text}", "yellow") for text in made.missing)]
    lines += [(f"  {line}", "dim") for line in made.output]
    then = "Mend that, and then search" if made.missing else "The baseline runs. Search it"
    lines.append((f"{then}: {made.command}", "bold"))
    return Answer(EXIT["UNKNOWN"] if made.missing else 0, {"folder": name, **made._asdict()}, lines)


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
