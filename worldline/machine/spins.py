"""Recognizes a loop that spins: each of its laps sees the same values, and moves no data.

Only another thread, an input or the clock can end such a loop, so its thread need not run it.
"""

from __future__ import annotations

import datetime
import dis
import itertools
import queue
import weakref
from collections import Counter
from collections.abc import Callable
from operator import length_hint
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from worldline.kernel.host import Finding
from worldline.machine.accesses import (
    CALLS,
    CONTAINER,
    FROZEN,
    INSTANCE,
    IS_SEALED,
    ITERATOR,
    SYMBOLS,
    kind_of,
)
from worldline.machine.instructions import after, decode, operand_count, operands
from worldline.model.findings import LIVELOCK

EQUAL_LAPS = 4
MAX_LAP = 20_000  # In instructions and their operands.
WATCHED = 1_000  # For how many calls and jumps it looks for a loop.
_GROWTH = 256  # A spin may end late by this part of its length.
_MAX_READINGS = 256

_RECEIVES = {"recv", "recv_into", "recvfrom", "recvfrom_into", "recvmsg"}
_READS = _RECEIVES | {"read", "read1", "readinto", "readline", "fetchone", "fetchmany", "next"}
_WRITES = {"send", "sendall", "sendto", "sendmsg", "write", "decide"}
_TIMES = (int, float, datetime.datetime, datetime.timedelta)
_MADE_UNSEEN = (BaseException, FunctionType)  # A lap makes these without calling a class.
_C_FUNCTIONS = (type(len), type(list.append))
_DERIVING = (*CALLS, "BINARY_OP", "LOAD_ATTR")  # Given a time, these may make another.
_queue_size = queue.SimpleQueue.qsize  # The real one, which reports no synchronization.
_JUMPS_BACK = [name for name in dis.opmap if "BACKWARD" in name and "NO_INTERRUPT" not in name]
JUMPS_BACK = frozenset(dis.opmap[name] for name in _JUMPS_BACK)


class Lap:
    """What one pass through a loop saw."""

    def __init__(self, calls: int) -> None:
        self.values: list[Any] = []
        self.made: set[int] = set()  # The ids of the classes that it called, to make new objects.
        self._objects: list[Callable[[], Any]] = []
        self.calls = calls  # How many calls of the machine its thread had made before it.
        self.reads_clock = self.awaits = False
        self.waits_in_vain = False  # Whether a call that is meant to block returned at once.

    def add(self, value: Any) -> None:
        cls = type(value)
        kind = kind_of(cls)
        if cls in (*_TIMES, bool, str, bytes):
            self.values.append(value)
        elif kind is INSTANCE and not (id(cls) in self.made or issubclass(cls, _MADE_UNSEEN)):
            self.values.append(id(value))
            self._objects.append(weakref.ref(value) if cls.__weakrefoffset__ else lambda: value)
        elif cls is queue.SimpleQueue:
            self.values.append(_queue_size(value))
        elif kind is ITERATOR and cls.__flags__ & IS_SEALED:
            self.values.append(length_hint(value))
        elif kind in (CONTAINER, FROZEN):
            base: Any = next(each for each in cls.__mro__ if each.__flags__ & IS_SEALED)
            self.values.append(base.__len__(value))
        else:
            self.values.append(cls)

    def repeats(self, other: Lap) -> bool:
        """An id says nothing once its object has gone."""
        return self.values == other.values and all(each() is not None for each in other._objects)


class Spin(NamedTuple):
    since: int  # A tick.
    line: str
    lap: Lap

    def rest(self, tick: int) -> int:
        """For how many ticks its next laps are skipped."""
        return 1 + (tick - self.since) // _GROWTH

    def finding(self, thread: Any) -> Finding:
        reason = f"{thread.process.name} spins at {self.line}, and never blocks"
        witness = f"{thread.name} has repeated the loop at {self.line} since tick {self.since}"
        return Finding(LIVELOCK, reason, [witness])


class _Loop(NamedTuple):
    frame: FrameType
    first: int  # The offsets of its instructions.
    last: int


