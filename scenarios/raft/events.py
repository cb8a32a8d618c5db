"""Raft's messages, as in figure 2 of Ongaro and Ousterhout (2014), and what a server decides."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    term: int
    command: str


@dataclass(frozen=True)
class RequestVote:
    term: int
    last_term: int
    length: int


@dataclass(frozen=True)
class Vote:
    term: int


@dataclass(frozen=True)
class Append:
    term: int
    start: int
    previous_term: int
    entries: tuple[Entry, ...]
    committed: int


@dataclass(frozen=True)
class Appended:
    term: int
    matched: int | None  # None: the logs do not meet there.


@dataclass(frozen=True)
class Elected:
    term: int
    log: tuple[Entry, ...]


@dataclass(frozen=True)
class Committed:
    term: int
    log: tuple[Entry, ...]
