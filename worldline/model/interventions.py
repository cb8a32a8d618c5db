"""Interventions: one use of a fault, addressed by what it strikes.

A target is a tuple whose first item says how it is addressed:

    ("message", from, to, schema, subject, nth)
    ("output", role, output, to, schema, subject, nth)   just after a send, decide or disk write
    ("point", role, kind, name, nth)                     an await or a timer inside a process
    ("tick", at, kind, who)                              the start of a tick
    ("clock", role)
    ("choice", name)
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

Target = tuple[Any, ...]

BEFORE_START = -1  # The tick at which choices and skews apply.
SPAN_KINDS = frozenset({"hold", "partition", "pause", "crash"})
LASTING_KINDS = SPAN_KINDS | {"delay", "duplicate"}  # Their amount is a number of ticks to come.
SIZED_KINDS = LASTING_KINDS | {"skew", "split", "wake"}


class Intervention(NamedTuple):
    kind: str
    target: Target
    amount: Any = None  # Ticks; or (field, value) to corrupt; or the value chosen.

    @property
    def role(self) -> str | None:
        """The role that it strikes: for a message, the recipient."""
        form = self.target[0]
        if form == "message":
            return str(self.target[2])
        if form == "choice" or self.kind in ("hold", "partition"):
            return None
        if form == "tick":
            return str(self.target[3][0] if self.kind == "revoke" else self.target[3])
        return str(self.target[1])

    def to_json(self) -> dict[str, Any]:
        kind, (form, *address), amount = self
        entry: dict[str, Any] = {"kind": kind}
        if form == "message":
            entry.update(zip(("from", "to", "schema", "subject", "nth"), address, strict=True))
        elif form == "output":
            keys = ("role", "after", "to", "schema", "subject", "nth")
            entry.update(zip(keys, address, strict=True))
        elif form == "point":
            entry.update(role=address[0], name=address[2], nth=address[3])
        elif form == "choice":
            entry.update(name=address[0], value=amount)
        elif form == "clock":
            entry.update(role=address[0])
        elif kind == "revoke":
            entry.update(role=address[2][0], body=address[2][1], at=address[0])
        elif kind in ("hold", "partition"):
            links, schemas = address[2]
            entry.update(links=[list(link) for link in links], at=address[0])
            if schemas:
                entry["on"] = list(schemas)
        else:
            entry.update(role=address[2], at=address[0])
        if kind == "corrupt":
            entry.update(field=amount[0], value=amount[1])
        elif kind in SPAN_KINDS:
            entry["for"] = amount
        elif kind in SIZED_KINDS and amount is not None:
            entry["by"] = amount
        return entry

    def phrase(self, unit: str = "") -> str:
        """For people: `delay Report(track-7), patrol → officer, by 46 s`."""
        entry = self.to_json()
        kind, form = self.kind, self.target[0]
        if form == "choice":
            return f"choose {entry['name']} = {entry['value']!r}"
        if form == "clock":
            return f"skew {entry['role']}'s clock by {ticks(entry['by'], unit)}"
        if form == "message":
            return f"{_VERBS.get(kind, kind)} {_named(entry)}, {entry['from']} → {entry['to']}" + (
                _message_amount(entry, unit)
            )
        if form == "point":
            if kind == "cancel":
                return f"cancel {entry['role']}'s task {entry['name']} at its await {entry['nth']}"
            return f"wake {entry['role']}'s timer {entry['nth']} after the others of its tick"
        if kind == "revoke":
            return f"revoke at {entry['at']}: {entry['role']} is told {entry['body']}"
        who = entry.get("role") or ", ".join(f"{a} → {b}" for a, b in entry["links"])
        when = f"at {entry['at']}" if form == "tick" else f"just after it {_output(entry)}"
        span = "for good" if entry["for"] is None else f"for {ticks(entry['for'], unit)}"
        return f"{kind} {who} {when}, {span}"


Schedule = tuple[Intervention, ...]

_VERBS = {"reset": "reset the connection at", "wake": "put off reading"}


def ticks(count: int, unit: str) -> str:
    if not unit:
        return str(count)
    return f"{count} × {unit}" if unit[0].isdigit() else f"{count} {unit}"


def _named(entry: dict[str, Any]) -> str:
    subject = "" if entry["subject"] is None else f"({entry['subject']})"
    return f"{entry['schema']}{subject}" + (f" #{entry['nth']}" if entry["nth"] > 1 else "")


def _output(entry: dict[str, Any]) -> str:
    if entry["after"] == "disk":
        return f"writes {entry['subject']!r} to disk" + (
            f" (write {entry['nth']})" if entry["nth"] > 1 else ""
        )
    return f"{entry['after']}s {_named(entry)}" + (f" to {entry['to']}" if entry["to"] else "")


def _message_amount(entry: dict[str, Any], unit: str) -> str:
    match entry["kind"]:
        case "delay":
            return f", by {ticks(entry['by'], unit)}"
        case "duplicate":
            return f", again after {ticks(entry['by'], unit)}"
        case "corrupt":
            return f", setting {entry['field']} to {entry['value']!r}"
        case "split":
            return f", after byte {entry['by']}"
        case "wake":
            return ", until its tick's timers " + ("are due" if entry["by"] == 1 else "have run")
    return ""


def to_json(schedule: Iterable[Intervention]) -> list[dict[str, Any]]:
    return [intervention.to_json() for intervention in schedule]


def count_faults(schedule: Iterable[Intervention]) -> int:
    return sum(intervention.kind != "choose" for intervention in schedule)
