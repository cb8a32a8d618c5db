"""What each role has been seen to do, in each of its states, on each stimulus.

A handler sees only its role's state, its stimulus and its ctx. So wherever those agree, as far
as it read them, it does the same again.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from worldline.search.tasks import CLOCK, LATEST, RECEIPTS, Call

DiskState = tuple[tuple[bytes, bytes], ...]
Reaction = tuple[int, tuple[tuple[Any, ...], ...]]  # The role's next state, and its actions.
Situation = tuple[int, Any, Any]  # Its clock; its latest bodies; all of its receipts.

MISPREDICTED = "a world did not run as predicted"
_AS_DECLARED = b""


class Unseen(Exception):
    """Only running a world can say what happens next. Its argument names what is missing."""


class Astray(Exception):
    """The atlas cannot follow this scenario."""


class TooLarge(Astray):
    """It cannot finish, though what it has covered so far stands."""


class Habits:
    def __init__(self) -> None:
        self.corrupted: dict[Any, bytes] = {}
        self.lesson: Iterator[Call] = iter(())  # The calls of a world that has just run,
        self.lesson_from: int | None = None  # from this tick on.
        self.size = 0
        self._numbers: dict[Hashable, int] = {}
        self._states: list[tuple[str, bytes, str, DiskState]] = []  # role, memory, stream, disk
        self._known: dict[tuple[int, Any], dict[int, dict[Any, Reaction]]] = {}

    def _number(self, *state: Any) -> int:
        number = self._numbers.setdefault(state, len(self._states))
        if number == len(self._states):
            self._states.append(state)
        return number

    def declared(self, role: str) -> int:
        return self._number(role, _AS_DECLARED, "", ())

    def reborn(self, state: int, durable: DiskState) -> int:
        """A crash leaves the random stream where it was."""
        role, _, stream, _ = self._states[state]
        return self._number(role, _AS_DECLARED, stream, durable)

    def memory(self, state: int) -> bytes:
        return self._states[state][1]

    def react(self, state: int, stimulus: Any, tick: int, situation: Situation) -> Reaction:
        known = self._known.get((state, stimulus))
        found = None
        for uses, reactions in known.items() if known else ():
            found = reactions.get(uses and _read(uses, situation))
            if found is not None:
                break
        if self.lesson_from is not None and tick >= self.lesson_from:
            return self._learn(state, stimulus, situation, found)
        if found is None:
            raise Unseen((state, stimulus, known and _read(max(known), situation)))
        return found

    def _learn(
        self, state: int, stimulus: Any, situation: Situation, expected: Reaction | None
    ) -> Reaction:
        """Take the next call of the lesson. It must be the one that is due, and no surprise."""
        role, _, _, disk = self._states[state]
        call = next(self.lesson, None)
        if call is None or call[:2] != (role, stimulus):
            raise Astray(MISPREDICTED)
        _, _, uses, actions, memory, stream = call
        for action in actions:
            if action[0] == "disk":
                disk = written(disk, *action[2:])
        reaction = (self._number(role, memory, stream, disk), actions)
        if expected is None:
            reactions = self._known.setdefault((state, stimulus), {}).setdefault(uses, {})
            reactions[uses and _read(uses, situation)] = reaction
            self.size += 1
        elif expected != reaction:
            raise Astray("a handler acted in two ways on the same state and stimulus")
        return reaction


def _read(uses: int, situation: Situation) -> tuple[Any, ...]:
    clock, latest, receipts = situation
    return uses & CLOCK and clock, uses & LATEST and latest, uses & RECEIPTS and receipts


def written(disk: DiskState, key: bytes, value: bytes | None) -> DiskState:
    stored = dict(disk)
    if value is None:
        stored.pop(key, None)
    else:
        stored[key] = value
    return tuple(stored.items())
