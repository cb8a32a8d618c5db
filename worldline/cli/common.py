"""What all commands share: their options, their output and their exit codes."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import click

if TYPE_CHECKING:
    from worldline.search.results import Progress

EXIT = {"PASS": 0, "FAIL": 1, "UNKNOWN": 3}
BAD_INPUT = 2


class Answer(NamedTuple):
    """What a command returns: its exit code, its output for --json, and its output for people."""

    code: int
    data: dict[str, Any]
    lines: Iterable[tuple[str, str]]  # text, rich style


out_option = click.option(
    "--out", default=".worldline", show_default=True, metavar="DIR", help="Where runs are kept."
)
case_option = click.option("--case", metavar="NAME", help="One of the scenario's cases.")
expect_option = click.option(
    "--expect",
    type=click.Choice(["fail", "pass", "unknown"], case_sensitive=False),
    help="Exit 0 on this verdict, and 1 on any other.",
)
public_option = click.option("--key", required=True, metavar="PUBLIC.pem")
bundle_option = click.option(
    "--bundle",
    default="bundle.wlb",
    show_default=True,
    metavar="FILE",
    help="The bundle to add to.",
)
commit_option = click.option("--commit", default="HEAD", show_default=True, metavar="REV")
isolation_option = click.option(
    "--isolation",
    type=click.Choice(["auto", "bubblewrap", "process"]),
    default="auto",
    show_default=True,
)
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0.1, 3600),
    default=10,
    show_default=True,
    help="Seconds that one handler may take.",
)


def exit_code(verdict: str, expect: str | None) -> int:
    return EXIT[verdict] if expect is None else int(verdict != expect.upper())


def examples(*commands: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  worldline {command}" for command in commands)


def say(lines: Iterable[tuple[str, str]]) -> None:
    from rich.console import Console
    from rich.text import Text

    from worldline.model.values import printable

    console = Console(soft_wrap=True, highlight=False, no_color=None)
    plain = bool(os.environ.get("NO_COLOR"))
    for text, style in lines:
        console.print(Text(printable(text), style="" if plain else style))


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[int]:
    """Keep what roles print, even from C or a child, off stdout. Yield the real stdout's fd."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield saved
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def answers(command: Callable[..., Answer]) -> Callable[..., None]:
    """Add --json to a command, print its Answer, and turn bad input into exit code 2."""

    @click.option(
        "--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else."
    )
    @functools.wraps(command)
    def run(as_json: bool, **arguments: Any) -> None:
        import json

        from worldline.model.errors import InputError
        from worldline.model.values import printable

        try:
            with _stdout_to_stderr() as stdout:
                # A command that prints while it runs writes to this descriptor.
                click.get_current_context().meta["screen"] = 2 if as_json else stdout
                code, data, lines = command(**arguments)
                shown_lines = [] if as_json else list(lines)
        except (InputError, OSError) as error:
            click.echo(f"error: {printable(str(error))}", err=True)
            code, data, shown_lines = BAD_INPUT, {"error": str(error)}, []
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            code, data, shown_lines = EXIT["UNKNOWN"], {"error": "interrupted"}, []
        if as_json:
            click.echo(json.dumps(data, indent=2))
        elif shown_lines:
            say(shown_lines)
        sys.exit(code)

    return run


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, Callable[[], Progress]], None]]:
    """Show a search's progress on stderr: redrawn on a terminal, or now and then in a log."""
    from shutil import get_terminal_size
    from time import monotonic

    from worldline.report.summary import standing

    terminal = sys.stderr.isatty()
    started = monotonic()
    due, shown = started + (0 if terminal else 3), ""
    samples = deque([(started, 0)])  # Each time, and how many behaviours had been seen by then.
    width = get_terminal_size().columns - 1
    logged: set[str] = set()  # The phases that a log has had a line for.

    def update(phase: str, read: Callable[[], Progress]) -> None:
        nonlocal due, shown
        now = monotonic()
        is_new = phase != shown if terminal else phase not in logged and now > started + 3
        if now < due and not is_new:
            return
        due, shown, found = now + (0.2 if terminal else 10), phase, read()
        logged.add(phase)
        while len(samples) > 1 and samples[1][0] <= now - 10:
            samples.popleft()
        rate = (found.behaviours - samples[0][1]) / max(now - samples[0][0], 0.001)
        samples.append((now, found.behaviours))
        text = f"{phase}, {now - started:.0f} s: {standing(found, rate)}."
        text += " Ctrl-C keeps what is found."
        with contextlib.suppress(OSError):  # A log may be on a full disk.
            click.echo(f"\r{text:{width}.{width}}" if terminal else text, err=True, nl=not terminal)

    try:
        yield update
    finally:
        if terminal:
            click.echo(f"\r{'':{width}}\r", err=True, nl=False)
