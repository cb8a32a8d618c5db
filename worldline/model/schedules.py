"""Reading a schedule: a JSON list of interventions."""

from __future__ import annotations

import os
from typing import Any

from worldline.model.errors import InputError, suggest
from worldline.model.files import read_json
from worldline.model.interventions import SPAN_KINDS, Intervention, Schedule, Target

MAX_INTERVENTIONS = 100_000
MAX_TICKS = 10**15

_MESSAGE_KINDS = ("drop", "delay", "duplicate", "reorder", "corrupt", "split", "reset", "wake")
KINDS = (*_MESSAGE_KINDS, *sorted(SPAN_KINDS), "revoke", "skew", "cancel", "choose")


def read_schedule(path: str | os.PathLike[str]) -> Schedule:
    return parse_schedule(read_json(path, "schedule"), os.fspath(path))


def parse_schedule(data: Any, source: str = "schedule") -> Schedule:
    if not isinstance(data, list | tuple):
        raise InputError(f"{source}: a schedule is a JSON list of interventions. Wrap it in [ ].")
    if len(data) > MAX_INTERVENTIONS:
        raise InputError(f"{source}: more than {MAX_INTERVENTIONS:,} interventions. Use fewer.")
    struck: dict[Target, Intervention] = {}
    for number, item in enumerate(data, 1):
        where = f"{source}: entry {number}"
        intervention = _Entry(item, where).parse()
        if intervention.target in struck:
            raise InputError(
                f"{where} has the same target as an earlier one, and a target takes at most "
                "one intervention. Remove one of them."
            )
        struck[intervention.target] = intervention
    return tuple(struck.values())


class _Entry:
    """One JSON object. It remembers which keys were asked for, so as to refuse the rest."""

    def __init__(self, item: Any, where: str) -> None:
        if not isinstance(item, dict):
            raise InputError(f'{where} must be an object such as {{"kind": "drop", ...}}.')
        self.item, self.where = item, where
        self.known: set[str] = set()

    def parse(self) -> Intervention:
        kind = self.text("kind")
        if kind not in KINDS:
            raise InputError(f"{self.where}: unknown kind {kind!r}. {suggest(kind.lower(), KINDS)}")
        target = self.target(kind)
        intervention = Intervention(kind, target, self.amount(kind, target))
        for key in self.item:
            if key not in self.known:
                raise InputError(
                    f"{self.where}: a {kind} has no field {key!r}. {suggest(key, self.known)}"
                )
        return intervention

    def target(self, kind: str) -> Target:
        if kind == "choose":
            return ("choice", self.text("name"))
        if kind == "skew":
            return ("clock", self.text("role"))
        if kind == "cancel" or (kind == "wake" and "role" in self.item):
            return ("point", self.text("role"), kind, self.text("name"), self.nth())
        if kind in _MESSAGE_KINDS:
            link = self.text("from"), self.text("to")
            return ("message", *link, self.text("schema"), self.scalar("subject"), self.nth())
        if kind == "revoke":
            return ("tick", self.number("at", 0), kind, (self.text("role"), self.text("body")))
        if kind in ("hold", "partition"):
            return ("tick", self.number("at", 0), kind, (self.links(), self.schemas()))
        if "after" not in self.item:
            return ("tick", self.number("at", 0), kind, self.text("role"))
        if self.text("after") not in ("send", "decide", "disk"):
            raise self.wrong("after", '"send", "decide" or "disk"')
        address = [self.scalar(key) for key in ("after", "to", "schema", "subject")]
        return ("output", self.text("role"), *address, self.nth())

    def amount(self, kind: str, target: Target) -> Any:
        if kind in ("choose", "corrupt"):
            self.get("value")
            value = self.scalar("value")
            return value if kind == "choose" else (self.text("field"), value)
        if kind == "skew":
            return self.number("by", -MAX_TICKS)
        if kind == "crash" and self.scalar("for") is None:
            return None
        if kind in SPAN_KINDS:
            return self.number("for", 1)
        if kind in ("delay", "duplicate", "split", "wake") and target[0] == "message":
            return self.number("by", 1)
        return None

    def get(self, key: str) -> Any:
        self.known.add(key)
        if key not in self.item:
            raise InputError(f"{self.where}: the field {key!r} is missing. Add it.")
        return self.item[key]

    def wrong(self, key: str, wanted: str) -> InputError:
        return InputError(f"{self.where}: {key!r} must be {wanted}, not {self.item[key]!r:.60}.")

    def text(self, key: str) -> str:
        value = self.get(key)
        if not isinstance(value, str):
            raise self.wrong(key, "a string")
        return value

    def scalar(self, key: str) -> Any:
        self.known.add(key)
        value = self.item.get(key)
        if not isinstance(value, str | int | float | None):
            raise self.wrong(key, "a string, a number, a boolean or null")
        return value

    def number(self, key: str, least: int) -> int:
        value = self.get(key)
        if type(value) is float and value.is_integer():  # Some tools write 46 as 46.0.
            value = int(value)
        if type(value) is not int or not least <= value <= MAX_TICKS:
            floor = f"{least}" if least >= 0 else "-10^15"
            raise self.wrong(key, f"a whole number from {floor} to 10^15")
        return value

    def nth(self) -> int:
        self.known.add("nth")
        return self.number("nth", 1) if "nth" in self.item else 1

    def links(self) -> tuple[tuple[str, str], ...]:
        links = self.get("links")
        if not (
            isinstance(links, list) and links and all(_names(x) and len(x) == 2 for x in links)
        ):
            raise self.wrong("links", 'a list of pairs such as [["a", "b"]]')
        return tuple(sorted({(a, b) for a, b in links}))

    def schemas(self) -> tuple[str, ...]:
        self.known.add("on")
        if not _names(self.item.get("on", [])):
            raise self.wrong("on", "a list of schema names")
        return tuple(sorted(set(self.item.get("on", []))))


def _names(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
