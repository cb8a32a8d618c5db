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
    """Whatever a role prints, even from C or a child process, stays out of the result."""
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
    """Adds --json, prints the answer in the form asked for, and turns bad input into exit 2."""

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
                # For a command that talks as it goes.
                click.get_current_context().meta["screen"] = 2 if as_json else stdout
                code, data, lines = command(**arguments)
                told = [] if as_json else list(lines)
        except (InputError, OSError) as error:
            click.echo(f"error: {printable(str(error))}", err=True)
            code, data, told = BAD_INPUT, {"error": str(error)}, []
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            code, data, told = EXIT["UNKNOWN"], {"error": "interrupted"}, []
        if as_json:
            click.echo(json.dumps(data, indent=2))
        elif told:
            say(told)
        sys.exit(code)

    return run


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[Callable[[], Progress]], None]]:
    """Silent for a second; then one line on stderr, redrawn on a terminal and rare in a log."""
    from shutil import get_terminal_size
    from time import monotonic

    from worldline.report.summary import standing

    terminal = sys.stderr.isatty()
    started = monotonic()
    due = started + (1 if terminal else 3)
    past = deque([(started, 0)])  # Each time, and how many behaviours had been seen by then.
    width = get_terminal_size().columns - 1

    def update(read: Callable[[], Progress]) -> None:
        nonlocal due
        if (now := monotonic()) >= due:
            due, found = now + (0.2 if terminal else 10), read()
            while len(past) > 1 and past[1][0] <= now - 10:
                past.popleft()
            rate = (found.behaviours - past[0][1]) / (now - past[0][0])
            past.append((now, found.behaviours))
            text = f"{title}, {now - started:.0f} s: {standing(found, rate)}."
            text += " Ctrl-C keeps what is found."
            click.echo(f"\r{text:{width}.{width}}" if terminal else text, err=True, nl=not terminal)

    try:
        yield update
    finally:
        if terminal and due > started + 1:
            click.echo(f"\r{'':{width}}\r", err=True, nl=False)
