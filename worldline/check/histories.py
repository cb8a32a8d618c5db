"""Check a Jepsen history against the register or the key-value model."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from worldline.check.history_files import Entry, client_entries
from worldline.check.history_order import in_order
from worldline.check.linearizability import ILLEGAL, OPEN, Operation, check
from worldline.model.errors import InputError, suggest
from worldline.model.verdicts import FAIL, PASS, Unknown, Verdict

_READS = ("read", "get")
_NAMES = {"register": ("read", "write", "cas"), "kv": ("get", "put", "append")}


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2


def _keyed(entries: list[Entry]) -> list[Entry]:
    """Split off the keys of a `jepsen.independent` history, where each value is `[key value]`."""
    calls = [entry for _, entry in entries if entry["type"] == "invoke"]
    if all(
        "key" not in call
        and _is_pair(value := call.get("value"))
        and (call["f"] != "cas" or _is_pair(value[1]))  # type: ignore[index]
        for call in calls
    ):
        for _, entry in entries:
            # The value of an :info may describe its error.
            if entry["type"] != "info" and _is_pair(entry.get("value")):
                entry["key"], entry["value"] = entry["value"]
    return entries


def _operations(entries: list[Entry], model: str, path: str) -> list[Operation]:
    """Pair each invocation with the next entry of its process."""
    operations: list[Operation | None] = []
    pending: dict[Any, tuple[int, Operation]] = {}
    for time, (where, entry) in enumerate(_keyed(entries)):
        place = f"{path}, {where}"
        _check_entry(entry, model, place)
        kind, name, process, value = entry["type"], entry["f"], entry["process"], entry.get("value")
        if kind == "invoke":
            _check_call(name, value, entry, place)
            if process in pending:
                raise InputError(
                    f"{place}: process {process} invokes a {name} before its operation at "
                    f"{pending[process][1].where} has ended. Add that operation's end, as an "
                    ":info if it is not known."
                )
            argument = None if name in _READS else value
            call = Operation(process, name, entry.get("key"), argument, OPEN, time, math.inf, where)
            pending[process] = len(operations), call
            operations.append(call)
            continue
        if process not in pending:
            raise InputError(
                f"{place}: process {process} ends a {name} that it never invoked. Is the"
                " start of the history cut off?"
            )
        index, call = pending.pop(process)
        _check_end(call, entry, place)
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


def _check_entry(entry: dict[str, Any], model: str, where: str) -> None:
    if entry["type"] not in ("invoke", "ok", "fail", "info") or entry.get("process") is None:
        raise InputError(
            f"{where}: an entry needs a process, and a type of invoke, ok, fail or info."
        )
    if (name := entry["f"]) not in _NAMES[model]:
        raise InputError(
            f"{where}: the {model} model has no {name!r}. Check --model."
            f" {suggest(name, _NAMES[model])}"
        )


def _check_call(name: str, value: Any, entry: dict[str, Any], where: str) -> None:
    if name == "cas" and not _is_pair(value):
        raise InputError(f"{where}: the value of a cas is [old new].")
    if name in _NAMES["kv"] and "key" not in entry:
        raise InputError(f"{where}: an operation of the kv model needs a key.")
    if name == "append" and not isinstance(value, str):
        raise InputError(f"{where}: the value of an append is a string.")


def _check_end(call: Operation, entry: dict[str, Any], where: str) -> None:
    """Refuse an operation's end if it gives a different function, key or value from its start."""
    fields = [("f", call.name), ("key", call.key)]
    if entry["type"] == "ok" and call.name not in _READS:
        fields.append(("value", call.argument))
    for field, invoked in fields:
        if (ended := entry.get(field)) is not None and ended != invoked:
            raise InputError(
                f"{where}: this :{entry['type']} has the :{field} {ended!r:.60}, but at "
                f"{call.where} process {call.process} invoked {invoked!r:.60}. Mend one of the "
                "two, or give each client a process of its own."
            )


def _check_appends(operations: list[Operation], path: str) -> None:
    appended = {op.key for op in operations if op.name == "append"}
    for op in operations:
        if op.name == "put" and op.key in appended and not isinstance(op.argument, str | None):
            raise InputError(
                f"{path}, {op.where}: the key {op.key!r:.60} is also appended to, so the value of "
                "this put must be a string."
            )


def _step(state: Any, operation: Operation) -> Any:
    match operation.name:
        case "read":
            return state if state == operation.result else ILLEGAL
        case "cas":
            old, new = operation.argument
            return new if state == old else ILLEGAL
        case "get":
            return state if state == _empty_if_nil(operation.result) else ILLEGAL
        case "put":
            return _empty_if_nil(operation.argument)
        case "append":
            return state + operation.argument
    return operation.argument


def _empty_if_nil(value: Any) -> Any:
    return "" if value is None else value


def check_history(path: str, model: str, limit: int) -> tuple[Verdict, int]:
    """Give the verdict on a file, and the number of operations that it rests on."""
    entries, ranks = in_order(client_entries(path), path)
    operations = _operations(entries, model, path)
    _check_appends(operations, path)
    initial = "" if model == "kv" else None
    verdict = check(operations, initial, _step, limit)
    if verdict.name == FAIL and len(set(ranks)) < len(ranks):
        # It is a failure only if no order of the entries that share a time would explain it.
        overlapping = [
            replace(
                op, start=ranks[op.start], end=op.end if op.result is OPEN else ranks[int(op.end)]
            )
            for op in operations
        ]
        verdict = check(overlapping, initial, _step, limit)
        if verdict.name == PASS:
            verdict = Unknown(
                "The file is out of order, and the verdict depends on the order of entries that "
                "have the same :time. Give each entry an :index."
            )
    return verdict, len(operations)