class Watch:
    """Compares the laps of one thread's loops, one loop at a time."""

    def __init__(self, thread: Any, is_counted: bool) -> None:
        """It `is_counted` if it began at a fixed point of the program, and not at a real time."""
        self._thread, self.is_counted = thread, is_counted
        self.left = WATCHED
        self._jumps: Counter[tuple[int, int]] = Counter()  # By code and target.
        self._loop: _Loop | None = None
        self.lap: Lap | None = None
        self._last: Lap | None = None
        self._laps = 0

        # Of the last instruction: the id of its frame if it was a call, or if it used a time.
        self._caller: int | None = None
        self._timed: int | None = None
        self._busy_ns = 0  # It grows at each read of a clock.
        self._readings: dict[int, Any] = {}  # By id: what clocks gave, and what was made of that.
        self._moves: dict[int, str] = {}  # For each frame, the call it is in that may move data.

    def restart(self) -> None:
        """The thread has blocked."""
        self._jumps.clear()
        self.drop()

    def drop(self) -> None:
        """Stop comparing the laps of its loop."""
        self._loop = self.lap = self._last = self._caller = self._timed = None
        self._laps, self._moves, self._thread.spinning = 0, {}, None

    def go_on(self) -> None:
        """Its loop spins, and time may have passed."""
        self.left = WATCHED
        self._jumps.clear()
        if self.lap is not None:
            self._begin_lap()

    # What the thread does in a lap

    def see(self, frame: FrameType, code: bytes) -> None:
        """Add the next instruction to the lap."""
        lap, identity = self.lap, id(frame)
        assert lap is not None
        if len(lap.values) > MAX_LAP or self._has_moved_data(frame, lap):
            return self.drop()
        self._note_reading(frame, lap)
        opcode, argument, offset = decode(code, frame.f_lasti)
        name = dis.opname[opcode]
        values = operands(frame, operand_count(name, argument))
        steady = [value for value in values if id(value) not in self._readings]
        is_call = name in CALLS
        self._caller = identity if is_call else None
        self._timed = identity if len(steady) < len(values) and name in _DERIVING else None
        lap.values.append(offset)
        if name == "BINARY_OP" and SYMBOLS[argument] in ("+", "+="):
            if dis.opname[code[after(code, offset)]].startswith(("STORE_", "SWAP")):
                return None  # A counter may grow, if nothing looks at it.
        for value in steady:
            lap.add(value)
        if is_call and type(values[0]) in _C_FUNCTIONS:
            self.calls(values[0].__name__)
        elif is_call and issubclass(type(values[0]), type):
            lap.made.add(id(values[0]))
        return None

    def _has_moved_data(self, frame: FrameType, lap: Lap) -> bool:
        if not self._moves or (called := self._moves.pop(id(frame), None)) is None:
            return False
        lap.waits_in_vain |= called in _RECEIVES
        [result] = operands(frame, 1)
        return called in _WRITES or type(result) not in (bytes, str, int, list) or bool(result)

    def _note_reading(self, frame: FrameType, lap: Lap) -> None:
        before, self._busy_ns = self._busy_ns, self._thread.scheduler.clock.busy_ns
        has_read = before != self._busy_ns
        lap.reads_clock |= has_read
        if id(frame) == (self._caller if has_read else self._timed):
            self._readings |= {id(x): x for x in operands(frame, 1) if type(x) in _TIMES}
            if len(self._readings) > _MAX_READINGS:
                del self._readings[next(iter(self._readings))]

    def calls(self, name: str) -> None:
        """A function in C or in Worldline is called, whose instructions it will not see."""
        if name in _READS or name in _WRITES:
            if self._caller is None:
                return self.drop()
            self._moves.setdefault(self._caller, name)
        return None

    def raises(self, frame: FrameType) -> None:
        self._moves.pop(id(frame), None)
        self._caller = self._timed = None

    def leaves(self, frame: FrameType, is_await: bool) -> None:
        self._caller = self._timed = None
        if self.lap is not None and self._loop is not None and self._loop.frame is frame:
            self.lap.awaits = True
            if not is_await:
                self.drop()

    # Laps

    def jumps_back(self, frame: FrameType, code: bytes) -> Lap | None:
        """End a lap. Give it back if the loop spins."""
        opcode, argument, offset = decode(code, frame.f_lasti)
        target = after(code, offset) - 2 * argument
        if self._loop is not None and self._loop.frame is frame:
            if target == self._loop.first:
                return self._end_lap()
            if not self._loop.first < target <= self._loop.last:
                self.drop()
        if self._loop is None:
            key = id(frame.f_code), target
            self._jumps[key] = laps = self._jumps[key] + 1
            # So a long loop is seldom compared.
            if laps.bit_count() == 1 and _may_be_endless(frame, code, dis.opname[opcode], target):
                self._loop = _Loop(frame, target, offset)
                self._begin_lap()
        return None

    def _begin_lap(self) -> None:
        self.lap, self._busy_ns = Lap(self._thread.calls), self._thread.scheduler.clock.busy_ns

    def _end_lap(self) -> Lap | None:
        lap, last = self.lap, self._last
        assert lap is not None
        # How often such a lap ran would show in the world, so it must not depend on the real time.
        is_seen = lap.reads_clock or lap.calls != self._thread.calls
        if (is_seen and not self.is_counted) or (last is not None and not lap.repeats(last)):
            self.drop()
            return None
        self._laps += 1
        self._last = lap if self._laps > 1 else None  # The first may use a reading from before it.
        self._begin_lap()
        return lap if self._laps > EQUAL_LAPS else None


def _may_be_endless(frame: FrameType, code: bytes, jump: str, target: int) -> bool:
    """Whether it is a `while` loop, or a `for` loop over something that only counts."""
    while dis.opname[code[target]] == "EXTENDED_ARG":
        target += 2
    if (first := dis.opname[code[target]]) != "FOR_ITER":
        return first != "GET_ANEXT"
    iterator = operands(frame, operand_count(first, 0) + operand_count(jump, 0))[0]
    return type(iterator) is itertools.count
