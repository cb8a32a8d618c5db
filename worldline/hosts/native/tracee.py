"""One real thread under ptrace(2). It runs only inside these calls, and is stopped between them."""

from __future__ import annotations

import ctypes
import os
import signal
from functools import cached_property
from typing import ClassVar

from worldline.hosts.native.memory import Memory
from worldline.hosts.native.x86_64 import (
    ARGUMENTS,
    INSTRUCTION,
    MAX_VECTOR_BYTES,
    NUMBER,
    NUMBERS,
    RESULT,
    SYSCALL,
    VECTOR_REGISTERS,
    Registers,
    read_counter,
)

CONTINUE, SINGLE_STEP, TO_NEXT_CALL = 7, 9, 24
_GET_REGISTERS, _SET_REGISTERS, _DETACH = 12, 13, 17
_GET_MESSAGE, _GET_SIGNAL, _SET_SIGNAL, _GET_SET, _SET_SET, _SEIZE, _INTERRUPT = range(
    0x4201, 0x4208
)
_GET_MASK, _SET_MASK = 0x420A, 0x420B
# Mark the stops at calls; follow fork, vfork, clone, exec and seccomp; die with the supervisor.
_OPTIONS = 0x1 | 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000

# Why it stopped. Any other reason is the number of a signal.
FORKED, VFORKED, CLONED, EXECUTED, TRAPPED, INTERRUPTED = (
    signal.SIGTRAP | event << 8 for event in (1, 2, 3, 4, 7, 128)
)
AT_CALL = signal.SIGTRAP | 0x80  # Before or after one.

_ANY_CHILD = 0x40000000  # __WALL
_RESTARTS = range(-516, -511)  # The kernel's own codes for a call that it means to make again.
SIGNAL_INFO_BYTES = 128

_libc = ctypes.CDLL(None, use_errno=True)
_ptrace = _libc.ptrace
_ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)


class Gone(Exception):
    """A thread died, though the supervisor had not ended it."""


def signed(word: int) -> int:
    return word - (1 << 64) if word >> 63 else word


