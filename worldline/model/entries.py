"""Reading the fields of one intervention in a schedule file."""

from __future__ import annotations

from worldline.model.errors import InputError, suggest
from worldline.model.values import Token, Value

MAX_TICKS = 10**15

JsonEntry = dict[str, Value]  # An intervention as JSON.


class Entry:
    """One JSON object. It remembers which keys were asked for, so as to refuse the rest."""

    def __init__(self, item: object, where: str) -> None:
        if not isinstance(item, dict):
            raise InputError(f'{where} must be an object such as {{"kind": "drop", ...}}.')
        self.item, self.where = item, where
        self.known: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self.item

    def get(self, key: str) -> Value:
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

    def scalar(self, key: str) -> Token:
        self.known.add(key)
        value = self.item.get(key)
        if not isinstance(value, str | int | float | None):
            raise self.wrong(key, "a string, a number, a boolean or null")
        return value

    def optional_text(self, key: str) -> str | None:
        return None if self.scalar(key) is None else self.text(key)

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

    def value(self, key: str) -> Token:
        """A scalar that must be given, though it may be null."""
        self.get(key)
        return self.scalar(key)

    def links(self) -> tuple[tuple[str, str], ...]:
        links = self.get("links")
        if not (
            isinstance(links, list) and links and all(_names(x) and len(x) == 2 for x in links)
        ):
            raise self.wrong("links", 'a list of pairs such as [["a", "b"]]')
        return tuple(sorted({(a, b) for a, b in links}))

    def schemas(self) -> tuple[str, ...]:
        self.known.add("on")
        return tuple(sorted(set(self.texts("on")))) if "on" in self.item else ()

    def texts(self, key: str) -> tuple[str, ...]:
        if not _names(names := self.get(key)):
            raise self.wrong(key, "a list of names")
        return tuple(names)

    def refuse_other_keys(self, kind: str) -> None:
        for key in self.item:
            if key not in self.known:
                raise InputError(
                    f"{self.where}: a {kind} has no field {key!r}. {suggest(key, self.known)}"
                )


def _names(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(name, str) for name in value)
