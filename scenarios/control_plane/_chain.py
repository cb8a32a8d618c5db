"""A hash-chained audit log."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

GENESIS = "0" * 64


@dataclass(frozen=True)
class Entry:
    event: str
    previous: str
    digest: str

    @staticmethod
    def after(previous: str, event: str) -> "Entry":
        return Entry(event, previous, hashlib.sha256((previous + event).encode()).hexdigest())


def chain(events: Iterable[str]) -> tuple[Entry, ...]:
    entries: list[Entry] = []
    for event in events:
        entries.append(Entry.after(entries[-1].digest if entries else GENESIS, event))
    return tuple(entries)


class Auditor:
    def guard_digest(self, entry: Entry) -> bool:
        return entry == Entry.after(entry.previous, entry.event)

    def guard_link(self, entry: Entry, previous: str) -> bool:
        return entry.previous == previous

    def guard_head(self, last: str, head: str) -> bool:
        return last == head

    def first_bad(self, entries: Sequence[Entry], head: str) -> int | None:
        """The position at which the log stops being the one that ended in `head`."""
        previous = GENESIS
        for position, entry in enumerate(entries):
            if not (self.guard_digest(entry) and self.guard_link(entry, previous)):
                return position
            previous = entry.digest
        return None if self.guard_head(previous, head) else len(entries)
