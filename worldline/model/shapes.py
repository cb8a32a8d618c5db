"""The shape of a key or a path: its words, with `*` for each part that may be an id or a secret."""

from __future__ import annotations

import re

_PART = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|[^:/.|{} ]+")
_WORD = re.compile(r"[A-Z]?[a-z_-]{1,24}|[A-Z_]{1,12}|v\d")


def shape_of(name: str) -> tuple[str, list[str]]:
    """Give the shape, and what each `*` in it stands for."""
    parts: list[str] = []

    def word_or_star(found: re.Match[str]) -> str:
        if _WORD.fullmatch(found[0]):
            return found[0]
        parts.append(found[0])
        return "*"

    return _PART.sub(word_or_star, name), parts
