"""Read the entries of a Jepsen history from log lines, EDN or JSON lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from worldline.check.exact import Typed, exact
from worldline.model.errors import InputError
from worldline.model.files import MIB, read_text

Entry = tuple[str, dict[str, Any]]  # Where it stands in the file, and its fields by name.

MAX_BYTES = 64 * MIB
_LOG_LINE = re.compile(r"(?:^|\s)(\d+|:?nemesis)\s+(:invoke|:ok|:fail|:info)\s+(\S+)\s*(.*)$")
# Clojure prints syntax that edn_format cannot read. This finds it, so that the tag of a record or
# an object, and the quote before a form, can be removed.
_CLOJURE = re.compile(
    r"""(?P<kept> "[^"\\]*(?:\\.[^"\\]*)*" | ;[^\n]* | \\. | \#\#\S )
      | (?P<prime> (?<=[\w'*+!?<>=-])' )
      | (?<![^\s,\[({]) (?P<inexact> true | false | [-+]?\d+[.eEM][\d.eEM+-]* ) (?![^\s,\])}])
      | (?<![\w$]) \#[A-Za-z][\w.$/*+!?<>=-]* | \#?' | \#(?=")""",
    re.VERBOSE | re.DOTALL,
)
# edn_format builds Python's sets and dicts, which would merge `1`, `1.0` and `true`. This tag
# makes it convert each boolean and decimal number first.
_EXACT_TAG = "worldline/exact"


def _value(value: Any) -> Any:
    """Convert an EDN or JSON value to a hashable one, with Clojure's rules of equality."""
    if value is None or type(value) in (int, str, Typed):
        return value
    if isinstance(value, bool | float):
        return exact(value)
    if isinstance(value, Mapping):
        return Typed("map", frozenset((_value(k), _value(v)) for k, v in value.items()))
    if isinstance(value, frozenset):
        return Typed("set", frozenset(map(_value, value)))
    if isinstance(value, Sequence) and not isinstance(value, str):
        return tuple(map(_value, value))
    return Typed(type(value).__name__.lower(), getattr(value, "name", value))


def _name(value: object) -> str:
    """Return the name of a field, a type or a function, which may be a keyword or a string."""
    return str(value).lstrip(":")


def _simplify_clojure(found: re.Match[str]) -> str:
    if found["inexact"]:
        return f"#{_EXACT_TAG} {found['inexact']}"
    return "_QUOTE_" if found["prime"] else found["kept"] or ""


def _edn(text: str) -> list[Any]:
    """Parse EDN. Call this once for a whole file, as edn_format rebuilds its parser each time."""
    import edn_format

    edn_format.add_tag(_EXACT_TAG, _value)
    return list(edn_format.loads_all(_CLOJURE.sub(_simplify_clojure, text), write_ply_tables=False))


def _log_entries(lines: list[tuple[int, str]], path: str) -> Iterator[tuple[str, Any]]:
    found: list[tuple[Any, ...]] = []
    for number, line in lines:
        if match := _LOG_LINE.search(line):
            found.append((number, *match.groups()))
        elif re.search(r"\s:(invoke|ok|fail|info)\b", line):
            raise InputError(
                f"{path}:{number}: expected a process, a type, a function and a value. "
                "Mend or remove this line."
            )
    # Each value stays on the line that it came from, so that an error names that line.
    rows = {n: f"[{rest}]" for n, process, _, _, rest in found if process.isdigit()}
    values = _edn("\n".join(rows.get(n, "") for n in range(1, max(rows, default=0) + 1)))
    clients = (entry for entry in found if entry[0] in rows)
    for (number, process, kind, name, _), value in zip(clients, values, strict=True):
        entry = dict(zip(("value", "error"), value, strict=False))
        yield f"line {number}", {"process": int(process), "type": kind, "f": name, **entry}


def _entries(text: str, path: str) -> Iterator[tuple[str, Any]]:
    """Yield each entry with its place in the file."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    numbered = enumerate(map(str.strip, text.split("\n")), 1)
    lines = [(number, line) for number, line in numbered if line and line[0] != ";"]
    start = " ".join(line[:40] for _, line in lines[:3])
    is_json, is_list = re.match(r'\[?\s*\{\s*"', start), re.match(r"[\[(]\s*[{#]", start)
    where = path
    try:
        if is_json and not is_list:
            for number, line in lines:
                where = f"{path}:{number}"
                yield f"line {number}", json.loads(line)
        elif is_list or start.startswith(("{", "#jepsen")):
            forms = json.loads(text) if is_json else _edn(text)[0] if is_list else _edn(text)
            one_a_line = len(forms) == len(lines)
            for position, form in enumerate(forms):
                yield f"line {lines[position][0]}" if one_a_line else f"entry {position + 1}", form
        else:
            yield from _log_entries(lines, path)
    except (ValueError, NotImplementedError, RecursionError, SyntaxError, TypeError) as error:
        raise InputError(
            f"{where}: cannot read the history ({error!s:.160}). Mend that entry."
        ) from None


def client_entries(path: str) -> list[Entry]:
    """Read the entries in the file's order, and leave out those of the nemesis."""
    found = []
    for where, form in _entries(read_text(path, "history", MAX_BYTES), path):
        pairs = form.items() if isinstance(form, Mapping) else ()
        try:
            entry = {_name(key): _value(value) for key, value in pairs}
        except RecursionError:
            raise InputError(f"{path}, {where}: a value is nested too deep. Flatten it.") from None
        if _name(entry.get("process")) != "nemesis":
            found.append((where, entry | {key: _name(entry.get(key)) for key in ("type", "f")}))
    return found
