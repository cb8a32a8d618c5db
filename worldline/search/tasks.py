"""What a strategy asks of a worker, and what comes back. All of it is plain data."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import msgpack

from worldline.model.interventions import Intervention, Schedule

# How much a worker reports. Each level includes those before it.
VERDICT, OPENINGS, CALLS, STORY = range(4)

# What a handler may read besides its role and its stimulus.
CLOCK, LATEST, RECEIPTS = 1, 2, 4


class Task(NamedTuple):
    schedule: Schedule = ()
    ticks: tuple[int, ...] = ()  # As for Runner.run.
    detail: int = VERDICT
    sample: tuple[str, int, tuple[int, ...]] | None = None  # style, seed, expected site counts
    reducing: bool = False  # Leave out children that reach past the stop as another does.
    guess: bool = False  # Leave out any of its interventions that the fault space does not admit.


class Outcome(NamedTuple):
    failed: tuple[str, ...] = ()
    unknown: tuple[tuple[str, str], ...] = ()  # invariant, reason
    held: tuple[str, ...] = ()
    touched: tuple[str, str] | None = None
    calls: Any = None  # A Calls.
    actual: Any = None  # (schedule, ticks), if what applied is not what the task listed.
    admitted: bool = True  # Whether it is a world of the fault space.
    family: Any = None  # A Family, if it has children.
    story: Any = None  # A Story.
    site_counts: tuple[int, ...] = ()
    unwatched: bool = False  # It may have children, and they were not listed.

    def world(self, task: Task) -> tuple[Schedule, tuple[int, ...]]:
        if self.actual is None:
            return task.schedule, task.ticks
        return tuple(Intervention(*hit) for hit in self.actual[0]), self.actual[1]


class Opening(NamedTuple):
    """Children of a world: one for each tick from `first` to `last`, and each amount."""

    first: int
    last: int
    kind: str
    target: Any  # For a fault that strikes at a tick, only who it strikes.
    timed: bool
    amounts: Any  # As `pack_amounts` gives them.

    def count(self) -> int:  # type: ignore[override]
        return (self.last - self.first + 1) * len(unpack_amounts(self.amounts))

    def children(self) -> Iterator[tuple[Intervention, int]]:
        for tick in range(self.first, self.last + 1):
            target = ("tick", tick, self.kind, self.target) if self.timed else self.target
            for amount in unpack_amounts(self.amounts):
                yield Intervention(self.kind, target, amount), tick


class Family(NamedTuple):
    """A world's children: those with one more intervention, later than all of its own."""

    openings: bytes  # Packed, because the frontier holds many.
    size: int
    pruned: int  # Children left out, each being equivalent to a world that is not.


class Call(NamedTuple):
    """One call of a handler. Bodies and states are named by digests."""

    role: str
    stimulus: tuple[Any, ...]
    uses: int
    actions: tuple[tuple[Any, ...], ...]
    memory: bytes  # After the call, as is the next.
    stream: str


class Calls(NamedTuple):
    since: int  # The tick at which it forked. Earlier calls are left out.
    calls: tuple[Call, ...]
    corrupted: tuple[tuple[Any, ...], ...]  # A body, an amount, the result, its schema and subject.
    reads: tuple[str, ...]  # What invariants read.


class Strategy(Protocol):
    def propose(self) -> Task | None:
        """The next world to run, or None if there is none until more outcomes are in."""

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        """Take in an outcome, in the order proposed. False if that world had run before."""

    def progress(self) -> dict[str, Any]:
        """`complete`, and what else there is to say of the coverage."""


def pack_amounts(amounts: Sequence[Any]) -> tuple[Any, ...]:
    return (amounts.start, amounts.stop) if isinstance(amounts, range) else (tuple(amounts),)


def unpack_amounts(packed: Sequence[Any]) -> Sequence[Any]:
    return range(*packed) if len(packed) == 2 else packed[0]


def pack(value: Any) -> bytes:
    return bytes(msgpack.packb(value, unicode_errors="surrogatepass"))


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, use_list=False, unicode_errors="surrogatepass")


def key_of(*interventions: Intervention) -> int:
    """Names a schedule in 128 bits. It is a sum, so order means nothing and adding one is cheap."""
    return sum(
        int.from_bytes(hashlib.blake2b(pack(hit), digest_size=16).digest()) for hit in interventions
    )
