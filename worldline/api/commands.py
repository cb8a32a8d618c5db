"""Reading a command line, as a shell and then Python would."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from itertools import dropwhile
from typing import Any, NamedTuple

from worldline.model.errors import misuse

_PYTHON = re.compile(r"python[\d.]*")
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_OPERATOR = re.compile(r"[|&;<>]+")
_SUBSTITUTION = re.compile(r"\$\(|`|\$\{\w+:?[-=?+]")
_IGNORED_FLAGS = ("-u", "-B", "-q")  # These change nothing that a world can see.
_FORMS = "Give a console script, `python -m module` or `python file.py`"
SHELL = "/bin/sh"


class Command(NamedTuple):
    words: tuple[str, ...]  # The first is the path of the program.
    env: tuple[tuple[str, str], ...]
    cwd: str
    native: bool | None  # As it was declared.
    # How the Python host starts it: "file", "module" or "code", and then its `sys.argv`.
    python: tuple[str, ...] = ()
    is_for_shell: bool = False


def read_command(line: Any, env: Any, cwd: Any, home: str, native: Any = None) -> Command:
    """`home` is the scenario's folder."""
    if native not in (None, True, False):
        raise misuse(f"native= is True, False or None, not {native!r}.")
    added, folder = read_variables(env), read_cwd(cwd, home)
    words = _words(line)
    if isinstance(line, str) and (operator := _operator_in(line)):
        if native is False:
            raise misuse(f"the Python host cannot run {operator}. Leave out native=False.")
        return Command((SHELL, "-c", line), tuple(added.items()), folder, native, (), True)
    while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
        added[assignment[1]], words = assignment[2], words[1:]
    words = words[words[:1] == ["exec"] :]
    if not words:
        raise misuse("the command line is empty. Give a program and its arguments.")
    if _PYTHON.fullmatch(os.path.basename(words[0])):
        program, python = sys.executable, _python_arguments(words[1:], folder)
    else:
        program = _find(words[0], folder, added.get("PATH", os.environ.get("PATH", "")))
        python = ("file", program, *words[1:]) if _is_python_script(program) else ()
    if native is False and not python:
        raise misuse(
            f"the Python host cannot start `{shlex.join(words[:3])}`. {_FORMS}, or leave out "
            "native=False."
        )
    start = (sys.executable, program) if python and program != sys.executable else (program,)
    return Command((*start, *words[1:]), tuple(added.items()), folder, native, python)


def read_variables(env: Any) -> dict[str, str]:
    if env is not None and not isinstance(env, Mapping):
        raise misuse(f"env= maps names to values, as in {{'PORT': '80'}}, not {env!r}.")
    return {
        str(name): os.fspath(v) if isinstance(v, os.PathLike) else str(v)
        for name, v in (env or {}).items()
    }


def read_cwd(cwd: Any, home: str) -> str:
    folder = os.path.normpath(os.path.join(home, os.fspath(cwd or ".")))
    if not os.path.isdir(folder):
        raise misuse(
            f"cwd= names {os.fspath(cwd)}, which is not a folder. Give it from the scenario's."
        )
    return folder


def _words(line: Any) -> list[str]:
    if isinstance(line, list | tuple):
        return [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in line]
    if not isinstance(line, str):
        raise misuse(f"a command line is a string, not {line!r}.")
    try:
        return shlex.split(line.replace("\\\n", " "))
    except ValueError as error:
        raise misuse(f"the command line cannot be read: {error}. Mend its quotes.") from None


def _operator_in(line: str) -> str | None:
    """What makes it a script for a shell, such as a pipe, and not one program."""
    unquoted = re.sub(r"\\.|'[^']*'", "", line, flags=re.DOTALL)
    found = _SUBSTITUTION.search(unquoted) or _OPERATOR.search(re.sub(r'"[^"]*"', "", unquoted))
    return found[0] if found else None


def _python_arguments(words: list[str], folder: str) -> tuple[str, ...]:
    """Empty if they are of no form that the Python host can start."""
    rest = [*dropwhile(_IGNORED_FLAGS.__contains__, words)]
    if len(rest) > 1 and rest[0] in ("-m", "-c"):
        return "module" if rest[0] == "-m" else "code", *rest[1:]
    if not rest:
        raise misuse(f"`python` is given no program. {_FORMS}.")
    if rest[0].startswith("-"):
        return ()
    if not os.path.exists(os.path.join(folder, rest[0])):
        raise misuse(
            f"there is no {rest[0]} in {os.path.basename(folder)}/. Check the path, or give cwd=."
        )
    return "file", *rest


def _find(name: str, folder: str, path: str) -> str:
    """This interpreter's own scripts come first, since it is the one that will run them."""
    places = os.pathsep.join((os.path.dirname(sys.executable), path))
    found = os.path.join(folder, name) if os.sep in name else shutil.which(name, path=places)
    if found is None or not os.path.isfile(found):
        raise misuse(f"there is no program {name!r}. Install it, or give its path.")
    return os.path.normpath(found)


def _is_python_script(path: str) -> bool:
    with open(path, "rb") as file:
        head = file.read(400)
    lines = head.splitlines()[: 2 if b"'''exec'" in head else 1]  # As pip writes a long path.
    return path.endswith(".py") or (head.startswith(b"#!") and b"python" in b"".join(lines))
