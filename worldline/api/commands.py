"""Reading the command line of a Python program, as a shell and then Python would."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from worldline.model.errors import misuse

_PYTHON = re.compile(r"python[\d.]*")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_OPERATORS = frozenset({"|", "||", "&", "&&", ";", "<", ">", ">>", "2>&1"})
_IGNORED_FLAGS = ("-u", "-B", "-q")  # These change nothing that a world can see.
_FORMS = "Give a console script, `python -m module` or `python file.py`."


class Command(NamedTuple):
    form: str  # "file", "module" or "code"
    program: str
    arguments: tuple[str, ...]
    env: tuple[tuple[str, str], ...]
    cwd: str


def read_command(line: Any, env: Any, cwd: Any, home: str) -> Command:
    """`home` is the scenario's folder."""
    if env is not None and not isinstance(env, Mapping):
        raise misuse(f"env= maps names to values, as in {{'PORT': '80'}}, not {env!r}.")
    added = {
        str(name): os.fspath(v) if isinstance(v, os.PathLike) else str(v)
        for name, v in (env or {}).items()
    }
    folder = os.path.normpath(os.path.join(home, os.fspath(cwd or ".")))
    if not os.path.isdir(folder):
        raise misuse(
            f"cwd= names {os.fspath(cwd)}, which is not a folder. Give it from the scenario's."
        )
    words = _words(line)
    while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
        added[assignment[1]], words = assignment[2], words[1:]
    words = words[words[:1] == ["exec"] :]
    if not words:
        raise misuse(f"the command line is empty. {_FORMS}")
    form, program, rest = _program(words, folder, added.get("PATH", os.environ.get("PATH", "")))
    return Command(form, program, tuple(rest), tuple(added.items()), folder)


def _words(line: Any) -> list[str]:
    if isinstance(line, list | tuple):
        return [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in line]
    if not isinstance(line, str):
        raise misuse(f"a command line is a string, not {line!r}.")
    try:
        words = shlex.split(line.replace("\\\n", " "))
    except ValueError as error:
        raise misuse(f"the command line cannot be read: {error}. Mend its quotes.") from None
    if operator := next((word for word in words if word in _OPERATORS), None):
        raise misuse(f"a command is one program, so it cannot use {operator}. Declare each one.")
    return words


def _program(words: list[str], folder: str, path: str) -> tuple[str, str, list[str]]:
    if not _PYTHON.fullmatch(os.path.basename(words[0])):
        return "file", _script(words[0], folder, path), words[1:]
    rest = words[1:]
    while rest and rest[0] in _IGNORED_FLAGS:
        rest = rest[1:]
    if len(rest) > 1 and rest[0] in ("-m", "-c"):
        return "module" if rest[0] == "-m" else "code", rest[1], rest[2:]
    if not rest or rest[0].startswith("-"):
        raise misuse(f"`{shlex.join(words[:3])}` is not a form that a world can start. {_FORMS}")
    if not os.path.exists(os.path.join(folder, rest[0])):
        raise misuse(
            f"there is no {rest[0]} in {os.path.basename(folder)}/. Check the path, or give cwd=."
        )
    return "file", rest[0], rest[1:]


def _script(name: str, folder: str, path: str) -> str:
    """This interpreter's own scripts come first, since it is the one that will run them."""
    places = os.pathsep.join((os.path.dirname(sys.executable), path))
    found = os.path.join(folder, name) if os.sep in name else shutil.which(name, path=places)
    if found is None or not os.path.isfile(found):
        raise misuse(
            f"there is no program {name!r}. Install it beside Worldline, or use `python -m`."
        )
    with open(found, "rb") as file:
        head = file.read(400)
    if not found.endswith(".py") and not (head.startswith(b"#!") and b"python" in head):
        raise misuse(f"{name} is not a Python program, so a world cannot run it. {_FORMS}")
    return found
