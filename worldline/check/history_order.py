"""Put the entries of a Jepsen history in the order in which they happened."""

from __future__ import annotations

import contextlib
import math
from datetime import UTC, datetime
from itertools import pairwise

from worldline.check.exact import Typed
from worldline.check.history_files import Entry
from worldline.model.errors import InputError


def in_order(entries: list[Entry], path: str) -> tuple[list[Entry], list[int]]:
    """Sort by `:index`, or else by `:time`. Also give each entry's rank.

    Entries share a rank if neither their fields nor the file says which came first.
    """
    indexes = _stamps(entries, "index", path)
    if len(set(indexes.values())) == len(entries):
        return _sorted(entries, indexes)
    times = _stamps(entries, "time", path)
    if len(times) == len(entries) and _first_out_of_order(times) is not None:
        return _sorted(entries, times)
    # Files that were joined may each count from 0, so complete times overrule such indexes.
    for name, stamps in (("time", times), ("index", {} if len(times) == len(entries) else indexes)):
        if (position := _first_out_of_order(stamps)) is not None:
            raise InputError(
                f"{path}, {entries[position][0]}: its :{name} is less than an earlier entry's, and "
                "the file cannot be sorted. Give every entry a :time, or an :index of its own."
            )
    return entries, [*range(len(entries))]


def _stamps(entries: list[Entry], name: str, path: str) -> dict[int, float]:
    """Give the field as a number, by the position of each entry that has it."""
    stamps = {}
    for position, (where, entry) in enumerate(entries):
        if (value := entry.get(name)) is not None:
            if (number := _number(value)) is None:
                raise InputError(
                    f"{path}, {where}: its :{name} is {value!r:.60}. "
                    "Write it as a number or an ISO 8601 time."
                )
            stamps[position] = number
    return stamps


def _number(value: object) -> float | None:
    if type(value) is int:
        return value
    if isinstance(value, str | Typed):
        with contextlib.suppress(ValueError):
            return int(str(value))
        with contextlib.suppress(ValueError):
            return number if math.isfinite(number := float(str(value))) else None
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(str(value))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def _first_out_of_order(stamps: dict[int, float]) -> int | None:
    return next((b for a, b in pairwise(stamps) if stamps[b] < stamps[a]), None)


def _sorted(entries: list[Entry], stamps: dict[int, float]) -> tuple[list[Entry], list[int]]:
    positions = sorted(stamps, key=stamps.__getitem__)
    ranks: dict[float, int] = {}
    for rank, position in enumerate(positions):
        ranks.setdefault(stamps[position], rank)
    return [entries[p] for p in positions], [ranks[stamps[p]] for p in positions]
