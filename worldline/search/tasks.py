"""What a strategy asks of a worker, and what comes back. All of it is plain data."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import msgpack

from worldline.model.faults import KINDS
from worldline.model.interventions import Intervention, Schedule, schedule_from
from worldline.model.targets import TickTarget, target_from

# How much a worker reports. Each level includes those before it.
VERDICT, OPENINGS, PROFILE = range(3)


class Task(NamedTuple):
    schedule: Schedule = ()
    ticks: tuple[int, ...] = ()  # As for Runner.run.
    detail: int = VERDICT
    sample: tuple[str, int, tuple[int, ...]] | None = None  # style, seed, expected site counts
    reducing: bool = False  # Leave out children that reach past the stop as another does.
    guess: bool = False  # Leave out any of its interventions that the fault space does not admit.
    matched: tuple[tuple[str, str], ...] | None = None  # As `Met.known` gives it.
    order: tuple[str, ...] = ()  # Judge it as if its decisions came from these roles in turn.
    storm: Any = None  # A Storm, which starts at the last of `ticks`.
    sights: bool = False  # Report the behaviours that it shows.
    loose: bool = False  # Judge it even if it lies outside the fault space.


class Outcome(NamedTuple):
    failed: tuple[str, ...] = ()
    unknown: tuple[tuple[str, str], ...] = ()  # invariant, reason
    held: tuple[str, ...] = ()
    touched: tuple[str, str] | None = None
    reads: tuple[str, ...] = ()  # What invariants read.
    signature: tuple[Any, ...] = ()  # Figures that the model checker's own run of it must match.
    unvaried: tuple[tuple[str, str], ...] = ()
    matched: tuple[tuple[str, str], ...] = ()
    actual: Any = None  # (schedule, ticks), if what applied is not what the task listed.
    admitted: bool = True  # Whether it is a world of the fault space.
    successors: Any = None  # A Successors, if it has any.
    profile: Any = None  # A Profile.
    site_counts: tuple[int, ...] = ()
    files: tuple[tuple[str, str], ...] = ()  # The data files that it read, with their digests.
    unwatched: bool = False  # It may have children, and they were not listed.
    sightings: tuple[tuple[int, int, int], ...] = ()  # Of behaviours.
    endless: bool = False  # It lay outside the fault space, and met the step limit.

    def world(self, task: Task) -> tuple[Schedule, tuple[int, ...]]:
        if self.actual is None:
            return task.schedule, task.ticks
        return schedule_from(self.actual[0]), self.actual[1]

    def placed(self, task: Task) -> list[tuple[Intervention, int]]:
        return list(zip(*self.world(task), strict=True))


class Opening(NamedTuple):
    """Children of a world: one for each tick from `first` to `last`, and each amount."""

    first: int
    last: int
    kind: str
    target: Any  # For a fault that strikes at a tick, only who it strikes.
    timed: bool
    amounts: Any  # As `pack_amounts` gives them.

    @property
    def is_free(self) -> bool:
        return KINDS[self.kind].is_free

    def count(self) -> int:  # type: ignore[override]
        return (self.last - self.first + 1) * len(unpack_amounts(self.amounts))

    def children(self) -> Iterator[tuple[Intervention, int]]:
        for tick in range(self.first, self.last + 1):
            target = (
                TickTarget(tick, self.kind, self.target) if self.timed else target_from(self.target)
            )
            for amount in unpack_amounts(self.amounts):
                yield Intervention(self.kind, target, amount), tick


class Successors(NamedTuple):
    """The worlds with one more intervention, later than all of its own."""

    openings: bytes  # Packed, because the frontier holds many.
    size: int
    pruned: int  # Children left out, each being equivalent to a world that is not.
    # The positions of the openings that its own faults made: how one turns out, or a close race.
    sequels: tuple[int, ...] = ()


class Strategy(Protocol):
    def propose(self) -> Task | None:
        """The next world to run, or None if there is none until more outcomes are in."""

    def absorb(self, task: Task, outcome: Outcome) -> bool:
        """Take in an outcome, in the order proposed. False if that world had run before."""

    def progress(self, final: bool = True) -> dict[str, Any]:
        """`complete`, and what else there is to say. Unless `final`, it changes nothing."""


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
