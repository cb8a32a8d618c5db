"""The `{{variables}}` of an `.http` file. Some are known as it is read, others as it is sent."""

from __future__ import annotations

import json
import os
import random
import re
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import format_datetime
from pathlib import Path
from typing import Any

from worldline.model.errors import InputError, suggest
from worldline.model.files import read_json
from worldline.recordings.env_file import read_env
from worldline.recordings.messages import Response, values_of

MAX_NESTING, MAX_CHARACTERS = 20, 1 << 24  # Of variables in variables, and of what they grow to.
VARIABLE = re.compile(r"\{\{\s*([^{}]+?)\s*\}\}")

_SETTINGS_FILES = ("http-client.env.json", "http-client.private.env.json")
_FROM_ENVIRONMENT = re.compile(r"\$(dotenv|processEnv|env)[ .]+(\w+)")
_SET_IN_SCRIPT = re.compile(
    r"""client\.global\.set\(\s*["']([^"']+)["']\s*,\s*response\.
    (body[\w.\[\]"'-]*|headers\.valueOf\([^)]*\))\s*\)""",
    re.VERBOSE,
)
_DYNAMIC: dict[str, Callable[[list[str]], object]] = {
    **dict.fromkeys(("$guid", "$uuid", "$random.uuid"), lambda words: uuid.uuid4()),
    "$timestamp": lambda words: int(time.time()),
    "$isoTimestamp": lambda words: datetime.now(UTC).isoformat(),
    **dict.fromkeys(
        ("$datetime", "$localDatetime"),
        lambda words: (format_datetime if "rfc1123" in words else datetime.isoformat)(
            datetime.now(UTC)
        ),
    ),
    **dict.fromkeys(
        ("$randomInt", "$random.integer"),
        lambda words: random.randrange(*map(int, words or ["1000"])),
    ),
    "$random.email": lambda words: f"{uuid.uuid4().hex[:12]}@example.com",
}


class Variables:
    """Those of one file, as it is read from top to bottom."""

    def __init__(self, file: Path, text: str) -> None:
        self._folder, self._used = file.parent, sorted(set(VARIABLE.findall(text)))
        self.defined = _first_environment(file.parent)
        self._from_responses: set[str] = set()

    def filled(self, text: str, where: str, depth: int = 0) -> str:
        """Fill in each variable that needs no world, and check that a world can fill the rest."""

        def value(found: re.Match[str]) -> str:
            name = found[1]
            if name in self._from_responses or _words(name)[0] in _DYNAMIC:
                return found[0]
            if depth > MAX_NESTING:
                raise InputError(f"{where}: {found[0]} is defined by itself. Give it a value.")
            return self.filled(self._value(name, where), where, depth + 1)

        if len(text := VARIABLE.sub(value, text)) > MAX_CHARACTERS:
            raise InputError(f"{where}: its variables grow past 16 MiB. Check their definitions.")
        return text

    def _value(self, name: str, where: str) -> str:
        known: Mapping[str, str] = self.defined
        if source := _FROM_ENVIRONMENT.fullmatch(name):
            name = source[2]
            known = read_env(self._folder / ".env") if source[1] == "dotenv" else os.environ
        if name not in known:
            hint = "Set it first." if source else f"Add a line `@{name} = value`."
            hint = f"{hint} {suggest(name, known)}" if known and not source else hint
            raise InputError(f"{where}: nothing before this request sets {{{{{name}}}}}. {hint}")
        return known[name]

    def set_by(self, names: Sequence[str], scripts: str) -> tuple[tuple[str, str], ...]:
        """The variables that a request's response sets, each with where that holds it."""
        found = dict(_SET_IN_SCRIPT.findall(scripts))
        for prefix in (f"{name}.response." for name in names):
            found |= {v: v.removeprefix(prefix) for v in self._used if v.startswith(prefix)}
        self._from_responses.update(found)
        return tuple(found.items())


def _first_environment(folder: Path) -> dict[str, str]:
    """JetBrains keeps the variables of each environment in files beside the requests."""
    found: dict[str, str] = {}
    chosen = None
    for file in (folder / name for name in _SETTINGS_FILES if (folder / name).exists()):
        environments: Any = read_json(file, "file of environments")
        try:
            chosen = chosen or next((name for name in environments if name != "$shared"), None)
            for name in ("$shared", chosen):
                found |= {key: str(value) for key, value in environments.get(name, {}).items()}
        except (AttributeError, TypeError):
            raise InputError(f"{file} must map each environment to its variables.") from None
    return found


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s(),]+", text) or [""]


def value_in(response: Response, locator: str) -> str | None:
    """`locator` is as in `body.$.items[0].id`, `headers.Location` or `headers.valueOf("ETag")`."""
    source, *steps = re.findall(r"[\w-]+", locator)
    if source == "headers":
        return next(iter(values_of(response.headers, steps[-1] if steps else "")), None)
    if not steps:
        return response.body.decode(errors="replace")
    with suppress(ValueError, LookupError, TypeError):
        value = json.loads(response.body)
        for step in steps:
            value = value[int(step) if isinstance(value, list) else step]
        return value if isinstance(value, str) else json.dumps(value)
    return None


def filled_in_world(text: str, known: Mapping[str, str]) -> str:
    """A variable that no response has set stays as it is written."""

    def value(found: re.Match[str]) -> str:
        name, *words = _words(found[1])
        return str(_DYNAMIC[name](words)) if name in _DYNAMIC else known.get(found[1], found[0])

    return VARIABLE.sub(value, text)