class Tracee:
    running: ClassVar[Tracee | None] = None

    def __init__(self, pid: int, memory: Memory | None = None) -> None:
        self.pid = pid
        if memory is not None:
            self.memory = memory
        self.registers = Registers()  # As they were at the call that is being answered.
        self.is_in_handler = False  # Whether a call is being answered.
        self.is_before_call = False  # Whether the kernel has yet to make that call.
        self.is_in_real_call = False
        self.stops = 0

    @classmethod
    def seize(cls, pid: int, memory: Memory | None = None) -> Tracee:
        if _ptrace(_SEIZE, pid, None, _OPTIONS):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return cls(pid, memory)

    @cached_property
    def memory(self) -> Memory:
        return Memory(self.pid)

    # Running

    def run(self, how: int = CONTINUE, number: int = 0, is_real_call: bool = False) -> int:
        """Let it run, with a signal if it is about to take one. Returns why it stopped."""
        self.is_in_real_call = is_real_call
        _ptrace(how, self.pid, None, number)
        return self.wait()

    def wait(self) -> int:
        Tracee.running = self
        status = os.waitpid(self.pid, _ANY_CHILD)[1]
        Tracee.running = None
        self.stops += 1
        if status & 0xFF != 0x7F:
            raise Gone(status)
        return status >> 8

    def interrupt(self) -> None:
        _ptrace(_INTERRUPT, self.pid, None, None)

    def detach(self) -> None:
        _ptrace(_DETACH, self.pid, None, None)

    def leave(self) -> None:
        """Let it make the call that ends it."""
        _ptrace(CONTINUE, self.pid, None, None)
        self.reap()

    def reap(self) -> None:
        while os.WIFSTOPPED(os.waitpid(self.pid, _ANY_CHILD)[1]):
            pass

    def load(self) -> None:
        _ptrace(_GET_REGISTERS, self.pid, None, self.registers)

    def store(self, registers: ctypes.Array[ctypes.c_uint64] | None = None) -> None:
        _ptrace(_SET_REGISTERS, self.pid, None, registers or self.registers)

    def vector_registers(self) -> bytes:
        data = ctypes.create_string_buffer(MAX_VECTOR_BYTES)
        span = (ctypes.c_size_t * 2)(ctypes.addressof(data), len(data))
        _ptrace(_GET_SET, self.pid, VECTOR_REGISTERS, span)
        return data.raw[: span[1]]

    def set_vector_registers(self, saved: bytes) -> None:
        data = ctypes.create_string_buffer(saved, len(saved))
        span = (ctypes.c_size_t * 2)(ctypes.addressof(data), len(data))
        _ptrace(_SET_SET, self.pid, VECTOR_REGISTERS, span)

    def message(self) -> int:
        """The real id of the thread that it has just made."""
        found = ctypes.c_ulong()
        _ptrace(_GET_MESSAGE, self.pid, None, ctypes.byref(found))
        return found.value

    # Answering a call

    @property
    def arguments(self) -> list[int]:
        return [self.registers[position] for position in ARGUMENTS]

    def answer(self, result: int) -> None:
        self.registers[NUMBER], self.registers[RESULT] = -1, result
        self.store()

    def answer_counter(self, cycles: int) -> bool:
        """If it has stopped at a read of the cycle counter, do that in its place."""
        self.load()
        try:
            code = self.memory.read(self.registers[INSTRUCTION], 3)
        except OSError:
            return False
        if is_read := read_counter(self.registers, code, cycles):
            self.store()
        return is_read

    def repeat(self) -> None:
        """Have it make the same call again when it next runs, after any signal's handler."""
        self.registers[INSTRUCTION] -= len(SYSCALL)
        self.answer(self.registers[NUMBER])

    def begin(self, name: str | None, *arguments: int) -> int:
        """Set up a real call: by default its own. Returns how many stops at calls it takes."""
        if name is None and self.is_before_call and not arguments:
            self.is_before_call = False
            return 1
        changed = Registers.from_buffer_copy(self.registers)
        for position, value in zip(ARGUMENTS, arguments, strict=False):
            changed[position] = value
        if name is not None:
            changed[NUMBER] = NUMBERS[name]
        was_before, self.is_before_call = self.is_before_call, False
        if not was_before:
            changed[INSTRUCTION] -= len(SYSCALL)
            changed[RESULT] = changed[NUMBER]
        self.store(changed)
        return 1 if was_before else 2

    def proceed(self, stops: int) -> int:
        """Run to the end of a call, or until it makes a thread. A real signal is discarded."""
        while stops:
            if (reason := self.run(TO_NEXT_CALL, is_real_call=True)) in (FORKED, VFORKED, CLONED):
                return reason
            stops -= reason == AT_CALL
        return AT_CALL

    def result(self) -> int:
        after = Registers()
        _ptrace(_GET_REGISTERS, self.pid, None, after)
        return signed(after[RESULT])

    def call(self, name: str | None = None, *arguments: int) -> int:
        """Make a real call that does not block. Raises its error."""
        while True:
            self.proceed(self.begin(name, *arguments))
            if (result := self.result()) >= 0:
                return result
            if result not in _RESTARTS:
                raise OSError(-result, os.strerror(-result))

    def spawn(self) -> int:
        """Make its own call to fork or clone. Returns the reason of the stop that announces it."""
        while (reason := self.proceed(self.begin(None))) == AT_CALL:
            if (result := self.result()) not in _RESTARTS:
                raise OSError(-result, os.strerror(-result))
        return reason

    def execute(self, leader: int, *arguments: int) -> None:
        """Make its own call to exec. The process's other threads die, and it becomes the leader."""
        stops = self.begin(None, *arguments)
        while stops:
            _ptrace(TO_NEXT_CALL, self.pid, None, None)
            while not os.WIFSTOPPED(status := os.waitpid(-1, _ANY_CHILD)[1]):
                pass
            if status >> 8 == EXECUTED:
                self.pid, self.memory = leader, Memory(leader)
                self.proceed(1)
                return self.load()
            stops -= status >> 8 == AT_CALL
        raise OSError(-self.result(), os.strerror(-self.result()))

    # Signals

    def blocked_signals(self) -> int:
        mask = ctypes.c_uint64()
        _ptrace(_GET_MASK, self.pid, 8, ctypes.byref(mask))
        return mask.value

    def block_signals(self, mask: int) -> None:
        _ptrace(_SET_MASK, self.pid, 8, ctypes.byref(ctypes.c_uint64(mask)))

    def raise_signal(self, leader: int, number: int) -> None:
        _libc.syscall(*map(ctypes.c_long, (NUMBERS["tgkill"], leader, self.pid, number)))

    def signal_info(self) -> bytes:
        info = ctypes.create_string_buffer(SIGNAL_INFO_BYTES)
        _ptrace(_GET_SIGNAL, self.pid, None, info)
        return info.raw

    def set_signal_info(self, info: bytes) -> None:
        _ptrace(_SET_SIGNAL, self.pid, None, info)
