"""Jepsen histories, as log lines, EDN or JSON lines, and the two models to check them by."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from worldline.check.linearizability import ILLEGAL, OPEN, Operation, check
from worldline.model.errors import InputError, suggest
from worldline.model.files import MIB, read_text
from worldline.model.verdicts import Verdict

MAX_BYTES = 64 * MIB
_LOG_LINE = re.compile(r"(?:^|\s)(\d+|:?nemesis)\s+(:invoke|:ok|:fail|:info)\s+(\S+)\s*(.*)$")
# Clojure prints more than the library reads. A tagged record or object stands for what follows its
# tag, and a quoted form for itself.
_CLOJURE = re.compile(
    r"""(?P<kept> "[^"\\]*(?:\\.[^"\\]*)*" | ;[^\n]* | \\. | \#\#\S )
      | (?P<prime> (?<=[\w'*+!?<>=-])' )
      | (?<![\w$]) \#[A-Za-z][\w.$/*+!?<>=-]* | \#?' | \#(?=")""",
    re.VERBOSE | re.DOTALL,
)
_READS = ("read", "get")
_NAMES = {"register": ("read", "write", "cas"), "kv": ("get", "put", "append")}


def _plain(value: Any) -> Any:
    """EDN and JSON values, as hashable Python ones. A keyword becomes its name."""
    if isinstance(value, Mapping):
        return tuple((_plain(key), _plain(item)) for key, item in value.items())
    if isinstance(value, Sequence) and not isinstance(value, str):
        return tuple(map(_plain, value))
    return value.name if type(value).__name__ == "Keyword" else value


def _edn(text: str) -> list[Any]:
    """Call it once for a whole file: the library builds its parser anew each time."""
    import edn_format

    plain = _CLOJURE.sub(lambda found: found["kept"] or "_QUOTE_" * bool(found["prime"]), text)
    return list(edn_format.loads_all(plain, write_ply_tables=False))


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
    """Each entry, with where it stands."""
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


def _of_clients(path: str) -> list[tuple[str, dict[Any, Any]]]:
    found = []
    for where, form in _entries(read_text(path, "history", MAX_BYTES), path):
        entry = dict(_plain(form)) if isinstance(form, Mapping) else {}
        if str(entry.get("process")).lstrip(":") != "nemesis":
            names = {key: str(entry.get(key)).lstrip(":") for key in ("type", "f")}
            found.append((where, entry | names))
    return found


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) == 2


def _keyed(entries: list[tuple[str, dict[Any, Any]]]) -> list[tuple[str, dict[Any, Any]]]:
    """A history from `jepsen.independent` has `[key value]` for each value, even a read's."""
    calls = [entry for _, entry in entries if entry["type"] == "invoke"]
    if all(
        "key" not in call
        and _is_pair(value := call.get("value"))
        and (call["f"] != "cas" or _is_pair(value[1]))  # type: ignore[index]
        for call in calls
    ):
        for _, entry in entries:
            if _is_pair(entry.get("value")):
                entry["key"], entry["value"] = entry["value"]
    return entries


def read_history(path: str, model: str) -> list[Operation]:
    operations: list[Operation | None] = []
    pending: dict[Any, int] = {}
    for time, (where, entry) in enumerate(_keyed(_of_clients(path))):
        kind, name, process = entry["type"], entry["f"], entry.get("process")
        if kind not in ("invoke", "ok", "fail", "info") or process is None:
            raise InputError(
                f"{path}, {where}: an entry needs a process, and a type of invoke, ok, fail or"
                " info."
            )
        if name not in _NAMES[model]:
            raise InputError(
                f"{path}, {where}: the {model} model has no {name!r}. Check --model."
                f" {suggest(name, _NAMES[model])}"
            )
        value = entry.get("value")
        if kind == "invoke":
            _check_call(name, value, entry, f"{path}, {where}")
            pending[process] = len(operations)
            operations.append(
                Operation(
                    process,
                    name,
                    entry.get("key"),
                    None if name in _READS else value,
                    OPEN,
                    time,
                    math.inf,
                    where,
                )
            )
            continue
        if (
            process not in pending
            or (call := operations[pending[process]]) is None
            or call.name != name
        ):
            raise InputError(
                f"{path}, {where}: process {process} ends a {name} that it never invoked. Is the"
                " start of the history cut off?"
            )
        index = pending.pop(process)
        if kind == "ok":
            operations[index] = replace(call, result=value if name in _READS else True, end=time)
        elif kind == "fail":  # In Jepsen, this means that it did not take place.
            operations[index] = None
    if not operations:
        raise InputError(
            f"{path} holds no operations. It should be Jepsen log lines, EDN or JSON lines."
        )
    # A read that timed out tells nothing.
    return [
        op for op in operations if op is not None and not (op.name in _READS and op.result is OPEN)
    ]


def _check_call(name: str, value: Any, entry: dict[Any, Any], where: str) -> None:
    if name == "cas" and not _is_pair(value):
        raise InputError(f"{where}: the value of a cas is [old new].")
    if name in _NAMES["kv"] and "key" not in entry:
        raise InputError(f"{where}: an operation of the kv model needs a key.")
    if name == "append" and not isinstance(value, str):
        raise InputError(f"{where}: the value of an append is a string.")


def _step(state: Any, operation: Operation) -> Any:
    name = operation.name
    if name == "get":
        return state if state == ("" if operation.result is None else operation.result) else ILLEGAL
    if name == "read":
        return state if state == operation.result else ILLEGAL
    if name == "cas":
        old, new = operation.argument
        return new if state == old else ILLEGAL
    return f"{state}{operation.argument}" if name == "append" else operation.argument


def check_history(path: str, model: str, limit: int) -> tuple[Verdict, int]:
    operations = read_history(path, model)
    return check(operations, "" if model == "kv" else None, _step, limit), len(operations)
